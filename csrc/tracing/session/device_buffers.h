#pragma once

#include "drivers/cupti_api.h"

// CUPTI has three buffers for the times of each context's work, and then reuses them. If they are
// on the GPU, some releases can then crash a graph that is launched behind unfinished work. They
// put them on the host only for contexts that are made after CUPTI was last initialised. In any
// other context, a graph's launch has to wait for its stream.
namespace pynvmlx::tracing::device_buffers {

constexpr char kNote[] =
    "Late in this trace, each launch of a CUDA graph waited for its stream, so the GPU was idle "
    "for longer than usual. This CUPTI could otherwise have crashed the job. To avoid the waits, "
    "start the first trace before the program uses CUDA, or use CUPTI 12.8, or 13.0.85 or later.";

inline bool are_faulty_on_gpu() {
  return cupti::version() >= cupti::kVersion12_9 && cupti::version() < cupti::kVersion13_0_1;
}

// Follows each subscription, since that may have initialised CUPTI.
void place();
void note_finalizing();

// How far the buffers have been used shows in those for records, and in switching records off.
void note_lent() noexcept;
void note_filled(uint8_t* records, size_t bytes) noexcept;
void note_disabling();

// For the entry of cuGraphLaunch.
void await_safe_launch(const CUpti_CallbackData& call) noexcept;

// True if a launch waited since the last call.
bool take_waited();

}  // namespace pynvmlx::tracing::device_buffers
