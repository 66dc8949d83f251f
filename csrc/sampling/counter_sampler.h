#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "perfmon/counter_stream.h"
#include "perfmon/counter_use.h"
#include "sampling/counter_clock.h"
#include "sampling/device_sampler.h"

namespace pynvmlx::sampling {

// Samples one GPU's hardware counters, which the GPU times itself. They are fetched in batches, and
// each row is joined with NVML's latest reading before it.
class CounterSampler final : public RowSource, public std::enable_shared_from_this<CounterSampler> {
 public:
  CounterSampler(int index, nvmlDevice_t device, const std::vector<std::string>& metrics,
                 Schedule schedule, size_t max_bytes, int64_t keep_ns);

  void start() override;
  void request_stop() override;
  int64_t missed() const override;
  int64_t delay_ns() const override;
  std::exception_ptr fault() const override { return has_fault_ ? fault_ : nullptr; }
  std::vector<std::string> problems() const override;

 private:
  struct Column {
    enum Source { kLacking, kNvml, kShare, kAmount } source;
    size_t slot;
  };

  void choose_columns(nvmlDevice_t device, const std::vector<std::string>& metrics);
  void choose_pace();

  void run();
  int64_t next_batch_ns() const;
  int64_t end_ns() const;
  void fetch(bool pauses);
  void reopen();
  void close();

  void add(const Cell* sample);
  void emit(int64_t time_ns);
  void take_nvml_rows();
  const Cell* nvml_row_at(int64_t time_ns);

  const Schedule schedule_;
  std::vector<Column> columns_;
  perfmon::StreamOptions options_;
  bool is_in_bursts_ = false;
  int64_t sample_ns_ = 0;  // The longest that one of the GPU's samples should take.
  std::shared_ptr<DeviceSampler> nvml_;
  Flag stop_;
  std::exception_ptr fault_;  // It is set once, before `has_fault_`.
  std::atomic<bool> has_fault_{false};
  std::atomic<int64_t> stopped_ns_{kNever}, skipped_{0}, newest_ns_{0};

  // Only the sampling thread uses these, once it runs.
  std::optional<perfmon::CounterUse> use_;
  std::optional<perfmon::CounterStream> stream_;
  CounterClock clock_;
  int64_t started_ns_ = 0, fetched_ns_ = 0, origin_ns_ = 0;
  bool is_after_gap_ = true;
  std::vector<Cell> samples_, row_;
  std::deque<std::vector<Cell>> nvml_rows_;
  int64_t nvml_errors_ = 0;

  // The row that is being put together, where it takes several samples.
  std::vector<double> sums_;
  int64_t summed_ns_ = 0, last_end_ns_ = 0;
  double ticks_passed_ = 0;  // Since the last row.
};

}  // namespace pynvmlx::sampling
