#pragma once

#include "perfmon/access.h"
#include "perfmon/counters.h"

namespace pynvmlx::perfmon {

// Whoever attaches and finalizes CUPTI must know while its profiler interface is in use.
struct ProfilerOwner {
  void (*add_user)();
  void (*remove_user)();
};
void set_profiler_owner(ProfilerOwner owner);

// Holds CUPTI's profiler interface for as long as it lives. It initialises CUDA, but makes no
// context, and keeps any trace from finalizing CUPTI.
struct ProfilerUse {
  ProfilerUse();
  ~ProfilerUse();
  ProfilerUse(const ProfilerUse&) = delete;
  ProfilerUse& operator=(const ProfilerUse&) = delete;
};

// Holds one GPU's counters for as long as it lives.
class CounterUse {
 public:
  explicit CounterUse(int device);

  const Chip& chip() const { return chip_; }

 private:
  ProfilerUse profiler_;
  Claim claim_;
  Chip chip_;
};

// The GPU's chip, and the counters that it has. After the first call it does not claim them again.
Chip chip_of(int device);

}  // namespace pynvmlx::perfmon
