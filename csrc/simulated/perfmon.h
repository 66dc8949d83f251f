#pragma once

// What the parts of the simulated CUPTI share.

#include <cstdint>

#include "simulated/tool_interface.h"

namespace pynvmlx::simulated {

Driver& driver();

// What is added to the monotonic clock to get CUPTI's.
int64_t clock_shift_ns();

// After cuptiFinalize the profiler interface refuses to start, until a tool subscribes.
void note_finalizing();
void note_subscribing();
bool samples_counters();

bool samples_pcs();
void forget_pc_context(CUcontext context);
void note_launch_while_sampling_pcs();

// A kernel's module, which has line information unless the kernel is called "f".
CUpti_ModuleResourceData module_of(const char* kernel);

}  // namespace pynvmlx::simulated
