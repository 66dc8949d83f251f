#include "tracing/memory/device_account.h"

#include <algorithm>
#include <utility>

#include "base/clock.h"

namespace pynvmlx::tracing::memory {
namespace {

// An interval is a hundredth of the trace so far, within these bounds.
constexpr int64_t kShortestIntervalNs = 100 * kMillisecond, kLongestIntervalNs = 500 * kMillisecond;

// It also ends at a record that is 2% above the last, so that a quick leak leaves a curve.
constexpr int64_t kGrowthDivisor = 50, kLeastGrowthBytes = 1 << 20;

// Stacks whose live bytes stay the same, as in a steady loop, get rows only this often.
constexpr int64_t kCountPeriodNs = 5 * kSecond;

}  // namespace

int64_t DeviceAccount::interval_ns() const {
  return std::clamp((interval_start_ns_ - start_ns_) / 100, kShortestIntervalNs,
                    pace_ * kLongestIntervalNs);
}

void DeviceAccount::begin(int64_t time_ns) {
  if (time_ns - interval_start_ns_ >= interval_ns()) end_interval();
  if (peak_bytes_ < 0) interval_start_ns_ = time_ns;
}

DeviceAccount::Holding& DeviceAccount::listed(int32_t stack) {
  if (size_t(stack + 1) >= holdings_.size()) holdings_.resize(stack + 2);
  Holding& holding = holdings_[stack + 1];
  if (!holding.is_listed) listed_.push_back(stack);
  holding.is_listed = true;
  return holding;
}

void DeviceAccount::change(int32_t stack, int64_t bytes) {
  Holding& holding = listed(stack);
  if (holding.peak != peak_number_) holding.at_peak = holding.live;
  holding.peak = peak_number_;
  holding.live += bytes;
  if (bytes < 0) return;
  holding.allocated += bytes;
  ++holding.count;
}

void DeviceAccount::end(int64_t time_ns) {
  changed_ns_ = time_ns;
  if (live_bytes < peak_bytes_) return;
  ++peak_number_;
  peak_ns_ = time_ns;
  peak_bytes_ = live_bytes;
  peak_cached_bytes_ = cached_bytes;
  const int64_t growth = std::max(highest_written_ / kGrowthDivisor, kLeastGrowthBytes);
  if (live_bytes >= highest_written_ + growth) end_interval();
}

void DeviceAccount::end_interval() {
  if (peak_bytes_ < 0) return;
  snapshots.add(snapshot(kPeak, peak_ns_));
  highest_written_ = std::max(highest_written_, peak_bytes_);
  peak_bytes_ = -1;
}

void DeviceAccount::fail(int64_t time_ns, int64_t bytes, int32_t stack, int32_t retrier) {
  end_interval();
  Snapshot failure = snapshot(kOutOfMemory, time_ns);
  failure.totals.requested_bytes = bytes;
  failure.totals.stack_id = stack;
  snapshots.add_failure(std::move(failure), retrier);
}

void DeviceAccount::withdraw_failure(int64_t time_ns) {
  write_latest(time_ns);
  snapshots.withdraw_failure();
}

bool DeviceAccount::advance(int64_t time_ns) {
  if (time_ns - interval_start_ns_ >= interval_ns()) end_interval();
  if (changed_ns_ < 0 || time_ns - changed_ns_ < kLongestIntervalNs) return false;
  write_latest(time_ns);
  return true;
}

void DeviceAccount::write_latest(int64_t time_ns) {
  end_interval();
  snapshots.add(snapshot(kLatest, time_ns));
  changed_ns_ = -1;
}

void DeviceAccount::restate() {
  for (size_t index = 0; index < holdings_.size(); ++index) {
    if (holdings_[index].live > 0) listed(index - 1).written = -1;
  }
}

Snapshot DeviceAccount::snapshot(Moment moment, int64_t time_ns) {
  const bool is_peak = moment == kPeak;
  Snapshot made;
  MemoryTotalsRow& totals = made.totals;
  totals.time_ns = time_ns;
  totals.live_bytes = is_peak ? peak_bytes_ : live_bytes;
  totals.cached_bytes = is_peak ? peak_cached_bytes_ : cached_bytes;
  // The reading is up to a second old, and the pools may have grown or shrunk since.
  const int64_t change = totals.live_bytes + totals.cached_bytes - usage_.bytes;
  const auto updated = [&](int64_t bytes) {
    return bytes < 0
               ? bytes
               : std::clamp<int64_t>(bytes + change, 0, std::max(bytes, usage_.capacity_bytes));
  };
  totals.process_bytes = updated(usage_.process_bytes);
  totals.used_bytes = updated(usage_.used_bytes);
  totals.capacity_bytes = usage_.capacity_bytes;
  totals.device = device_;
  totals.moment = moment;
  const bool counts_all = !is_peak || time_ns - counted_ns_ >= pace_ * kCountPeriodNs;
  if (counts_all) counted_ns_ = time_ns;
  size_t kept = 0;
  for (const int32_t stack : listed_) {
    Holding& holding = holdings_[stack + 1];
    const int64_t live = is_peak && holding.peak == peak_number_ ? holding.at_peak : holding.live;
    if (live != holding.written || (counts_all && holding.count > 0)) {
      MemoryByStackRow& row = made.changes[stack];
      row.live_bytes = holding.written = live;
      row.allocated_bytes = std::exchange(holding.allocated, 0);
      row.count = std::exchange(holding.count, 0);
      row.device = device_;
      row.stack_id = stack;
    }
    holding.is_listed = holding.live != holding.written || holding.count > 0;
    if (holding.is_listed) listed_[kept++] = stack;
  }
  listed_.resize(kept);
  return made;
}

}  // namespace pynvmlx::tracing::memory
