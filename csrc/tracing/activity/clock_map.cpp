#include "tracing/activity/clock_map.h"

#include <cstdlib>

#include "base/clock.h"
#include "drivers/cupti_api.h"

namespace pynvmlx::tracing {
namespace {

constexpr int64_t kNoiseNs = 20 * kMicrosecond;
constexpr int64_t kSmallestStepNs = kMillisecond;
constexpr size_t kStepsRemembered = 8;

}  // namespace

void ClockMap::observe() {
  const int64_t previous = observed_ns_;
  int64_t offset = 0, width = kNever;
  for (int attempt = 0; attempt < 5 && width > kNoiseNs; ++attempt) {
    uint64_t timestamp = 0;
    const int64_t before = now_ns();
    const bool has_answer = cupti::api.GetTimestamp(&timestamp) == CUPTI_SUCCESS;
    observed_ns_ = now_ns();
    if (!has_answer) break;
    width = observed_ns_ - before;
    offset = before + width / 2 - static_cast<int64_t>(timestamp);
  }
  const auto differs_from = [&](int64_t known) {
    return std::llabs(offset - known) > kNoiseNs + width / 2;
  };
  if (offsets_.empty()) return offsets_.push_back({differs_from(0) ? offset : 0, 0, kNever});
  if (!differs_from(offsets_.back().ns)) return;
  if (std::llabs(offset - offsets_.back().ns) < kSmallestStepNs) {
    offsets_.back().ns = offset;  // The clocks drift apart.
    return;
  }
  if (offsets_.size() == kStepsRemembered) offsets_.erase(offsets_.begin());
  offsets_.back().until_ns = observed_ns_;
  offsets_.push_back({offset, previous, kNever});
}

int64_t ClockMap::convert_end(uint64_t start, uint64_t end, int64_t start_ns) const {
  const int64_t end_ns = start_ns + static_cast<int64_t>(end - start);
  const bool can_be = start_ns <= end_ns && end_ns <= observed_ns_ + kSmallestStepNs;
  return can_be || offsets_.size() == 1 ? end_ns : choose(end, start_ns);
}

int64_t ClockMap::choose(int64_t timestamp, int64_t not_before_ns) const {
  int64_t earliest = kNever;
  for (auto offset = offsets_.rbegin(); offset != offsets_.rend(); ++offset) {
    if (offset->until_ns < not_before_ns) break;
    const int64_t time = timestamp + offset->ns;
    const int64_t bound = not_before_ns < 0 ? offset->since_ns : not_before_ns;
    if (time < bound - kSmallestStepNs || time > observed_ns_ + kSmallestStepNs) continue;
    if (not_before_ns < 0) return time;
    if (time < earliest) earliest = time;
  }
  return earliest != kNever ? earliest : timestamp + offsets_.back().ns;
}

}  // namespace pynvmlx::tracing
