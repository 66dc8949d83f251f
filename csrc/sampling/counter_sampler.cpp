#include "sampling/counter_sampler.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace pynvmlx::sampling {
namespace {

// Slower rows are summed from samples of this length, so that the first one comes soon.
constexpr double kLongestSampleNs = 100 * kMillisecond;

// Decoding cannot keep up with shorter ones. Those are left in the GPU's buffer for a burst, which
// holds the whole of a one-second sample(), and the counters pause while it is decoded.
constexpr double kShortestStreamedNs = 100 * kMicrosecond;
constexpr int64_t kBurstNs = 1050 * kMillisecond;

// With no time trigger a sample is so many cycles of a clock that varies, and is mostly faster than
// this. Rows are then summed from two or three samples.
constexpr double kSlowClockGhz = 0.5, kSlowestClockGhz = 0.1;

constexpr int64_t kLatencyNs = 2 * kMillisecond;  // Until a sample can be decoded.
constexpr int64_t kRetryNs = kSecond, kStaleNs = kSecond;
constexpr size_t kNvmlBytes = 4 << 20, kMostNvmlRows = 1 << 15;

}  // namespace

CounterSampler::CounterSampler(int index, nvmlDevice_t device,
                               const std::vector<std::string>& metrics, Schedule schedule,
                               size_t max_bytes, int64_t keep_ns)
    : RowSource(metrics.size(), max_bytes, keep_ns),
      schedule_(schedule),
      use_(std::in_place, index),
      row_(kLeadingCells + metrics.size()) {
  options_.device = row_[1].integer = index;
  choose_columns(device, metrics);
  choose_pace();
  stream_.emplace(use_->chip(), options_);
  sums_.resize(options_.metrics.size());
  perfmon::guard_exit();
}

void CounterSampler::choose_columns(nvmlDevice_t device, const std::vector<std::string>& metrics) {
  std::vector<std::string> counters;
  std::copy_if(metrics.begin(), metrics.end(), std::back_inserter(counters), perfmon::is_counter);
  const std::vector<std::string> resolved = perfmon::resolve_for(use_->chip(), counters);
  std::vector<const Metric*> from_nvml;
  auto variant = resolved.begin();
  for (const std::string& metric : metrics) {
    if (!perfmon::is_counter(metric)) {
      columns_.push_back({Column::kNvml, from_nvml.size()});
      from_nvml.push_back(&find_metric(metric));
    } else if (const std::string& name = *variant++; name.empty()) {
      columns_.push_back({Column::kLacking, 0});
    } else {
      const auto source = perfmon::is_amount(name) ? Column::kAmount : Column::kShare;
      columns_.push_back({source, options_.metrics.size()});
      options_.metrics.push_back(name);
    }
  }
  // Something must be counted, for the GPU to time the rows.
  if (options_.metrics.empty()) options_.metrics = {perfmon::all_counters()[0].variants[0]};
  if (from_nvml.empty()) return;
  const double period_ns = std::clamp<double>(schedule_.period_ns, kMillisecond, kLongestSampleNs);
  nvml_ = std::make_shared<DeviceSampler>(options_.device, device, from_nvml,
                                          Schedule{period_ns, kNever}, kNvmlBytes, kNever);
}

void CounterSampler::choose_pace() {
  const double length_ns = schedule_.period_ns / std::ceil(schedule_.period_ns / kLongestSampleNs);
  options_.counts_cycles = !use_->chip().has_time_trigger();
  options_.interval = std::llround(length_ns * (options_.counts_cycles ? kSlowClockGhz : 1));
  sample_ns_ = options_.interval / (options_.counts_cycles ? kSlowestClockGhz : 1);
  is_in_bursts_ = length_ns < kShortestStreamedNs * (options_.counts_cycles ? 3 : 1);
  // Each batch costs milliseconds whatever its size, and each waiting sample 20 kB.
  options_.batch_ns = (is_in_bursts_ ? 10 : length_ns < kMillisecond / 2 ? 50 : 100) * kMillisecond;
  options_.backlog_ns = std::max<int64_t>(kBurstNs + kSecond / 4, 4096 * length_ns);
}

