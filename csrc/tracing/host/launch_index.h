#pragma once

#include <cstdint>
#include <vector>

#include "tracing/host/range_tracker.h"

namespace pynvmlx::tracing {

struct Launch {
  int64_t correlation;
  int64_t time_ns;
  RangePointer range;
  stacks::Id stack;
  uint64_t buffers_lent;  // All its records are in the buffers lent up to then.
  int32_t thread;
  bool has_record;
};

// Remembers launches until their records have arrived.
class LaunchIndex {
 public:
  // CUPTI's ids have 32 bits and restart after cuptiFinalize; ours are unique in the process.
  int64_t widen(uint32_t correlation);

  void add(Launch launch);

  // Null if the launch was not seen. The pointer is good until the next add() or prune().
  const Launch* match(int64_t correlation, uint64_t buffers_lent);

  // The times of the launches that still have no record; each is given only once.
  std::vector<int64_t> take_unmatched(uint64_t buffers_lent);

  void prune(uint64_t buffers_returned, int64_t now_ns);
  size_t size() const { return launches_.size(); }

 private:
  std::vector<Launch> launches_;  // By correlation.
  size_t cursor_ = 0;
  int64_t base_ = 0, newest_ = -1;
  uint32_t newest_narrow_ = 0;
};

}  // namespace pynvmlx::tracing
