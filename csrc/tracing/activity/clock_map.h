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

  // The end of what began at `start_ns`, which is CUPTI's `start`. It keeps its length, unless the
  // clock was stepped in between by more than can be true.
  int64_t convert_end(uint64_t start, uint64_t end, int64_t start_ns) const;

 private:
  struct Offset {
    int64_t ns;
    int64_t since_ns, until_ns;  // It came into force after the one, and went before the other.
  };

  int64_t choose(int64_t timestamp, int64_t not_before_ns) const;

  std::vector<Offset> offsets_;  // Oldest first.
  int64_t observed_ns_ = 0;
};

}  // namespace pynvmlx::tracing
