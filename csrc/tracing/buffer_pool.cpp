#include "tracing/buffer_pool.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

namespace pynvmlx::tracing {
namespace {

constexpr size_t kFewestSpares = 2, kMostSpares = 4;

BufferPool::Memory map_buffer() {
  void* data = mmap(nullptr, BufferPool::kBufferBytes, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return BufferPool::Memory(data == MAP_FAILED ? nullptr : static_cast<uint8_t*>(data));
}

}  // namespace

void BufferPool::Unmap::operator()(uint8_t* data) const { munmap(data, kBufferBytes); }

uint8_t* BufferPool::lend() noexcept try {
  std::lock_guard lock(mutex_);
  Memory memory;
  if (spares_.empty()) {
    memory = map_buffer();
  } else {
    memory = std::move(spares_.back());
    spares_.pop_back();
  }
  uint8_t* data = memory.get();
  if (!data) return nullptr;
  filled_.reserve(filled_.size() + loans_.size() + 1);  // So that taking it back cannot fail.
  loans_[data] = {std::move(memory), lent_++};
  return data;
} catch (const std::bad_alloc&) {
  return nullptr;
}

void BufferPool::take_back(uint8_t* data, size_t bytes) noexcept {
  {
    std::lock_guard lock(mutex_);
    const auto loan = loans_.find(data);
    if (loan == loans_.end()) return;  // Left over from a profiler that ran before us.
    filled_.push_back({std::move(loan->second.memory), bytes, forcing_});
    loans_.erase(loan);
  }
  wants_attention.set();
}

BufferPool::Delivery BufferPool::take_filled() {
  std::lock_guard lock(mutex_);
  Delivery delivery{
      {std::make_move_iterator(filled_.begin()), std::make_move_iterator(filled_.end())},
      lent_,
      lent_};
  filled_.clear();
  for (const auto& [data, loan] : loans_) {
    delivery.returned = std::min(delivery.returned, loan.number);
  }
  return delivery;
}

uint64_t BufferPool::lent() const {
  std::lock_guard lock(mutex_);
  return lent_;
}

void BufferPool::set_forcing(bool forcing) {
  std::lock_guard lock(mutex_);
  forcing_ = forcing;
}

void BufferPool::recycle(Filled buffer) {
  std::memset(buffer.memory.get(), 0, std::min(buffer.bytes, kBufferBytes));
  std::lock_guard lock(mutex_);
  if (spares_.size() < kMostSpares) spares_.push_back(std::move(buffer.memory));
}

void BufferPool::stock_up() {
  for (std::unique_lock lock(mutex_); spares_.size() < kFewestSpares;) {
    lock.unlock();
    Memory memory = map_buffer();
    if (!memory) return;
    std::memset(memory.get(), 0, kBufferBytes);
    lock.lock();
    spares_.push_back(std::move(memory));
  }
}

void BufferPool::release_spares() {
  std::vector<Memory> spares;
  std::lock_guard lock(mutex_);
  spares.swap(spares_);
}

}  // namespace pynvmlx::tracing
