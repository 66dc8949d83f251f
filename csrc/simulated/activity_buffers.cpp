#include "simulated/activity_buffers.h"

#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "simulated/script.h"

namespace pynvmlx::simulated {

constexpr uint32_t kIncomplete = 1u << 31;

size_t record_size(CUpti_ActivityKind kind) {
  if (const size_t scripted = number("record_size." + std::to_string(kind))) return scripted;
  switch (kind) {
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
      return sizeof(CUpti_ActivityKernel13);
    case CUPTI_ACTIVITY_KIND_CDP_KERNEL:
      return sizeof(CUpti_ActivityCdpKernel);
    case CUPTI_ACTIVITY_KIND_MEMCPY:
      return sizeof(CUpti_ActivityMemcpy7);
    case CUPTI_ACTIVITY_KIND_MEMCPY2:
      return sizeof(CUpti_ActivityMemcpyPtoP5);
    case CUPTI_ACTIVITY_KIND_MEMSET:
      return sizeof(CUpti_ActivityMemset5);
    case CUPTI_ACTIVITY_KIND_MEMORY2:
      return sizeof(CUpti_ActivityMemory4);
    case CUPTI_ACTIVITY_KIND_GRAPH_TRACE:
      return sizeof(CUpti_ActivityGraphTrace2);
    default:
      return sizeof(CUpti_ActivityAPI);
  }
}

// Like work, and unlike a sleep, it is not interrupted by a signal.
static void stall_ns(int64_t duration) {
  const int timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
  const itimerspec delay{{}, {duration / 1'000'000'000, duration % 1'000'000'000}};
  timerfd_settime(timer, 0, &delay, nullptr);
  for (uint64_t expiries; read(timer, &expiries, sizeof expiries) < 0 && errno == EINTR;) {
  }
  close(timer);
}

static uint32_t& kind_of(uint8_t* record) { return *reinterpret_cast<uint32_t*>(record); }

bool is_complete(const uint8_t* record) { return *reinterpret_cast<const int32_t*>(record) > 0; }

// "late_shift_ns" makes it a CUPTI that settles the times only as it hands a buffer over.
static void shift_kernels(uint8_t* data, size_t used, int64_t shift_ns) {
  for (size_t at = 0; at < used;) {
    auto& record = *reinterpret_cast<CUpti_ActivityKernel9*>(data + at);
    at += record_size(record.kind);
    if (record.kind != CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL || record.end == 0) continue;
    record.start += shift_ns;
    record.end += shift_ns;
  }
}

void ActivityBuffers::register_callbacks(CUpti_BuffersCallbackRequestFunc request,
                                         CUpti_BuffersCallbackCompleteFunc complete) {
  std::lock_guard lock(mutex_);
  request_ = request;
  complete_ = complete;
}

void ActivityBuffers::write(const void* record, size_t size, int64_t done_ns, size_t times_offset) {
  std::unique_lock lock(mutex_);
  if (!request_) return;
  if (const int64_t delay_us = number("record.delay_us")) stall_ns(1000 * delay_us);
  const auto thread = std::this_thread::get_id();
  auto entry = open_.find(thread);
  const bool is_full = entry != open_.end() && entry->second.used + size > entry->second.size;
  if (is_full) closed_.push_back(std::move(open_.extract(entry).mapped()));
  if (is_full || entry == open_.end()) {
    Buffer fresh{};
    size_t most_records;
    request_(&fresh.data, &fresh.size, &most_records);
    if (!fresh.data) crash("a null activity buffer");
    fresh.size = std::min<size_t>(fresh.size, number("buffer_bytes", fresh.size));
    entry = open_.emplace(thread, std::move(fresh)).first;
  }
  Buffer& buffer = entry->second;
  uint8_t* place = buffer.data + buffer.used;
  if (std::any_of(place, place + size, [](uint8_t byte) { return byte != 0; })) {
    crash("an activity buffer that is not zeroed");
  }
  std::memcpy(place, record, size);
  if (done_ns) {
    Pending& pending = buffer.pending.emplace_back(
        Pending{buffer.used, buffer.used + times_offset, done_ns, written_++, {}});
    kind_of(place) |= kIncomplete;
    std::swap_ranges(std::begin(pending.times), std::end(pending.times), place + times_offset);
  }
  buffer.used += size;
  if (is_full) deliver(lock, false);
}

CUptiResult ActivityBuffers::flush(bool forced) {
  std::unique_lock lock(mutex_);
  if (!complete_) return CUPTI_ERROR_INVALID_OPERATION;
  for (auto& [thread, buffer] : open_) closed_.push_back(std::move(buffer));
  open_.clear();
  deliver(lock, forced);
  return CUPTI_SUCCESS;
}

// The lock is kept through the callbacks, so a client that calls CUPTI from one hangs, as it may
// with the real library.
void ActivityBuffers::deliver(std::unique_lock<std::mutex>&, bool forced) {
  const int64_t now = clock_ns(CLOCK_MONOTONIC);
  int64_t first_running = INT64_MAX;
  const auto look_at = [&](const Buffer& buffer) {
    for (const Pending& record : buffer.pending) {
      if (record.done_ns <= now || forced) continue;
      first_running = std::min(first_running, record.number);
      break;
    }
  };
  for (const Buffer& buffer : closed_) look_at(buffer);
  for (const auto& [thread, buffer] : open_) look_at(buffer);
  closed_.remove_if([&](Buffer& buffer) {
    const auto complete = [&](const Pending& record) {
      if (record.done_ns > now || record.number > first_running) return false;
      std::memcpy(buffer.data + record.times_offset, record.times, sizeof record.times);
      kind_of(buffer.data + record.offset) &= ~kIncomplete;
      return true;
    };
    auto& pending = buffer.pending;
    pending.erase(std::remove_if(pending.begin(), pending.end(), complete), pending.end());
    if (!pending.empty() && !forced) return false;
    for (const Pending& record : pending) kind_of(buffer.data + record.offset) &= ~kIncomplete;
    if (const int64_t shift = number("late_shift_ns"))
      shift_kernels(buffer.data, buffer.used, shift);
    if (number("late_records") > 0 && buffer.used + sizeof kIncomplete <= buffer.size) {
      add("late_records", -1);
      kind_of(buffer.data + buffer.used) = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL | kIncomplete;
    }
    complete_(nullptr, 0, buffer.data, buffer.size, buffer.used);
    return true;
  });
}

void ActivityBuffers::forget_everything() {
  std::lock_guard lock(mutex_);
  request_ = nullptr;
  complete_ = nullptr;
  open_.clear();
  closed_.clear();
}

}  // namespace pynvmlx::simulated
