#pragma once

#include <sys/types.h>

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "sampling/statistics.h"
#include "storage/block.h"

namespace pynvmlx::sampling {

class RowSource;

struct SamplerOptions {
  std::vector<int> indices;        // What the `device` column says,
  std::vector<std::string> uuids;  // of each of these GPUs.
  std::vector<std::string> metrics;
  double hz = 10;
  int64_t ticks = kNever;
  int64_t keep_ns = kNever;
  size_t max_bytes = size_t{1} << 30;
  bool without_counters = false;  // Their columns are then NaN.
};

struct SamplerStats {
  int64_t ticks = 0, missed = 0, expired = 0, overwritten = 0, errors = 0;
};

// Samples several GPUs from construction until stop(). Any thread may call any method.
class Sampler {
 public:
  explicit Sampler(const SamplerOptions& options);
  ~Sampler();

  // Each is true once it holds for every GPU, and false after the timeout. The first throws what
  // kept a GPU from having a row.
  bool wait_for_first_rows(int64_t timeout_ns) const;
  bool wait_for_end(int64_t timeout_ns) const;

  // Counters take a while to hand over their last rows, and stop() waits only briefly for those.
  void request_stop();
  void stop();

  Block read();
  Block window(int64_t duration_ns) const;
  Block latest() const;
  SamplerStats stats() const;
  std::vector<std::vector<Statistics>> statistics() const;  // By GPU and by metric.
  std::vector<std::string> notes() const;                   // On why values or rows are missing.
  bool has_counters() const { return has_counters_; }

  // In a forked child the threads are gone, and only stop() and the destructor may be called.
  bool is_inherited() const;

 private:
  const pid_t owner_;
  std::vector<std::shared_ptr<RowSource>> devices_;
  std::vector<std::string> names_;  // Of those GPUs, for messages.
  bool has_counters_;
  std::atomic<int64_t> stopped_ns_{kNever};
  std::atomic<bool> has_stopped_{false};
  std::optional<ClockHold> clock_{std::in_place};
};

}  // namespace pynvmlx::sampling
