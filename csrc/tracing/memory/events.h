#pragma once

// What the program's threads tell of the GPU's memory. It goes through the queue of host events,
// from which the collector's thread keeps each trace's accounts.

#include <cstdint>

#include "base/clock.h"

namespace pynvmlx::tracing::memory {

// Any other pool is one of CuPy's, which is known by an address.
constexpr uint64_t kNoPool = 0, kPyTorchPool = 1, kXlaPool = 2;

struct Event {
  enum Kind : int32_t {
    kAllocated,
    kFreed,
    kReserved,  // The driver gave a block to `pool`.
    kTotals,    // Of a pool, with a block of it that is not followed.
    kFailed,
    kUsage,        // A reading of NVML.
    kPythonExits,  // It is about to free everything.
  };

  Kind kind = kUsage;
  int32_t device = -1;
  uint64_t address = 0;
  int64_t bytes = 0;
  uint64_t pool = kNoPool;
  int64_t pool_allocated = -1, pool_reserved = -1;  // After the event, if the pool says.
  int64_t process_bytes = -1, used_bytes = -1, capacity_bytes = -1;
};

void set_wanted(bool is_wanted);
bool is_wanted();

// A pool's small blocks count only in its totals, until this is called. That keeps them from
// costing a launch-bound job anything.
constexpr int64_t kLargeBytes = 4 << 20;
void follow_small_blocks();

// An allocation or a failure gets the calling thread's stack, and a failure a new reading of NVML.
void note(const Event& event) noexcept;

// Another thread reads NVML for the GPUs that have had events, unless it did so within
// `max_age_ns`. The caller waits until the reading has ended, or has taken `patience_ns`.
void read_usage(int64_t max_age_ns, int64_t patience_ns) noexcept;
constexpr int64_t kUsualPatienceNs = 2 * kSecond;

// Whether this thread's calls to the driver were ours, to list the GPUs.
bool is_own_thread(int32_t thread);

}  // namespace pynvmlx::tracing::memory
