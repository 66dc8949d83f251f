#pragma once

#include <string>
#include <vector>

#include "drivers/cuda_api.h"

namespace pynvmlx {

struct Gpu {
  std::string uuid;  // As NVML writes it.
  int nvml_index;    // -1 if NVML does not know it.
  cuda::Device cuda;
};

// In CUDA's order; none until cuInit has returned, so never call this from inside it.
std::vector<Gpu> visible_gpus();

}  // namespace pynvmlx
