#include "sampling/manual_counters.h"

#include <unistd.h>

#include <algorithm>
#include <stdexcept>

#include "base/error.h"

namespace pynvmlx::sampling {
namespace {

constexpr size_t kSamplesHeld = 1 << 14;

}  // namespace

ManualCounters::ManualCounters(int device, const std::vector<std::string>& metrics,
                               uint64_t interval, bool counts_cycles)
    : owner_(getpid()), use_(std::in_place, device) {
  perfmon::StreamOptions options{device, perfmon::spell_for(use_->chip(), metrics)};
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

bool ManualCounters::is_inherited() const { return getpid() != owner_; }

perfmon::CounterStream& ManualCounters::stream() {
  if (!stream_) throw Error(ErrorKind::kOther, "This PM sampling has been disabled.");
  return *stream_;
}

void ManualCounters::start() {
  std::lock_guard lock(mutex_);
  stream().start();
}

void ManualCounters::stop() {
  std::lock_guard lock(mutex_);
  stream().stop();
}

Block ManualCounters::decode(bool& has_overflowed) {
  std::lock_guard lock(mutex_);
  perfmon::CounterStream& open = stream();
  std::vector<Cell> samples;
  has_overflowed = has_overflowed_ = has_overflowed_ || !open.decode(samples);
  Block rows(samples.size() * sizeof(Cell));
  std::copy(samples.begin(), samples.end(), reinterpret_cast<Cell*>(rows.data()));
  return rows;
}

void ManualCounters::disable() {
  std::lock_guard lock(mutex_);
  stream_.reset();
  use_.reset();
}

std::string chip_name_of(int device) {
  const ProfilerUse profiler;
  perfmon::lease_name_of(device);  // It throws for a GPU that is not there.
  return perfmon::chip_name(device);
}

std::vector<std::string> base_metrics_of(const std::string& chip) {
  perfmon::require_counters();
  return perfmon::CounterConfig({chip, {}}, {}).base_metrics();
}

std::vector<std::string> spellings_on(const std::string& chip,
                                      const std::vector<std::string>& metrics) {
  perfmon::require_counters();
  return perfmon::spell_for({chip, {}}, metrics);
}

}  // namespace pynvmlx::sampling
