#include "sampling/sampler.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "drivers/nvml_guard.h"
#include "sampling/counter_sampler.h"
#include "sampling/device_sampler.h"

namespace pynvmlx::sampling {
namespace {

using Devices = std::vector<std::shared_ptr<RowSource>>;

bool wait_for_all(const Devices& devices, Flag RowSource::* flag, int64_t timeout_ns) {
  const int64_t deadline = monotonic_ns() + timeout_ns;
  return std::all_of(devices.begin(), devices.end(),
                     [&](const auto& device) { return (*device.*flag).wait_until(deadline); });
}

}  // namespace

Sampler::Sampler(const SamplerOptions& options)
    : owner_(getpid()),
      has_counters_(
          !options.without_counters &&
          std::any_of(options.metrics.begin(), options.metrics.end(), perfmon::is_counter)) {
  nvml::ensure_ready();
  install_nvml_guard();
  std::vector<const Metric*> metrics;
  for (const std::string& name : options.metrics) {
    metrics.push_back(perfmon::is_counter(name) ? &lacking_metric() : &find_metric(name));
  }
  const Schedule schedule{kSecond / options.hz, options.ticks};
  for (size_t i = 0; i < options.uuids.size(); ++i) {
    nvmlDevice_t handle;
    nvml::check(nvml::api.DeviceGetHandleByUUID(options.uuids[i].c_str(), &handle),
                "nvmlDeviceGetHandleByUUID");
    const size_t bytes = options.max_bytes / options.uuids.size();
    const int index = options.indices.at(i);
    names_.push_back("GPU " + std::to_string(index) + " (" + options.uuids[i] + ")");
    try {
      if (has_counters_) {
        devices_.push_back(std::make_shared<CounterSampler>(index, handle, options.metrics,
                                                            schedule, bytes, options.keep_ns));
      } else {
        devices_.push_back(std::make_shared<DeviceSampler>(index, handle, metrics, schedule, bytes,
                                                           options.keep_ns));
      }
    } catch (const Error& error) {
      if (error.kind != ErrorKind::kProfilerBusy || options.uuids.size() == 1) throw;
      throw Error(error.kind, "GPU " + std::to_string(index) + ": " + error.what());
    }
  }
  try {
    for (const auto& device : devices_) device->start();
  } catch (...) {
    for (const auto& device : devices_) device->request_stop();
    throw;
  }
}

Sampler::~Sampler() {
  stop();
  if (is_inherited() && has_counters_) new auto(devices_);  // Only the parent may stop them.
}

bool Sampler::is_inherited() const { return getpid() != owner_; }

bool Sampler::wait_for_first_rows(int64_t timeout_ns) const {
  const bool is_done = wait_for_all(devices_, &RowSource::has_row, timeout_ns);
  for (const auto& device : devices_) {
    if (device->fault() && device->ticks == 0) std::rethrow_exception(device->fault());
  }
  return is_done;
}

bool Sampler::wait_for_end(int64_t timeout_ns) const {
  return wait_for_all(devices_, &RowSource::has_ended, timeout_ns);
}

void Sampler::request_stop() {
  int64_t running = kNever;
  if (!stopped_ns_.compare_exchange_strong(running, now_ns()) || is_inherited()) return;
  for (const auto& device : devices_) device->request_stop();
}

void Sampler::stop() {
  request_stop();
  if (has_stopped_.exchange(true)) return;
  // A thread that is stuck in the driver is left behind.
  if (!is_inherited()) wait_for_end(has_counters_ ? 2 * kSecond : kSecond / 2);
  clock_.reset();
}

Block Sampler::read() {
  std::vector<SampleRing::Span> spans;
  spans.reserve(devices_.size());
  try {
    for (const auto& device : devices_) spans.push_back(device->rows.take_unread());
    return merge_by_time(spans);
  } catch (const std::bad_alloc&) {
    for (size_t i = 0; i < spans.size(); ++i) devices_[i]->rows.put_back(spans[i]);
    throw;
  }
}

Block Sampler::window(int64_t duration_ns) const {
  const int64_t end = stopped_ns_ == kNever ? now_ns() : stopped_ns_.load();
  std::vector<SampleRing::Span> spans;
  for (const auto& device : devices_) {
    // Where rows come in batches, it counts back from the newest, unless that is overdue.
    const SampleRing::Span newest = device->rows.latest();
    const int64_t last = newest.count ? newest.row(0)[0].integer : end;
    const int64_t until = std::max(last, end - device->delay_ns());
    SampleRing::Span span = device->rows.since(until - duration_ns);
    while (span.count && span.row(span.count - 1)[0].integer > until) --span.count;
    spans.push_back(span);
  }
  return merge_by_time(spans);
}

Block Sampler::latest() const {
  Block table(0);
  for (const auto& device : devices_) {
    const SampleRing::Span span = device->rows.latest();
    const size_t offset = table.size(), bytes = span.count * span.width * sizeof(Cell);
    if (!table.resize(offset + bytes)) throw std::bad_alloc();
    if (bytes) std::memcpy(table.data() + offset, span.row(0), bytes);
  }
  return table;
}

std::vector<std::vector<Statistics>> Sampler::statistics() const {
  std::vector<std::vector<Statistics>> all;
  for (const auto& device : devices_) all.push_back(device->statistics());
  return all;
}

std::vector<std::string> Sampler::notes() const {
  std::vector<std::string> notes;
  for (size_t i = 0; i < devices_.size(); ++i) {
    for (const std::string& problem : devices_[i]->problems()) {
      notes.push_back(names_[i] + " " + problem);
    }
  }
  return notes;
}

SamplerStats Sampler::stats() const {
  SamplerStats stats;
  for (const auto& device : devices_) {
    stats.ticks += device->ticks;
    stats.missed += device->missed();
    stats.expired += device->rows.expired();
    stats.overwritten += device->rows.overwritten();
    stats.errors += device->errors;
  }
  return stats;
}

}  // namespace pynvmlx::sampling
