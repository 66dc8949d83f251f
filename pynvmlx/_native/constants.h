#pragma once

#include <iterator>

#include "drivers/nvml_api.h"
#include "nvml_constants.h"

namespace pynvmlx {

struct Constant {
  const char* name;
  const char* short_name;
  unsigned long long bits;
  bool is_negative;
};

inline constexpr Constant kNvmlConstants[] = {
#define X(name, short_name) \
  {#name, short_name, static_cast<unsigned long long>(name), static_cast<double>(name) < 0},
    PYNVMLX_NVML_CONSTANTS(X)
#undef X
};

inline constexpr size_t kNvmlConstantCount = std::size(kNvmlConstants);

}  // namespace pynvmlx
