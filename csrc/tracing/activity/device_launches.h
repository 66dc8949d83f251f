#pragma once

#include "drivers/cupti_api.h"

// From Volta on, CUPTI has no record and no count of the work that a kernel launches itself. All
// that can be known is that a module has the code for it.
namespace pynvmlx::tracing::device_launches {

constexpr char kNote[] =
    "The program has kernels that can launch work themselves (dynamic parallelism, or device graph "
    "launch). CUPTI does not report that work, so it is missing, and the GPU looks idle meanwhile.";

// For CUPTI's callback, when a module has been loaded.
void inspect(const CUpti_ResourceData& resource) noexcept;

// True if such a module was loaded since the last call.
bool take_found();

}  // namespace pynvmlx::tracing::device_launches