void CounterSampler::start() {
  try {
    if (nvml_) nvml_->start();
    if (nvml_) nvml_->has_row.wait_for(kStaleNs);
    reopen();
    spawn("pynvmlx-counters", [self = shared_from_this()] {
      self->run();
      self->close();
    });
  } catch (...) {
    close();
    throw;
  }
}

void CounterSampler::request_stop() {
  int64_t running = kNever;
  stopped_ns_.compare_exchange_strong(running, monotonic_ns());
  stop_.set();
}

int64_t CounterSampler::delay_ns() const {
  return is_in_bursts_ ? 60 * kSecond : 3 * options_.batch_ns + std::llround(schedule_.period_ns);
}

int64_t CounterSampler::missed() const {
  if (ticks == 0) return 0;
  const int64_t expected = monotonic_ns() - (has_ended.is_set() ? 0 : delay_ns() + kStaleNs);
  const int64_t overdue_ns = to_recording_time(std::min(expected, stopped_ns_.load())) - newest_ns_;
  const auto overdue = static_cast<int64_t>(std::max<int64_t>(overdue_ns, 0) / schedule_.period_ns);
  return std::min(skipped_ + overdue, schedule_.ticks - ticks);
}

std::vector<std::string> CounterSampler::problems() const {
  std::vector<std::string> problems = nvml_ ? nvml_->problems() : std::vector<std::string>();
  try {
    if (fault()) std::rethrow_exception(fault());
  } catch (const std::exception& error) {
    problems.push_back(std::string("has no rows until its counters work again. ") + error.what());
  }
  return problems;
}

// When the sample that holds the last wanted moment will have ended.
int64_t CounterSampler::end_ns() const {
  const double planned =
      origin_ns_ ? origin_ns_ + (schedule_.ticks - 1) * schedule_.period_ns * 1.0001 : kNever;
  const double end = std::min<double>(planned, stopped_ns_) + sample_ns_ + kLatencyNs;
  return end < kNever / 2 ? static_cast<int64_t>(end) : kNever;
}

int64_t CounterSampler::next_batch_ns() const {
  if (!stream_) return fetched_ns_ + kRetryNs;
  if (ticks == 0) {
    return fetched_ns_ + std::min<int64_t>(2 * schedule_.period_ns + kLatencyNs, options_.batch_ns);
  }
  return is_in_bursts_ ? started_ns_ + kBurstNs : fetched_ns_ + options_.batch_ns;
}

void CounterSampler::run() {
  for (bool is_last = false; !is_last && ticks + skipped_ < schedule_.ticks;) {
    if (stop_.wait_until(std::min(next_batch_ns(), end_ns()))) {
      sleep_for(std::max<int64_t>(std::min(next_batch_ns(), end_ns()) - monotonic_ns(), 0));
    }
    perfmon::Entry entry;
    is_last = monotonic_ns() >= end_ns();
    const bool pauses = is_last || (is_in_bursts_ && ticks > 0);
    try {
      if (stream_) fetch(pauses);
      is_last = is_last || ((pauses || !stream_) && monotonic_ns() >= end_ns());
      if (!is_last && (pauses || !stream_)) reopen();
    } catch (const std::exception&) {
      ++errors;
      if (!has_fault_) fault_ = std::current_exception();
      has_fault_ = true;
      if (ticks == 0) return;
      stream_.reset();
      fetched_ns_ = monotonic_ns();
    }
    take_nvml_rows();
  }
  // At a slow rate, the unfinished row holds the end of the measured period.
  const bool has_room = ticks + skipped_ < schedule_.ticks;
  if (schedule_.period_ns > kLongestSampleNs && summed_ns_ > 0 && has_room) emit(last_end_ns_);
}

void CounterSampler::reopen() {
  if (!stream_) stream_.emplace(use_->chip(), options_);
  stream_->start();
  clock_ = CounterClock();
  started_ns_ = fetched_ns_ = monotonic_ns();
  is_after_gap_ = true;
}

void CounterSampler::close() {
  if (nvml_) nvml_->request_stop();
  {
    perfmon::Entry entry;
    stream_.reset();
    use_.reset();
  }
  samples_ = decltype(samples_)();
  nvml_rows_.clear();
  request_stop();
  has_row.set();
  has_ended.set();
}

