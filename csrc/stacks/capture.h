#pragma once

// Which stacks the process takes, and taking a launch's.

#include <string>

#include "stacks/stack_table.h"
#include "stacks/wall_sampler.h"

namespace pynvmlx::stacks {

// Takes these kinds from now on, and with Python's also samples the wall clock at that period. A
// process that has no Python is sampled if both kinds are wanted. With neither, all stacks so far
// are forgotten. One thread at a time may call it.
//
// Returns a sentence on what cannot be had and why, or nothing.
std::string choose(bool python, bool native, bool native_of_calls, WallSampler::Receiver receiver,
                   int64_t period_ns);

bool is_wanted();  // Of either kind, for launches.

// The calling thread's stack; kNone at the cost of one load if none is wanted.
// `serves_python` is for a thread that works for another even while it has frames of its own.
Id capture(bool serves_python) noexcept;

// The same for a call that allocates, frees or fails, which may have native frames by itself.
Id capture_call(bool serves_python) noexcept;

// The same, without native frames.
Id capture_python(bool serves_python) noexcept;

// While the calling thread runs an autograd node, its stacks have the node's origin in them.
void begin_backward_node(const void* handle, Id origin) noexcept;
void end_backward_node(const void* handle, bool serves_python) noexcept;

}  // namespace pynvmlx::stacks
