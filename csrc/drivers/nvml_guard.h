#pragma once

#include "base/fork_guard.h"

namespace pynvmlx {

// A thread of ours holds one around its NVML calls. A fork waits until none is held, so that the
// child inherits none of NVML's locks. The exit waits too, and admits no more, so that no thread is
// inside NVML while it shuts down.
struct NvmlEntry : ForkGuard::Entry {
  NvmlEntry();
};

// Call once NVML is loaded, so that our handlers run before its own.
void install_nvml_guard();

}  // namespace pynvmlx
