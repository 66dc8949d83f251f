#pragma once

#include <atomic>
#include <cstdint>
#include <functional>

namespace pynvmlx {

// An event that threads sleep on. Unlike a condition variable it costs one system call a sleep,
// has no lock that a fork could strand, and always times out by the monotonic clock.
class Flag {
 public:
  void set();
  void clear() { state_.store(0); }
  bool is_set() const { return state_.load() != 0; }

  // True if the flag is set; false if the monotonic clock reached the deadline first.
  bool wait_until(int64_t deadline_ns) const;
  bool wait_for(int64_t duration_ns) const;

 private:
  std::atomic<uint32_t> state_{0};
};

void sleep_for(int64_t duration_ns);

// Starts a detached thread that takes none of the program's signals and wakes up on time.
// It is detached because a driver call may never return: `body` must own what it uses.
void spawn(const char* name, std::function<void()> body);

}  // namespace pynvmlx
