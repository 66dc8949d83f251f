#include "recording/window_length.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/clock.h"

namespace pynvmlx::recording {
namespace {

// The first and the last step of a window are cut.
constexpr int64_t kStepsInAWindow = 6, kMostGrowthForMissing = 16;
constexpr int64_t kShortestWindowNs = 20 * kMillisecond, kLongestWindowNs = 30 * kSecond;
constexpr int64_t kLongestEmptyWindowNs = kSecond, kMostLaunchesInAWindow = 500'000;

// This is more than most steps have, and tracing so many costs the job under 0.1 s.
constexpr int64_t kLeastLaunchesAtFirst = 20'000;

KernelCounts added_since(const KernelCounts& earlier, KernelCounts counts) {
  for (const auto& [kernel, count] : earlier) {
    if ((counts[kernel] -= count) == 0) counts.erase(kernel);
  }
  return counts;
}

}  // namespace

int64_t WindowLength::begin() {
  if (!of_last_look_.empty()) of_last_window_ = std::exchange(of_last_look_, {});
  least_length_ns_ =
      std::max(usual_length_ns_ ? usual_length_ns_ : first_length_ns_, kShortestWindowNs);
  usual_length_ns_ = looked_ns_ = 0;
  return length_ns_ = least_length_ns_;
}

bool WindowLength::is_likely_whole(const KernelCounts& counts) const {
  if (of_last_window_.empty()) return launches_ >= kLeastLaunchesAtFirst;
  const size_t missing = std::count_if(of_last_window_.begin(), of_last_window_.end(),
                                       [&](const auto& seen) { return !counts.count(seen.first); });
  return 10 * missing <= of_last_window_.size();
}

// Zero if that time may have been only a part of a step.
int64_t WindowLength::steps_in(const KernelCounts& counts, int64_t length_ns) const {
  const int64_t growth = is_likely_whole(counts) ? 1 : kMostGrowthForMissing;
  if (counts.empty() || length_ns < growth * least_length_ns_) return 0;
  // Most of a step's rarest kernels come once in it. A few, as for logging, come less often.
  std::vector<int64_t> sorted;
  for (const auto& [kernel, count] : counts) sorted.push_back(count);
  std::sort(sorted.begin(), sorted.end());
  return sorted[sorted.size() / 10];
}

int64_t WindowLength::look(const KernelCounts& counts, int64_t launches) {
  launches_ = launches;
  int64_t counted_ns = length_ns_, steps = steps_in(counts, counted_ns);
  if (steps < kStepsInAWindow) {
    // Kernels that ran only once, as in warm-up, hide the steps of the window as a whole.
    counted_ns -= looked_ns_;
    steps = steps_in(added_since(of_last_look_, counts), counted_ns);
  }
  of_last_look_ = counts;
  looked_ns_ = length_ns_;
  if (steps >= kStepsInAWindow) {
    usual_length_ns_ = counted_ns * kStepsInAWindow / steps;
    return 0;
  }
  const int64_t longest_ns = launches > 0 ? kLongestWindowNs : kLongestEmptyWindowNs;
  if (launches >= kMostLaunchesInAWindow || length_ns_ >= longest_ns) return 0;
  return length_ns_ = std::min(length_ns_ * 3 / 2, kLongestWindowNs);
}

}  // namespace pynvmlx::recording
