#pragma once

#include "sampling/metrics.h"

// Inside a container, NVML may list processes by the pids that they have on the host.
namespace pynvmlx::sampling::own_process {

constexpr int64_t kNotListed = 0, kUnknown = -1;

inline constexpr char kWhyUnknown[] =
    "NVML lists processes by their pids outside this container, and which of them is this one "
    "cannot be told. Give the container the host's pids, as with `docker run --pid=host`.";

// The pid by which NVML knows this process, or one of the two above.
int64_t listed_pid();

// Its bytes on that GPU, or NVML_ERROR_NOT_FOUND if it cannot be told from the others there.
nvmlReturn_t read_memory(nvmlDevice_t device, Values& values);

}  // namespace pynvmlx::sampling::own_process
