#pragma once

// The activity interface as pynvmlx.cupti offers it: the caller chooses kinds and flushes.

#include <cstdint>

#include "tracing/session/trace_data.h"

namespace pynvmlx::tracing::low_level {

void enable(int kind);
void disable(int kind);
void flush(bool forced);

// The records that CUPTI has delivered since the last call.
TraceData drain();

void enable_pc_sampling(uint32_t period);
void collect_pc_samples(bool disables);
uint64_t timestamp();
uint64_t get_attribute(int attribute);
void set_attribute(int attribute, uint64_t value);
bool finalize();  // False if CUPTI had to stay attached.

}  // namespace pynvmlx::tracing::low_level
