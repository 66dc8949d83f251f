#pragma once

#include <cstdint>

namespace pynvmlx {

// The bytes that this process can still take before the host, or a control group such as a batch
// job's or a container's, runs out. The page cache counts as available.
int64_t available_memory();

}  // namespace pynvmlx
