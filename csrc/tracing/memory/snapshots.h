#pragma once

#include <deque>
#include <map>
#include <optional>

#include "rows.h"

namespace pynvmlx::tracing::memory {

// The values of the column `moment`.
enum Moment : int32_t { kPeak = 1, kLatest, kOutOfMemory };

struct Snapshot {
  MemoryTotalsRow totals;
  std::map<int32_t, MemoryByStackRow> changes;  // By stack.
};

// One GPU's snapshots on their way to the trace. An out-of-memory that may yet be withdrawn waits
// here for up to a second, with all that follows it.
class SnapshotQueue {
 public:
  void add(Snapshot snapshot) { waiting_.push_back(std::move(snapshot)); }

  // `retrier` is the failing thread, if a pool that we cannot see into may free its cache and ask
  // again. Otherwise it is -1.
  void add_failure(Snapshot snapshot, int32_t retrier);

  // Whether this allocation is the waiting failure's request, which has now succeeded.
  bool is_retry(int32_t thread, int64_t bytes) const {
    return held_ && held_->retrier == thread &&
           waiting_[held_->index].totals.requested_bytes == bytes;
  }

  // Another snapshot must have followed the failure.
  void withdraw_failure();

  // The next one that need not wait, if any.
  std::optional<Snapshot> take(int64_t now_ns);

 private:
  struct Held {
    size_t index;
    int32_t retrier;
    int64_t until_ns;
  };

  void merge_into_next(size_t index);

  std::deque<Snapshot> waiting_;
  std::optional<Held> held_;
  int64_t failures_ = 0;
};

}  // namespace pynvmlx::tracing::memory
