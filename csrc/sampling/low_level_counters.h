#pragma once

// The implementation of pynvmlx.cupti's counter functions.

#include <sys/types.h>

#include <mutex>
#include <optional>

#include "perfmon/counter_stream.h"
#include "perfmon/counter_use.h"

namespace pynvmlx::sampling {

// One GPU's samples as CUPTI gives them, whenever the caller asks. Any thread may call any method.
class LowLevelCounters {
 public:
  LowLevelCounters(int device, const std::vector<std::string>& metrics, uint64_t interval,
                   bool counts_cycles);

  void start();
  void stop();

  // Rows of a start, an end and each metric. `has_overflowed` says that no more will come.
  Block decode(bool& has_overflowed);

  void disable();

  // In a forked child it must be neither used nor destroyed.
  bool is_inherited() const;

 private:
  perfmon::CounterStream& stream();

  const pid_t owner_;
  std::mutex mutex_;
  std::optional<perfmon::CounterUse> use_;
  std::optional<perfmon::CounterStream> stream_;
  bool has_overflowed_ = false;
};

std::string chip_name_of(int device);

// These two need no GPU.
std::vector<std::string> base_metrics_of(const std::string& chip);
std::vector<std::string> resolve_on(const std::string& chip,
                                    const std::vector<std::string>& metrics);

}  // namespace pynvmlx::sampling
