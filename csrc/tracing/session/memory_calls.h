#pragma once

#include "drivers/cupti_api.h"

// What CUPTI's callbacks say about the driver's allocations on the GPU.
namespace pynvmlx::tracing::memory_calls {

void on_call(CUpti_CallbackId id, const CUpti_CallbackData& call) noexcept;

// A context takes its blocks with it, as at cudaDeviceReset.
void on_context_end(CUcontext context) noexcept;

// For when the calls were not watched for a while.
void reset();

}  // namespace pynvmlx::tracing::memory_calls
