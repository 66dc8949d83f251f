#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "sampling/reading.h"
#include "sampling/row_source.h"

namespace pynvmlx::sampling {

// Samples one GPU by polling NVML at every tick.
class DeviceSampler final : public RowSource, public std::enable_shared_from_this<DeviceSampler> {
 public:
  DeviceSampler(int index, nvmlDevice_t device, const std::vector<const Metric*>& metrics,
                Schedule schedule, size_t max_bytes, int64_t keep_ns);

  void start() override;
  void request_stop() override;
  int64_t missed() const override;
  std::vector<std::string> problems() const override;
  std::vector<Statistics> statistics() const override;

 private:
  struct Column {
    size_t reading;
    const Metric& metric;
  };

  void run_ticks();
  void find_slow_queries();
  void tick();
  void add_closing_row();
  void move_to_own_thread(Reading& reading, int64_t cost_ns);
  void run_on_own_thread(Reading& reading, int64_t cost_ns);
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

  mutable std::mutex statistics_mutex_;
  std::vector<Statistics> statistics_;

  // Only the tick's thread uses these.
  std::vector<Cell> row_;
  std::vector<int64_t> costs_ns_;
  std::vector<Values> values_;
};

}  // namespace pynvmlx::sampling
