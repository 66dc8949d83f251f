#pragma once

#include <cmath>
#include <cstdint>

namespace pynvmlx::sampling {

// Of one column since sampling began, however few of its rows are kept.
struct Statistics {
  double peak = NAN;
  double mean = NAN;
  int64_t averaged = 0;

  void add(double value, bool counts_for_mean) {
    peak = std::fmax(peak, value);
    if (!counts_for_mean || std::isnan(value)) return;
    mean = ++averaged == 1 ? value : mean + (value - mean) / averaged;
  }
};

}  // namespace pynvmlx::sampling
