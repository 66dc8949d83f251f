#include "sampling/sampler.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "sampling/device_sampler.h"
#include "sampling/nvml_gate.h"

namespace pynvmlx::sampling {
namespace {

using Devices = std::vector<std::shared_ptr<DeviceSampler>>;

bool wait_for_all(const Devices& devices, Flag DeviceSampler::* flag, int64_t timeout_ns) {
  const int64_t deadline = monotonic_ns() + timeout_ns;
  return std::all_of(devices.begin(), devices.end(),
                     [&](const auto& device) { return (*device.*flag).wait_until(deadline); });
}

}  // namespace

Sampler::Sampler(const SamplerOptions& options) : owner_(getpid()) {
  nvml::ensure_ready();
  install_nvml_gate();
  std::vector<const Metric*> metrics;
  for (const std::string& name : options.metrics) metrics.push_back(&find_metric(name));
  for (size_t i = 0; i < options.uuids.size(); ++i) {
    nvmlDevice_t handle;
    nvml::check(nvml::api.DeviceGetHandleByUUID(options.uuids[i].c_str(), &handle),
                "nvmlDeviceGetHandleByUUID");
    devices_.push_back(std::make_shared<DeviceSampler>(
        options.indices.at(i), handle, metrics, Schedule{kSecond / options.hz, options.ticks},
        options.max_bytes / options.uuids.size(), options.keep_ns));
  }
  try {
    for (const auto& device : devices_) device->start();
  } catch (...) {
    for (const auto& device : devices_) device->request_stop();
    throw;
  }
}

Sampler::~Sampler() { stop(); }

bool Sampler::is_inherited() const { return getpid() != owner_; }

bool Sampler::wait_for_first_rows(int64_t timeout_ns) const {
  return wait_for_all(devices_, &DeviceSampler::has_row, timeout_ns);
}

bool Sampler::wait_for_end(int64_t timeout_ns) const {
  return wait_for_all(devices_, &DeviceSampler::has_ended, timeout_ns);
}

void Sampler::stop() {
  int64_t running = kNever;
  if (!stopped_ns_.compare_exchange_strong(running, now_ns())) return;
  if (!is_inherited()) {
    for (const auto& device : devices_) device->request_stop();
    wait_for_end(kSecond / 2);  // A thread that is stuck in the driver is left behind.
  }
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
  for (const auto& device : devices_) spans.push_back(device->rows.since(end - duration_ns));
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
