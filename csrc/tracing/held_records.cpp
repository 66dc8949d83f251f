#include "tracing/held_records.h"

#include <utility>

#include "base/clock.h"
#include "tracing/decoder.h"

namespace pynvmlx::tracing {
namespace {

constexpr uint64_t kLongestWorkNs = 100 * 86'400 * kSecond;

// CUPTI does not say what an unfinished record holds, so only times that can be true count.
bool has_finished(const CUpti_Activity& record, uint64_t now) {
  const auto [start, end] = times_of(record);
  return start != 0 && start <= end && end <= now + kSecond && start + kLongestWorkNs > now;
}

uint32_t digest_of_times(const CUpti_Activity& record) {
  const auto [start, end] = times_of(record);
  constexpr uint64_t kOdd = 0x9E3779B97F4A7C15;
  return (start * kOdd + end) * kOdd >> 32;
}

}  // namespace

void HeldRecords::look(const BufferPool::Held& buffer, const Visit& finished,
                       const Visit& running) {
  uint64_t now = 0;
  if (!is_trusted_ || cupti::api.GetTimestamp(&now) != CUPTI_SUCCESS) return;
  std::vector<Mark>& marks = marks_[buffer.number];
  for_each_record(buffer.data, BufferPool::kBufferBytes, [&](size_t index, const auto& record) {
    if (index == marks.size()) return marks.push_back({digest_of_times(record), false});
    Mark& mark = marks[index];
    if (mark.is_taken) return;
    const bool is_done = has_finished(record, now);
    if (const uint32_t times = digest_of_times(record); std::exchange(mark.times, times) != times) {
      return;
    }
    mark.is_taken = is_done;
    (is_done ? finished : running)(record);
  });
}

int64_t HeldRecords::read_rest(const BufferPool::Filled& buffer, const Visit& visit) {
  const auto entry = marks_.extract(buffer.number);
  const size_t seen = entry ? entry.mapped().size() : 0;
  int64_t changed = 0;
  for_each_record(buffer.memory.get(), buffer.bytes, [&](size_t index, const auto& record) {
    if (index >= seen || !entry.mapped()[index].is_taken) return visit(record);
    changed += entry.mapped()[index].times != digest_of_times(record);
  });
  if (changed > 0) is_trusted_ = false;
  return changed;
}

}  // namespace pynvmlx::tracing
