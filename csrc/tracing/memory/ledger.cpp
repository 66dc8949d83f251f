#include "tracing/memory/ledger.h"

#include <utility>

#include "base/clock.h"

namespace pynvmlx::tracing::memory {

Ledger::Device& Ledger::device(int32_t number) {
  if (const auto known = devices_.find(number); known != devices_.end()) return known->second;
  return devices_.try_emplace(number, number, start_ns_, pace_, usage_[number]).first->second;
}

// Only the state after the whole change can be a peak.
template <class Change>
void Ledger::transact(Device& device, int64_t time_ns, Change change) {
  time_ns = tick(time_ns);
  device.begin(time_ns);
  change();
  device.live_bytes = device.cached_bytes = 0;
  for (auto entry = device.pools.begin(); entry != device.pools.end();) {
    const Pool& pool = entry->second;
    device.live_bytes += pool.live();
    device.cached_bytes += pool.cached();
    // A program may make any number of CuPy's pools.
    const bool is_gone = entry->first > kXlaPool && pool.live() + pool.cached() == 0;
    entry = is_gone ? device.pools.erase(entry) : std::next(entry);
  }
  device.end(time_ns);
}

int32_t Ledger::apply(const Event& event, int64_t time_ns, int32_t thread, int32_t stack) {
  if (is_closed_) return stack;
  if (event.kind == Event::kFreed && event.pool == kNoPool) {
    release(event.address, time_ns);
    return stack;
  }
  if (event.kind == Event::kFreed) return free(event, time_ns);
  if (event.kind == Event::kUsage) {
    const auto own = devices_.find(event.device);
    usage_[event.device] = event;
    usage_[event.device].bytes =
        own == devices_.end() ? 0 : own->second.live_bytes + own->second.cached_bytes;
    return stack;
  }
  Device& own = device(event.device);
  if (event.kind == Event::kAllocated) {
    allocate(event, time_ns, stack);
    if (own.snapshots.is_retry(thread, event.bytes)) own.withdraw_failure(tick(time_ns));
  } else if (event.kind == Event::kTotals) {
    transact(own, time_ns, [&] {
      const auto known = blocks_.find(event.address);
      if (known != blocks_.end() && known->second.pool == kNoPool) {  // It is a new segment.
        segments_[event.address] = {known->second.bytes, event.pool, event.device, -1};
        forget(known->second);
        blocks_.erase(known);
      }
      own.pools[event.pool].take_totals(event, 0);
    });
  } else if (event.kind == Event::kReserved) {
    release(event.address, time_ns);
    segments_[event.address] = {event.bytes, event.pool, event.device, -1};
    own.pools[event.pool].reserved += event.bytes;
  } else if (event.kind == Event::kFailed) {
    if (event.pool_allocated >= 0) {
      transact(own, time_ns, [&] { own.pools[event.pool].take_totals(event, 0); });
    }
    own.fail(tick(time_ns), event.bytes, stack, event.pool == kNoPool ? thread : -1);
  }
  return stack;
}

void Ledger::forget(const Block& block) {
  Device& own = device(block.device);
  own.change(block.stack, -block.bytes);
  own.pools[block.pool].seen -= block.bytes;
}

void Ledger::allocate(const Event& event, int64_t time_ns, int32_t stack) {
  const auto known = blocks_.find(event.address);
  bool is_counted = false;
  std::optional<Block> old;
  if (known != blocks_.end()) old = known->second;
  // A pool gives out what the driver has just given it, or else we missed a free.
  const bool is_segment =
      old && old->pool == kNoPool && event.pool != kNoPool && old->device == event.device;
  if (is_segment) {
    segments_[event.address] = {old->bytes, event.pool, event.device, -1};
    is_counted = old->bytes == event.bytes;
    if (is_counted) stack = old->stack;
  } else if (old) {
    transact(device(old->device), time_ns, [&] { forget(*old); });
  }
  blocks_[event.address] = {event.bytes, event.pool, event.device, stack};
  Device& own = device(event.device);
  transact(own, time_ns, [&] {
    if (is_counted) {
      own.pools[kNoPool].seen -= event.bytes;
    } else {
      if (is_segment) forget(*old);
      own.change(stack, event.bytes);
    }
    Pool& pool = own.pools[event.pool];
    pool.seen += event.bytes;
    if (event.pool != kNoPool) pool.allocated += event.bytes;
    pool.take_totals(event, 0);
  });
}

int32_t Ledger::free(const Event& event, int64_t time_ns) {
  Device& own = device(event.device);
  // If a pool's first event is a free, its highest moment so far was just before.
  if (event.pool_allocated >= 0 && !own.pools.count(event.pool)) {
    transact(own, time_ns, [&] { own.pools[event.pool].take_totals(event, event.bytes); });
  }
  int32_t stack = -1;
  transact(own, time_ns, [&] {
    const auto known = blocks_.find(event.address);
    if (known != blocks_.end() && known->second.pool == event.pool &&
        known->second.device == event.device) {
      stack = known->second.stack;
      forget(known->second);
      blocks_.erase(known);
    }
    Pool& pool = own.pools[event.pool];
    pool.allocated -= std::min(pool.allocated, event.bytes);
    pool.take_totals(event, 0);
  });
  return stack;
}

// The driver does not say of what size or on which GPU a block was.
void Ledger::release(uint64_t address, int64_t time_ns) {
  if (const auto segment = segments_.extract(address)) {
    const Block& block = segment.mapped();
    Device& own = device(block.device);
    transact(own, time_ns, [&] {
      Pool& pool = own.pools[block.pool];
      pool.reserved -= std::min(pool.reserved, block.bytes);
    });
  } else if (const auto known = blocks_.find(address);
             known != blocks_.end() && known->second.pool == kNoPool) {
    transact(device(known->second.device), time_ns, [&] { forget(known->second); });
    blocks_.erase(known);
  }
}

void Ledger::advance(int64_t time_ns, const std::function<void(const Snapshot&)>& receive) {
  const int64_t ready_ns = std::exchange(is_settled_, false) ? kNever : time_ns;
  for (auto& [number, own] : devices_) {
    if (own.advance(std::max(time_ns, last_ns_ + 1))) tick(time_ns);
    while (const auto snapshot = own.snapshots.take(ready_ns)) receive(*snapshot);
  }
}

void Ledger::settle(int64_t time_ns, bool restates) {
  if (is_closed_) return;
  is_settled_ = true;
  for (auto& [number, own] : devices_) {
    own.write_latest(tick(time_ns));
    if (restates) own.restate();
  }
}

void Ledger::close(int64_t time_ns) {
  settle(time_ns, false);
  is_closed_ = true;
  blocks_ = {};
  segments_ = {};
}

}  // namespace pynvmlx::tracing::memory
