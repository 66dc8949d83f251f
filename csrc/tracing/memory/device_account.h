#pragma once

#include <vector>

#include "tracing/memory/events.h"
#include "tracing/memory/snapshots.h"

namespace pynvmlx::tracing::memory {

// What each stack holds on one GPU, and when that is written down. An event takes constant time:
// a new peak only changes a number, and each stack saves its value at its first change after that.
class DeviceAccount {
 public:
  DeviceAccount(int32_t device, int64_t start_ns, int64_t pace, const Event& usage)
      : device_(device), start_ns_(start_ns), pace_(pace), usage_(usage) {}

  // An event is one call of begin(), any changes, and one call of end().
  void begin(int64_t time_ns);
  void change(int32_t stack, int64_t bytes);
  void end(int64_t time_ns);

  void fail(int64_t time_ns, int64_t bytes, int32_t stack, int32_t retrier);
  void withdraw_failure(int64_t time_ns);

  // Ends an interval that is over, and writes the latest state once the GPU has been quiet.
  // Returns whether it did the latter.
  bool advance(int64_t time_ns);
  void write_latest(int64_t time_ns);

  // The next snapshot lists every stack that holds anything, changed or not.
  void restate();

  // Of all the blocks, also those that no stack explains. The caller keeps them up to date.
  int64_t live_bytes = 0, cached_bytes = 0;
  SnapshotQueue snapshots;

 private:
  struct Holding {
    int64_t live = 0, at_peak = 0, written = 0;
    int64_t allocated = 0, count = 0;  // Since its last row.
    uint64_t peak = 0;                 // The number of the peak that `at_peak` is of.
    bool is_listed = false;
  };

  Holding& listed(int32_t stack);
  int64_t interval_ns() const;
  void end_interval();
  Snapshot snapshot(Moment moment, int64_t time_ns);

  const int32_t device_;
  const int64_t start_ns_, pace_;
  const Event& usage_;  // NVML's latest reading. Its `bytes` are those that were known then.
  std::vector<Holding> holdings_;  // By stack + 1, since there may be none.
  std::vector<int32_t> listed_;    // The stacks that may need a row.
  uint64_t peak_number_ = 0;
  int64_t peak_ns_ = 0, peak_bytes_ = -1, peak_cached_bytes_ = 0;  // Of the open interval, if any.
  int64_t interval_start_ns_ = 0, highest_written_ = 0, counted_ns_ = start_ns_;
  int64_t changed_ns_ = -1;  // -1 if the last snapshot has the latest state.
};

}  // namespace pynvmlx::tracing::memory
