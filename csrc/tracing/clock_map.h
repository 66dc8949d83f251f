#pragma once

#include <cstdint>
#include <vector>

namespace pynvmlx::tracing {

// Turns CUPTI's timestamps into recording time. CUPTI follows the wall clock, steps included,
// or on WSL a clock that starts at boot.
class ClockMap {
 public:
  // Compares the two clocks. Call it before converting newly delivered records.
  void observe();

  // `not_before_ns` is a time known to precede it, or -1. It tells which side of a step it is on.
  int64_t convert(uint64_t timestamp, int64_t not_before_ns) const {
    return offsets_.size() == 1 ? timestamp + offsets_[0].ns : choose(timestamp, not_before_ns);
  }

 private:
  struct Offset {
    int64_t ns;
    int64_t since_ns;
  };

  int64_t choose(int64_t timestamp, int64_t not_before_ns) const;

  std::vector<Offset> offsets_;  // Oldest first.
  int64_t observed_ns_ = 0;
};

}  // namespace pynvmlx::tracing
