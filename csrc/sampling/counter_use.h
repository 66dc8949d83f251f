#pragma once

#include "perfmon/access.h"
#include "perfmon/counters.h"

namespace pynvmlx::sampling {

// CUPTI's profiler interface, for as long as it lives. It initialises CUDA, but makes no context,
// and keeps any trace from finalizing CUPTI.
struct ProfilerUse {
  ProfilerUse();
  ~ProfilerUse();
  ProfilerUse(const ProfilerUse&) = delete;
  ProfilerUse& operator=(const ProfilerUse&) = delete;
};

// One GPU's counters, for as long as it lives.
class CounterUse {
 public:
  explicit CounterUse(int device);

  const perfmon::Chip& chip() const { return chip_; }

 private:
  ProfilerUse profiler_;
  perfmon::Claim claim_;
  perfmon::Chip chip_;
};

// The GPU's chip, and the counters that it has. Once known, it needs them no more.
perfmon::Chip chip_of(int device);

}  // namespace pynvmlx::sampling
