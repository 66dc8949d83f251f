#include "sampling/low_level_counters.h"

#include <unistd.h>

#include <algorithm>
#include <stdexcept>

#include "base/error.h"

namespace pynvmlx::sampling {
namespace {

constexpr size_t kSamplesHeld = 1 << 14;

}  // namespace

LowLevelCounters::LowLevelCounters(int device, const std::vector<std::string>& metrics,
                                   uint64_t interval, bool counts_cycles)
    : owner_(getpid()), use_(std::in_place, device) {
  perfmon::StreamOptions options{device, perfmon::resolve_for(use_->chip(), metrics)};
  for (size_t i = 0; i < metrics.size(); ++i) {
    if (!options.metrics[i].empty()) continue;
    throw std::invalid_argument("GPU " + std::to_string(device) + " does not have " + metrics[i]);
  }
  options.interval = interval;
  options.counts_cycles = counts_cycles;
  options.batch_ns = std::min<int64_t>(100 * kMillisecond, 512 * interval);
  options.backlog_ns = kSamplesHeld * interval;
  stream_.emplace(use_->chip(), options);
}

bool LowLevelCounters::is_inherited() const { return getpid() != owner_; }

perfmon::CounterStream& LowLevelCounters::stream() {
  if (!stream_) throw Error(ErrorKind::kOther, "This PM sampling has been disabled.");
  return *stream_;
}

void LowLevelCounters::start() {
  std::lock_guard lock(mutex_);
  stream().start();
}

void LowLevelCounters::stop() {
  std::lock_guard lock(mutex_);
  stream().stop();
}

Block LowLevelCounters::decode(bool& has_overflowed) {
  std::lock_guard lock(mutex_);
  perfmon::CounterStream& open = stream();
  std::vector<Cell> samples;
  has_overflowed = has_overflowed_ = has_overflowed_ || !open.decode(samples);
  Block rows(samples.size() * sizeof(Cell));
  std::copy(samples.begin(), samples.end(), reinterpret_cast<Cell*>(rows.data()));
  return rows;
}

void LowLevelCounters::disable() {
  std::lock_guard lock(mutex_);
  stream_.reset();
  use_.reset();
}

std::string chip_name_of(int device) {
  const perfmon::ProfilerUse profiler;
  perfmon::lock_name_of(device);  // It throws for a GPU that is not there.
  return perfmon::chip_name(device);
}

std::vector<std::string> base_metrics_of(const std::string& chip) {
  perfmon::require_counters();
  return perfmon::CounterConfig({chip, {}}, {}).base_metrics();
}

std::vector<std::string> resolve_on(const std::string& chip,
                                    const std::vector<std::string>& metrics) {
  perfmon::require_counters();
  return perfmon::resolve_for({chip, {}}, metrics);
}

}  // namespace pynvmlx::sampling
