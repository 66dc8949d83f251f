#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <unordered_map>

#include "tracing/memory/device_account.h"

namespace pynvmlx::tracing::memory {

// One trace's live blocks and pools, on all its GPUs. The collector's lock guards it.
class Ledger {
 public:
  // Snapshots are `pace` times as far apart as usual.
  Ledger(int64_t start_ns, int pace) : start_ns_(start_ns), pace_(pace), last_ns_(start_ns) {}

  // Returns the stack of the block, which for a free is the one that allocated it.
  int32_t apply(const Event& event, int64_t time_ns, int32_t thread, int32_t stack);

  // All events before this time must have been applied. It gives the snapshots that are ready.
  void advance(int64_t time_ns, const std::function<void(const Snapshot&)>& receive);

  // Writes the latest state, which the next advance() gives with everything before it. If
  // `restates`, the snapshots after that are complete without the earlier ones.
  void settle(int64_t time_ns, bool restates);

  // The same for the last time.
  void close(int64_t time_ns);

 private:
  struct Block {
    int64_t bytes;
    uint64_t pool;
    int32_t device, stack;
  };

  struct Pool {
    int64_t allocated = 0, reserved = 0;  // By its own account.
    int64_t seen = 0;                     // In the blocks that we know.

    void take_totals(const Event& event, int64_t more_allocated) {
      if (event.pool_allocated >= 0) allocated = event.pool_allocated + more_allocated;
      if (event.pool_reserved >= 0) reserved = event.pool_reserved;
    }
    int64_t live() const { return std::max(allocated, seen); }
    int64_t cached() const { return std::max<int64_t>(reserved - live(), 0); }
  };

  struct Device : DeviceAccount {
    using DeviceAccount::DeviceAccount;
    std::map<uint64_t, Pool> pools;  // The driver's own blocks are those of kNoPool.
  };

  // No two snapshots have the same time.
  int64_t tick(int64_t time_ns) { return last_ns_ = std::max(time_ns, last_ns_ + 1); }

  Device& device(int32_t number);
  template <class Change>
  void transact(Device& device, int64_t time_ns, Change change);
  void allocate(const Event& event, int64_t time_ns, int32_t stack);
  int32_t free(const Event& event, int64_t time_ns);
  void release(uint64_t address, int64_t time_ns);
  void forget(const Block& block);

  const int64_t start_ns_, pace_;
  int64_t last_ns_;
  bool is_closed_ = false, is_settled_ = false;
  std::map<int32_t, Device> devices_;
  std::map<int32_t, Event> usage_;
  std::unordered_map<uint64_t, Block> blocks_;    // By address.
  std::unordered_map<uint64_t, Block> segments_;  // What the driver gave to the pools.
};

}  // namespace pynvmlx::tracing::memory
