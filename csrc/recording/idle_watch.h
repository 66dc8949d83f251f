#pragma once

#include <optional>
#include <vector>

#include "drivers/gpus.h"
#include "recording/interval.h"
#include "sampling/sampler.h"

namespace pynvmlx::recording {

// Work from before an interval has no records. While the interval has no work of its own, NVML's
// utilization shows when that earlier work has ended. The recording's own samples cannot serve,
// since another process may be the one that takes them.
class IdleWatch {
 public:
  // Call it regularly, with the interval that is open, if there is one.
  void look(Interval* interval, const std::vector<Gpu>& gpus);

  void stop() { sampler_.reset(); }

 private:
  std::optional<sampling::Sampler> sampler_;
  int64_t watched_start_ns_ = -1;
};

}  // namespace pynvmlx::recording
