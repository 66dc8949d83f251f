#pragma once

#include <random>

#include "recording/interval.h"
#include "recording/settings.h"

namespace pynvmlx::recording {

// When the next window of --continuous may open, and whether CUPTI stays attached until then.
// docs/live.md gives the rules. Its times are on the monotonic clock.
class WindowPacing {
 public:
  explicit WindowPacing(const Settings& settings);

  bool can_finalize() const { return finalizations_ < settings_.most_finalizations; }
  bool should_finalize(const Interval& window, int64_t length_ns) const;

  // Returns what the window cost the job. `stall_ns` is what opening and pausing took.
  int64_t account(const Interval& window, int64_t length_ns, int64_t stall_ns, bool is_finalized);

  // For a later try at finalizing, after a window whose own was postponed.
  void account_retry(int64_t stall_ns, bool is_finalized);

  // kNever once CUPTI has lost as much of the GPU's memory as it may.
  int64_t due_ns() const { return due_ns_; }

 private:
  double budget() const;
  void count_finalization();
  int64_t unevenly(double pause_ns);

  const Settings& settings_;
  const int64_t began_ns_ = monotonic_ns();
  std::minstd_rand generator_;
  int64_t due_ns_, closed_ns_ = began_ns_, bytes_ = 0, finalizations_ = 0;
  double expected_share_ = -1;  // What staying attached was to cost. -1 if CUPTI is not attached.
};

}  // namespace pynvmlx::recording
