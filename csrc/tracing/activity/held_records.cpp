#include "tracing/activity/held_records.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/clock.h"
#include "tracing/activity/decoder.h"

namespace pynvmlx::tracing {
namespace {

constexpr uint64_t kLongestWorkNs = 100 * 86'400 * kSecond;
constexpr size_t kLargestRecord = 1024;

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

// CUPTI does not step onto an incomplete record, so we step by ourselves. It shows how far in a
// buffer that has this kind at every offset. Zero if it knows no such kind.
size_t HeldRecords::size_of(uint32_t kind) {
  const auto [entry, is_new] = sizes_.try_emplace(kind, 0);
  if (is_new) {
    std::vector<uint64_t> kinds(2 * kLargestRecord / sizeof(uint64_t), uint64_t{kind} << 32 | kind);
    auto* first = reinterpret_cast<uint8_t*>(kinds.data());
    for_each_record(first, 2 * kLargestRecord, [&, &size = entry->second](size_t index, auto& at) {
      const size_t offset = reinterpret_cast<const uint8_t*>(&at) - first;
      if (index == 1 && offset <= kLargestRecord) size = offset;
    });
  }
  return entry->second;
}

// Zero where the buffer's records end.
size_t HeldRecords::size_at(const BufferPool::Held& buffer, size_t offset, uint32_t& marked_kind) {
  if (offset + sizeof marked_kind > BufferPool::kBufferBytes) return 0;
  std::memcpy(&marked_kind, buffer.data + offset, sizeof marked_kind);
  const size_t size = size_of(marked_kind & ~kIncomplete);
  return offset + size <= BufferPool::kBufferBytes ? size : 0;
}

HeldRecords::Extent HeldRecords::measure(const BufferPool::Held& buffer) {
  Extent& extent = extents_[buffer.number];
  uint32_t marked_kind = 0;
  while (const size_t size = size_at(buffer, extent.bytes, marked_kind)) {
    extent.bytes += size;
    extent.incomplete += (marked_kind & kIncomplete) != 0;
  }
  return extent;
}

size_t HeldRecords::look(const BufferPool::Held& buffer, const Visit& finished,
                         const Visit& running) {
  uint64_t now = 0;
  if (cupti::api.GetTimestamp(&now) != CUPTI_SUCCESS) return 0;
  std::vector<Mark>& marks = marks_[buffer.number];
  alignas(8) uint8_t copy[kLargestRecord];
  const auto& record = *reinterpret_cast<const CUpti_Activity*>(copy);
  for (size_t index = 0, at = 0, size;; ++index, at += size) {
    uint32_t marked_kind = 0;
    size = size_at(buffer, at, marked_kind);
    if (size == 0) return at;
    const uint32_t kind = marked_kind & ~kIncomplete;
    if (index < marks.size() && marks[index].is_taken) continue;
    std::memcpy(copy, buffer.data + at, size);
    std::memcpy(copy, &kind, sizeof kind);
    const uint32_t times = digest_of_times(record);
    if (index == marks.size()) {
      marks.push_back({times, false});
    } else if (std::exchange(marks[index].times, times) == times) {
      if (kind != marked_kind || !has_finished(record, now)) {
        running(record);
      } else if (is_trusted_) {
        marks[index].is_taken = true;
        finished(record);
      }
    }
  }
}

size_t HeldRecords::taken(uint64_t buffer_number) const {
  const auto entry = marks_.find(buffer_number);
  if (entry == marks_.end()) return 0;
  const std::vector<Mark>& marks = entry->second;
  return std::count_if(marks.begin(), marks.end(), [](Mark mark) { return mark.is_taken; });
}

int64_t HeldRecords::read_rest(BufferPool::Filled& buffer, const Visit& visit) {
  extents_.erase(buffer.number);
  const auto entry = marks_.extract(buffer.number);
  const size_t seen = entry ? entry.mapped().size() : 0;
  int64_t changed = 0;
  const CUpti_Activity* last = nullptr;
  for_each_record(buffer.memory.get(), buffer.bytes, [&](size_t index, const auto& record) {
    last = &record;
    if (index >= seen || !entry.mapped()[index].is_taken) return visit(record);
    changed += entry.mapped()[index].times != digest_of_times(record);
  });
  buffer.read_bytes = 0;
  if (last) {
    const size_t size = size_of(last->kind);
    const size_t offset = reinterpret_cast<const uint8_t*>(last) - buffer.memory.get();
    buffer.read_bytes = size ? offset + size : buffer.bytes;
  }
  if (changed > 0) is_trusted_ = false;
  return changed;
}

}  // namespace pynvmlx::tracing
