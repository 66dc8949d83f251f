#pragma once

#include <cstdint>
#include <limits>

namespace pynvmlx {

constexpr int64_t kMicrosecond = 1'000;
constexpr int64_t kMillisecond = 1'000'000;
constexpr int64_t kSecond = 1'000'000'000;
constexpr int64_t kNever = std::numeric_limits<int64_t>::max();

// For pacing and deadlines.
int64_t monotonic_ns();

// The clock of every recording: the monotonic clock, shifted to count from the Unix epoch.
int64_t now_ns();
int64_t to_recording_time(int64_t monotonic_time_ns);

// While any hold exists the shift stays fixed, so a step of the wall clock cannot reorder rows.
// The first hold after a pause catches up with the wall clock.
class ClockHold {
 public:
  ClockHold();
  ~ClockHold();
  ClockHold(const ClockHold&) = delete;
  ClockHold& operator=(const ClockHold&) = delete;
};

}  // namespace pynvmlx
