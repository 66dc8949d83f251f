#pragma once

#include <cstdint>
#include <functional>

#include "base/clock.h"

namespace pynvmlx::tracing {

// While one exists, other threads' launches, copies and graph calls wait at their entry, for a
// limited time. CUPTI may crash if records are switched off, or flushed by force, beside such a
// call.
class LaunchGate {
 public:
  // Enough for a copy that waits for a long step.
  static constexpr int64_t kLongPatienceNs = 10 * kSecond;

  // Waits at most so long for the calls in progress to return. One that takes longer than the
  // default is waiting for the GPU, which may have hung.
  explicit LaunchGate(int64_t patience_ns = 100 * kMillisecond);
  ~LaunchGate();
  LaunchGate(const LaunchGate&) = delete;
  LaunchGate& operator=(const LaunchGate&) = delete;

  // Whether they did.
  bool is_clear() const { return is_clear_; }

  // For the callbacks of those calls. The second may also be called at the exit of any other.
  static void enter();
  static void leave();

  // For a new subscriber, which does not see the exits of earlier calls.
  static void forget_calls();

  // Whether this thread has come to the gate since then.
  static bool has_seen_this_thread();

  // It grows whenever a thread comes to the gate.
  static uint64_t arrivals();
  static bool has_calls_in_progress();

  // Waits with long patience for the calls in progress, and holds no thread back.
  static void await_calls(const std::function<bool()>& gives_up);

  // The calls that one thread has begun so far.
  struct Calls {
    static Calls of_this_thread();
    Calls by_now() const;  // The same thread's.
    bool have_returned() const;

    int slot = 0;
    uint64_t entries = 0;
  };

 private:
  bool is_clear_ = false;
};

}  // namespace pynvmlx::tracing
