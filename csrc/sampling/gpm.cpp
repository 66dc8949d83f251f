#include "sampling/gpm.h"

#include <algorithm>
#include <cmath>
#include <memory>

#include "base/clock.h"

namespace pynvmlx::sampling::gpm {
namespace {

// Samples that are closer together may read 0.
constexpr int64_t kShortestSpanNs = 100 * kMillisecond;

// The first sample starts the counters, which then miss some milliseconds.
constexpr int64_t kShortestFirstSpanNs = kSecond;

constexpr std::array<unsigned, std::tuple_size_v<Values>> kMetricIds = {
    NVML_GPM_METRIC_SM_UTIL, NVML_GPM_METRIC_SM_OCCUPANCY, NVML_GPM_METRIC_ANY_TENSOR_UTIL,
    NVML_GPM_METRIC_DRAM_BW_UTIL};

class History {
 public:
  ~History() {
    for (const Sample& sample : samples_) {
      if (sample.handle) nvml::api.GpmSampleFree(sample.handle);
    }
  }

  nvmlReturn_t read(nvmlDevice_t device, Values& values) {
    std::rotate(samples_.begin(), samples_.end() - 1, samples_.end());
    Sample& newest = samples_[0];
    newest.usable_ns = kNever;
    nvmlReturn_t status = has_begun_ ? NVML_SUCCESS : check_support(device, values);
    if (status == NVML_SUCCESS && !newest.handle) status = nvml::api.GpmSampleAlloc(&newest.handle);
    const int64_t asked_ns = monotonic_ns();
    if (status == NVML_SUCCESS) status = nvml::api.GpmSampleGet(device, newest.handle);
    if (status != NVML_SUCCESS) return status;
    newest.usable_ns = monotonic_ns() + (has_begun_ ? kShortestSpanNs : kShortestFirstSpanNs);
    has_begun_ = true;
    values.fill(NAN);
    for (const Sample& earlier : samples_) {
      if (earlier.usable_ns <= asked_ns) return compare(earlier, newest, values);
    }
    return NVML_SUCCESS;
  }

 private:
  struct Sample {
    nvmlGpmSample_t handle = nullptr;
    int64_t usable_ns = kNever;  // From when a new sample can be compared with it.
  };

  static nvmlReturn_t compare(const Sample& earlier, const Sample& later, Values& values) {
    const auto request = std::make_unique<nvmlGpmMetricsGet_t>();
    request->version = NVML_GPM_METRICS_GET_VERSION;
    request->numMetrics = kMetricIds.size();
    request->sample1 = earlier.handle;
    request->sample2 = later.handle;
    for (size_t i = 0; i < kMetricIds.size(); ++i) request->metrics[i].metricId = kMetricIds[i];
    const nvmlReturn_t status = nvml::api.GpmMetricsGet(request.get());
    for (size_t i = 0; i < kMetricIds.size(); ++i) {
      if (request->metrics[i].nvmlReturn == NVML_SUCCESS) values[i] = request->metrics[i].value;
    }
    return status;
  }

  std::array<Sample, 4> samples_;  // The newest first.
  bool has_begun_ = false;
};

}  // namespace

nvmlReturn_t check_support(nvmlDevice_t device, Values&) {
  nvmlGpmSupport_t support{NVML_GPM_SUPPORT_VERSION, 0};
  const nvmlReturn_t status = nvml::api.GpmQueryDeviceSupport(device, &support);
  return status == NVML_SUCCESS && !support.isSupportedDevice ? NVML_ERROR_NOT_SUPPORTED : status;
}

Reader make_reader() {
  return [history = std::make_shared<History>()](nvmlDevice_t device, Values& values) {
    return history->read(device, values);
  };
}

}  // namespace pynvmlx::sampling::gpm
