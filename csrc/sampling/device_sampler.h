#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "base/threads.h"
#include "sampling/reading.h"
#include "storage/sample_ring.h"

namespace pynvmlx::sampling {

struct Schedule {
  double period_ns;
  int64_t ticks;  // How many, kept or missed, before it ends by itself.
};

// Samples one GPU on threads of its own, which share ownership of it.
class DeviceSampler : public std::enable_shared_from_this<DeviceSampler> {
 public:
  DeviceSampler(int index, nvmlDevice_t device, const std::vector<const Metric*>& metrics,
                Schedule schedule, size_t max_bytes, int64_t keep_ns);

  void start();
  void request_stop();

  // It is worked out from the time, so it also holds while the tick's thread is stuck.
  int64_t missed() const;

  SampleRing rows;
  Flag has_row, has_ended;
  std::atomic<int64_t> ticks{0}, errors{0};

 private:
  struct Column {
    size_t reading;
    int slot;
  };

  void run_ticks();
  void sort_out_slow_queries();
  void tick();
  void set_aside(Reading& reading, int64_t cost_ns);
  void run_aside(Reading& reading, int64_t cost_ns);
  int64_t timed_refresh(Reading& reading);

  int64_t due_ns(int64_t tick) const;
  int64_t tick_at(int64_t time_ns) const;
  int64_t stride_of(const Query& query) const;

  const Schedule schedule_;
  const int64_t budget_ns_;  // What the queries of one tick may take together.
  std::deque<Reading> readings_;
  std::vector<Column> columns_;
  Flag stop_;
  std::atomic<int64_t> stopped_ns_{kNever}, skipped_{0};
  int64_t origin_ns_ = 0;  // Set before any thread but the tick's exists.

  // The tick's own.
  std::vector<Cell> row_;
  std::vector<int64_t> costs_ns_;
  std::vector<Values> values_;
};

}  // namespace pynvmlx::sampling
