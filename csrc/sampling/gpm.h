#pragma once

#include "sampling/metrics.h"

// NVML's GPU Performance Monitoring, which gives means between two of its samples.
namespace pynvmlx::sampling::gpm {

nvmlReturn_t check_support(nvmlDevice_t device, Values& values);

// Its values are SM activity, SM occupancy, tensor activity and DRAM activity, in percent. They are
// NaN until it has an earlier sample to compare with.
Reader make_reader();

}  // namespace pynvmlx::sampling::gpm
