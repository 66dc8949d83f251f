#include "tracing/activity/buffer_pool.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "tracing/activity/decoder.h"

namespace pynvmlx::tracing {
namespace {

constexpr size_t kFewestSpares = 2, kMostSpares = 4;

// However small max_bytes is, a decoder that keeps up must lose nothing.
constexpr size_t kFewestFilled = 4;

// Each flush makes a thread take a new buffer. Behind a long kernel hundreds pile up, with a few
// records in each, and those must cost no more memory than the records do.
constexpr size_t kMostTouchedLoans = 8;

// CUPTI may yet write the times of the record at that offset, so only its pages keep their memory.
void abandon(BufferPool::Memory memory, size_t offset) {
  const size_t page = getpagesize(), first = offset / page * page, end = first + 2 * page;
  uint8_t* data = memory.release();
  madvise(data, first, MADV_DONTNEED);
  if (end < BufferPool::kBufferBytes)
    madvise(data + end, BufferPool::kBufferBytes - end, MADV_DONTNEED);
}

}  // namespace

BufferPool::Memory BufferPool::map_buffer() noexcept {
  void* data = mmap(nullptr, kBufferBytes, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED) return nullptr;
  madvise(data, kBufferBytes, MADV_NOHUGEPAGE);
  return Memory(static_cast<uint8_t*>(data));
}

void BufferPool::Unmap::operator()(uint8_t* data) const { munmap(data, kBufferBytes); }

uint8_t* BufferPool::lend() noexcept try {
  std::lock_guard lock(mutex_);
  Memory memory;
  if (spares_.empty()) {
    memory = map_buffer();
    if (memory)
      *memory = 0;  // A page fault in the middle of a record gives a flush time to take it.
  } else {
    memory = std::move(spares_.back());
    spares_.pop_back();
  }
  uint8_t* data = memory.get();
  if (!data) return nullptr;
  filled_.reserve(filled_.size() + loans_.size() + 1);  // So that taking it back cannot fail.
  loans_[data] = {std::move(memory), lent_++, true, LaunchGate::Calls::of_this_thread()};
  return data;
} catch (const std::bad_alloc&) {
  return nullptr;
}

void BufferPool::take_back(uint8_t* data, size_t bytes) noexcept {
  std::unique_lock lock(mutex_);
  const auto known = loans_.find(data);
  if (known == loans_.end()) return;  // Left over from a profiler that ran before us.
  if (filled_bytes_ == 0) lent_before_filled_ = lent_;
  size_t dropped = 0;
  if (!has_room_for(known->second.number, bytes)) {
    lock.unlock();
    for_each_record(data, std::exchange(bytes, 0), [&](size_t, const auto&) { ++dropped; });
    // It stays mapped, since the collector may be looking into it as a held buffer.
    if (madvise(data, kBufferBytes, MADV_DONTNEED) != 0) std::memset(data, 0, kBufferBytes);
    lock.lock();
  }
  if (auto loan = loans_.extract(data)) {
    filled_bytes_ += bytes;
    filled_.push_back({std::move(loan.mapped().memory), bytes, loan.mapped().number, forcing_,
                       dropped, loan.mapped().of_writer.by_now(), bytes});
  }
  lock.unlock();
  wants_attention.set();
}

// Buffers that piled up behind a long kernel come back together, and were in memory already. So
// only those count that were lent after the waiting ones began to come back.
bool BufferPool::has_room_for(uint64_t number, size_t bytes) const {
  return forcing_ || number < lent_before_filled_ || filled_bytes_ + bytes <= most_filled_bytes_;
}

void BufferPool::limit_filled_bytes(size_t bytes) {
  std::lock_guard lock(mutex_);
  most_filled_bytes_ = std::max(bytes, kFewestFilled * kBufferBytes);
}

BufferPool::Delivery BufferPool::take_filled() {
  std::lock_guard lock(mutex_);
  Delivery delivery{{}, lent_, {}};
  for (const auto& [data, loan] : loans_) {
    if (loan.is_awaited) delivery.awaited.push_back(loan.number);
  }
  std::sort(delivery.awaited.begin(), delivery.awaited.end());
  delivery.buffers.assign(std::make_move_iterator(filled_.begin()),
                          std::make_move_iterator(filled_.end()));
  filled_.clear();
  return delivery;
}

std::vector<BufferPool::Held> BufferPool::held_before(uint64_t number) const {
  std::lock_guard lock(mutex_);
  std::vector<Held> held;
  for (const auto& [data, loan] : loans_) {
    if (loan.is_awaited && loan.number < number) held.push_back({data, loan.number});
  }
  for (const Filled& buffer : filled_) {
    if (buffer.number < number) held.push_back({buffer.memory.get(), buffer.number});
  }
  std::sort(held.begin(), held.end(), [](Held a, Held b) { return a.number < b.number; });
  return held;
}

uint64_t BufferPool::lent() const {
  std::lock_guard lock(mutex_);
  return lent_;
}

void BufferPool::set_forcing(bool forcing) {
  std::lock_guard lock(mutex_);
  forcing_ = forcing;
}

void BufferPool::recycle(Filled buffer) noexcept try {
  std::lock_guard lock(mutex_);
  filled_bytes_ -= buffer.bytes;
  resting_.push_back(std::move(buffer));
} catch (const std::bad_alloc&) {
  // It is unmapped instead.
}

std::optional<BufferPool::Filled> BufferPool::take_rested() {
  std::lock_guard lock(mutex_);
  const auto rested = std::find_if(resting_.begin(), resting_.end(), [](const Filled& buffer) {
    return buffer.of_writer.have_returned();
  });
  if (rested == resting_.end()) return std::nullopt;
  Filled buffer = std::move(*rested);
  resting_.erase(rested);
  return buffer;
}

int64_t BufferPool::reuse_rested() noexcept {
  int64_t lost = 0;
  while (std::optional<Filled> buffer = take_rested()) {
    uint32_t next_kind = 0;
    if (buffer->read_bytes + sizeof next_kind <= kBufferBytes) {
      std::memcpy(&next_kind, buffer->memory.get() + buffer->read_bytes, sizeof next_kind);
    }
    const bool is_late = buffer->read_bytes < buffer->bytes ? next_kind & kIncomplete : next_kind;
    // What a forced flush leaves behind, CUPTI has counted as dropped.
    if (is_late && !buffer->was_forced) {
      ++lost;
      abandon(std::move(buffer->memory), buffer->read_bytes);
      continue;
    }
    if (std::lock_guard lock(mutex_); spares_.size() >= kMostSpares) continue;
    std::memset(buffer->memory.get(), 0,
                is_late ? kBufferBytes : std::min(buffer->bytes, kBufferBytes));
    std::lock_guard lock(mutex_);
    try {
      spares_.push_back(std::move(buffer->memory));
    } catch (const std::bad_alloc&) {
      // It is unmapped instead.
    }
  }
  return lost;
}

void BufferPool::preallocate() {
  for (std::unique_lock lock(mutex_);
       spares_.size() < kFewestSpares && loans_.size() < kMostTouchedLoans;) {
    lock.unlock();
    Memory memory = map_buffer();
    if (!memory) return;
    std::memset(memory.get(), 0, kBufferBytes);
    lock.lock();
    spares_.push_back(std::move(memory));
  }
}

bool BufferPool::write_off(uint64_t count) {
  std::lock_guard lock(mutex_);
  bool any = false;
  for (auto& [data, loan] : loans_) {
    if (loan.number < count) any |= std::exchange(loan.is_awaited, false);
  }
  return any;
}

void BufferPool::clear() {
  std::lock_guard lock(mutex_);
  for (auto& [data, loan] : loans_) (void)loan.memory.release();
  loans_.clear();
  filled_.clear();
  filled_bytes_ = 0;
  spares_.clear();
  for (Filled& buffer : resting_) {
    if (!buffer.of_writer.have_returned()) (void)buffer.memory.release();
  }
  resting_.clear();
}

}  // namespace pynvmlx::tracing
