#include "tracing/host/launch_index.h"

#include <algorithm>

#include "base/clock.h"
#include "drivers/cupti_api.h"

namespace pynvmlx::tracing {
namespace {

// Of those whose records CUPTI does not hold back, and of all.
constexpr int64_t kMostSettledLaunches = 1 << 20;
constexpr size_t kMostLaunches = 2 * cupti::kMostHeldRecords;

// A launch that is captured into a graph, or fails, never gets a record. But one that is still
// inside the driver, compiling or waiting for room, gets it late.
constexpr int64_t kLongestLaunchNs = 600 * kSecond;

// Sessions follow one another under the session's lock.
int64_t highest_in_process = 0;

}  // namespace

int64_t LaunchIndex::widen(uint32_t correlation) {
  // Zero means "none", unless the ids have come far enough to wrap around.
  if (correlation == 0 && (newest_ - base_ < INT32_MAX || newest_ < 0)) return -1;
  if (newest_ < 0) {
    base_ = highest_in_process;
    newest_ = base_ + correlation;
    newest_narrow_ = correlation;
  }
  const int64_t wide = newest_ + static_cast<int32_t>(correlation - newest_narrow_);
  if (wide >= newest_) {
    highest_in_process = newest_ = wide;
    newest_narrow_ = correlation;
  }
  return wide;
}

void LaunchIndex::add(Launch launch) {
  auto place = launches_.end();  // Threads overtake each other, but never by much.
  while (place != launches_.begin() && place[-1].correlation > launch.correlation) --place;
  // A runtime call that makes several driver calls gives them all one id.
  if (place != launches_.begin() && place[-1].correlation == launch.correlation) {
    place[-1].has_record = false;
  } else {
    launches_.insert(place, std::move(launch));
  }
}

const Launch* LaunchIndex::match(int64_t correlation, uint64_t buffers_lent) {
  const auto is_at = [&](size_t index) {
    return index < launches_.size() && launches_[index].correlation == correlation;
  };
  if (!is_at(cursor_) && !is_at(++cursor_)) {
    cursor_ = std::partition_point(launches_.begin(), launches_.end(),
                                   [&](const Launch& l) { return l.correlation < correlation; }) -
              launches_.begin();
    if (!is_at(cursor_)) return nullptr;
  }
  Launch& launch = launches_[cursor_];
  if (!launch.has_record) launch.buffers_lent = buffers_lent;
  launch.has_record = true;
  return &launch;
}

std::vector<int64_t> LaunchIndex::take_unmatched(uint64_t buffers_lent) {
  std::vector<int64_t> times;
  for (Launch& launch : launches_) {
    if (launch.has_record || launch.buffers_lent > buffers_lent) continue;
    times.push_back(launch.time_ns);
    launch.has_record = true;
  }
  return times;
}

void LaunchIndex::prune(uint64_t buffers_returned, int64_t now_ns) {
  const auto is_back = [&](const Launch& launch) {
    return launch.buffers_lent <= buffers_returned;
  };
  const auto is_settled = [&](const Launch& launch) {
    return launch.has_record || is_back(launch);
  };
  const bool is_crowded =
      std::count_if(launches_.begin(), launches_.end(), is_settled) > kMostSettledLaunches;
  const int64_t longest_ns = is_crowded ? kSecond : kLongestLaunchNs;
  const auto is_done = [&](const Launch& launch) {
    if (launch.has_record) return is_crowded || is_back(launch);
    return is_back(launch) && now_ns - launch.time_ns > longest_ns;
  };
  launches_.erase(std::remove_if(launches_.begin(), launches_.end(), is_done), launches_.end());
  if (launches_.size() > kMostLaunches) {
    launches_.erase(launches_.begin(), launches_.end() - kMostLaunches / 2);
  }
}

}  // namespace pynvmlx::tracing
