#include "tracing/activity/stall_detector.h"

#include <algorithm>

namespace pynvmlx::tracing {

void StallDetector::Oldest::add(const Oldest& other) {
  if (other.correlation == correlation) records += other.records;
  if (other.correlation < correlation) *this = other;
}

void StallDetector::see(Stream stream, int64_t correlation) { seen_[stream].add({correlation, 1}); }

void StallDetector::end_look(const StalledStreams& given_up, int64_t now_ns) {
  const auto earlier = std::exchange(heads_, {});
  for (const auto& [stream, oldest] : seen_) heads_[stream.first].oldest.add(oldest);
  for (auto& [device, head] : heads_) {
    const auto before = earlier.find(device);
    const bool is_same = before != earlier.end() &&
                         before->second.oldest.correlation == head.oldest.correlation &&
                         before->second.oldest.records == head.oldest.records;
    head.since_ns = is_same ? before->second.since_ns : now_ns;
  }
  hidden_.clear();
  hiding_for_ns_ = 0;
  for (const auto& [stream, oldest] : std::exchange(seen_, {})) {
    const Head& head = heads_[stream.first];
    // Work that was given up has no record any more, but may still be the oldest.
    const bool follows_given_up = std::any_of(
        given_up.begin(), given_up.end(),
        [own = stream](Stream other) { return other.first == own.first && other != own; });
    if (oldest.correlation == head.oldest.correlation && !follows_given_up) continue;
    hidden_.insert(stream);
    hiding_for_ns_ = std::max(hiding_for_ns_, now_ns - head.since_ns);
  }
}

}  // namespace pynvmlx::tracing