void CounterSampler::fetch(bool pauses) {
  fetched_ns_ = monotonic_ns();
  if (pauses) stream_->stop();
  const int64_t paused_ns = pauses ? now_ns() : kNever;
  samples_.clear();
  const bool is_whole = stream_->decode(samples_);
  const size_t width = perfmon::CounterStream::kLeadingCells + sums_.size();
  const int64_t earliest_ns = to_recording_time(fetched_ns_) - sample_ns_ - kLatencyNs;
  clock_.convert(samples_, width, is_whole ? earliest_ns : 0, std::min(now_ns(), paused_ns));
  take_nvml_rows();
  for (size_t at = 0; at < samples_.size(); at += width) add(&samples_[at]);
  if (!is_whole) stream_.reset();
}

void CounterSampler::add(const Cell* sample) {
  const int64_t start_ns = sample[0].integer, end_ns = sample[1].integer;
  if (std::exchange(is_after_gap_, false) && ticks > 0) {
    const double gap = std::max<int64_t>(start_ns - last_end_ns_, 0) / schedule_.period_ns;
    skipped_ += std::llround(std::exchange(ticks_passed_, 0) + gap);
    summed_ns_ = 0;
  }
  if (summed_ns_ == 0) std::fill(sums_.begin(), sums_.end(), 0);
  for (const Column& column : columns_) {
    if (column.source != Column::kShare && column.source != Column::kAmount) continue;
    const double value = sample[perfmon::CounterStream::kLeadingCells + column.slot].real;
    sums_[column.slot] += column.source == Column::kShare ? value * (end_ns - start_ns) : value;
  }
  summed_ns_ += end_ns - start_ns;
  last_end_ns_ = end_ns;

  // The nominal interval is used, so that drift between the clocks never skips a tick.
  const double step =
      (options_.counts_cycles ? end_ns - start_ns : options_.interval) / schedule_.period_ns;
  const bool is_exact = !options_.counts_cycles && step > 0.75;
  ticks_passed_ = is_exact || ticks == 0 ? 1 : ticks_passed_ + step;
  if (ticks_passed_ < 1 - std::min(step, 1.0) / 2) return;
  const int64_t passed = std::max<int64_t>(std::llround(ticks_passed_), 1);
  ticks_passed_ -= passed;
  skipped_ += passed - 1;
  if (ticks + skipped_ < schedule_.ticks) emit(end_ns);
  summed_ns_ = 0;
}

void CounterSampler::emit(int64_t time_ns) {
  row_[0].integer = std::max(time_ns, newest_ns_ + 1);
  const Cell* nvml_row = nvml_row_at(time_ns);
  Cell* cell = &row_[kLeadingCells];
  for (const auto [source, slot] : columns_) {
    double& value = cell++->real = NAN;
    if (source == Column::kNvml && nvml_row) value = nvml_row[kLeadingCells + slot].real;
    if (source == Column::kShare) value = sums_[slot] / summed_ns_;
    if (source == Column::kAmount) value = sums_[slot];
  }
  newest_ns_ = row_[0].integer;
  if (!origin_ns_) origin_ns_ = time_ns - to_recording_time(0);
  ++(rows.append(row_.data()) ? ticks : skipped_);
  if (!has_row.is_set()) has_row.set();
}

void CounterSampler::take_nvml_rows() {
  if (!nvml_) return;
  const SampleRing::Span span = nvml_->rows.take_unread();
  for (size_t i = 0; i < span.count; ++i) {
    nvml_rows_.emplace_back(span.row(i), span.row(i) + span.width);
  }
  while (nvml_rows_.size() > kMostNvmlRows) nvml_rows_.pop_front();  // No samples are coming.
  const int64_t all_errors = nvml_->errors;
  errors += all_errors - std::exchange(nvml_errors_, all_errors);
}

const Cell* CounterSampler::nvml_row_at(int64_t time_ns) {
  while (nvml_rows_.size() > 1 && nvml_rows_[1][0].integer <= time_ns) nvml_rows_.pop_front();
  if (nvml_rows_.empty() || std::llabs(time_ns - nvml_rows_[0][0].integer) > kStaleNs) {
    return nullptr;
  }
  return nvml_rows_[0].data();
}

}  // namespace pynvmlx::sampling
