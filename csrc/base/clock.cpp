#include "base/clock.h"

#include <time.h>

#include <atomic>
#include <cstdlib>
#include <mutex>

#include "base/fork_lock.h"

namespace pynvmlx {
namespace {

int64_t read_clock(clockid_t clock) {
  timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * kSecond + time.tv_nsec;
}

// The narrowest of a few brackets, since the thread may be preempted between two readings.
int64_t measure_shift() {
  int64_t shift = 0, narrowest = kNever;
  for (int attempt = 0; attempt < 5; ++attempt) {
    const int64_t before = monotonic_ns();
    const int64_t wall = read_clock(CLOCK_REALTIME);
    const int64_t width = monotonic_ns() - before;
    if (width < narrowest) {
      narrowest = width;
      shift = wall - (before + width / 2);
    }
  }
  return shift;
}

std::atomic<int64_t> shift_ns{measure_shift()};
std::atomic<int> holds{0};

// A second hold must not begin until the first has settled the shift.
std::mutex settling;
[[maybe_unused]] const bool fork_handler = lock_during_forks<settling>();

}  // namespace

int64_t monotonic_ns() { return read_clock(CLOCK_MONOTONIC); }

int64_t now_ns() { return to_recording_time(monotonic_ns()); }

int64_t to_recording_time(int64_t monotonic_time_ns) {
  return monotonic_time_ns + shift_ns.load(std::memory_order_relaxed);
}

ClockHold::ClockHold() {
  std::lock_guard lock(settling);
  if (holds++ > 0) return;
  // NTP slews both clocks alike, so anything beyond measuring noise is a step.
  const int64_t shift = measure_shift();
  if (std::llabs(shift - shift_ns) > 10 * kMicrosecond) shift_ns = shift;
}

ClockHold::~ClockHold() { --holds; }

}  // namespace pynvmlx
