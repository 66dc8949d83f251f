#include "tracing/held_records.h"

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

}  // namespace

void HeldRecords::look(const BufferPool::Held& buffer, const Visit& finished,
                       const Visit& running) {
  uint64_t now = 0;
  if (cupti::api.GetTimestamp(&now) != CUPTI_SUCCESS) return;
  std::vector<Marks::State>& states = marks_[buffer.number].states_;
  for_each_record(buffer.data, BufferPool::kBufferBytes, [&](size_t index, const auto& record) {
    if (index == states.size()) states.push_back(Marks::kNew);
    Marks::State& state = states[index];
    if (state == Marks::kTaken) return;
    if (!has_finished(record, now)) {
      if (state == Marks::kRunning) running(record);
      state = Marks::kRunning;
    } else if (state == Marks::kFinished) {
      state = Marks::kTaken;
      finished(record);
    } else {
      state = Marks::kFinished;
    }
  });
}

HeldRecords::Marks HeldRecords::forget(uint64_t number) {
  auto entry = marks_.extract(number);
  return entry ? std::move(entry.mapped()) : Marks();
}

}  // namespace pynvmlx::tracing
