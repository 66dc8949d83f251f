#include "tracing/memory/snapshots.h"

#include "base/clock.h"

namespace pynvmlx::tracing::memory {
namespace {

// Autotuners and retry loops fail often. After so many, only the last of each second is kept.
constexpr int64_t kFailuresKeptAll = 16;
constexpr int64_t kHoldNs = kSecond;

}  // namespace

void SnapshotQueue::add_failure(Snapshot snapshot, int32_t retrier) {
  const int64_t bytes = snapshot.totals.requested_bytes;
  int64_t until_ns = snapshot.totals.time_ns + kHoldNs;
  add(std::move(snapshot));
  // A pool asks the driver again, or reports the driver's failure as its own.
  const bool is_repeat = held_ && held_->retrier >= 0 && is_retry(held_->retrier, bytes);
  failures_ += !is_repeat;
  const bool is_frequent = failures_ > kFailuresKeptAll;
  // One that may be withdrawn must not take the place of one that is certain.
  if (is_repeat || (held_ && is_frequent && (retrier < 0 || held_->retrier >= 0))) {
    until_ns = held_->until_ns;
    withdraw_failure();
  }
  held_.reset();
  if (retrier >= 0 || is_frequent) held_ = {waiting_.size() - 1, retrier, until_ns};
}

void SnapshotQueue::withdraw_failure() {
  const size_t index = held_->index;
  held_.reset();
  merge_into_next(index);
  if (index == 0 || index + 1 >= waiting_.size()) return;
  // The two peaks around it have become those of one interval.
  const MemoryTotalsRow &before = waiting_[index - 1].totals, &after = waiting_[index].totals;
  if (before.moment == kPeak && after.moment == kPeak) {
    merge_into_next(before.live_bytes > after.live_bytes ? index : index - 1);
  }
}

void SnapshotQueue::merge_into_next(size_t index) {
  for (const auto& [stack, earlier] : waiting_[index].changes) {
    const auto [later, is_new] = waiting_[index + 1].changes.try_emplace(stack, earlier);
    if (is_new) continue;
    later->second.allocated_bytes += earlier.allocated_bytes;
    later->second.count += earlier.count;
  }
  waiting_.erase(waiting_.begin() + index);
}

std::optional<Snapshot> SnapshotQueue::take(int64_t now_ns) {
  if (held_ && now_ns >= held_->until_ns) held_.reset();
  // The peak before a waiting failure may yet be merged with the one after it.
  if (waiting_.empty() || (held_ && held_->index <= 1)) return std::nullopt;
  if (held_) --held_->index;
  Snapshot first = std::move(waiting_.front());
  waiting_.pop_front();
  return first;
}

}  // namespace pynvmlx::tracing::memory
