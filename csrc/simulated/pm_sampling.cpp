// CUPTI's profiler interface and PM sampling, over the kernels that the simulated driver has run.
//
// A metric reads "counter.<its name up to the first dot>", or else 100, times the share of the
// sample in which a kernel ran. "chip" is the chip's name. "counters.lacking" lists what this GPU
// lacks, and "counters.second_pass" what fits only by itself. A name that starts with "no" is
// unknown. "counters.drift_ppm" and "counters.step_ns" put the samples' clock wrong.

#pragma GCC visibility push(default)
#include <cupti.h>
#include <cupti_pmsampling.h>
#include <cupti_profiler_host.h>
#include <cupti_profiler_target.h>
#include <cupti_target.h>
#pragma GCC visibility pop
#include <time.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <utility>

#include "simulated/perfmon.h"
#include "simulated/script.h"

using namespace pynvmlx::simulated;

struct CUpti_Profiler_Host_Object {
  bool knows_gpu;
  uint8_t passes = 0;
};

struct CUpti_PmSampling_Object {
  uint32_t device;
  int64_t length_ns = 0, most_waiting = 0;
  int64_t origin_ns = 0, shift_ns = 0;
  int64_t decoded_ns = 0, stopped_ns = 0;
  bool is_running = false, is_first = true, is_broken = false;
};

namespace {

constexpr double kSystemClockGhz = 1.41;
constexpr size_t kRecordBytes = 12'000;  // The most that the named counters take on an H200.

struct Sample {
  uint64_t start, end;
  double busy;
};

// The first element of an image has its number of samples as its start.
Sample* samples_in(const uint8_t* image) {
  return reinterpret_cast<Sample*>(const_cast<uint8_t*>(image));
}

std::atomic<bool> is_asleep{false}, is_started{false};
std::atomic<int> samplers{0};

std::string base_of(const std::string& metric) { return metric.substr(0, metric.find('.')); }

bool is_listed(const char* key, const std::string& metric) {
  const std::vector<std::string> listed = list(key);
  return std::count(listed.begin(), listed.end(), base_of(metric));
}

double busy_share(const std::vector<Work>& kernels, int64_t from_ns, int64_t to_ns) {
  int64_t busy_ns = 0;
  for (const Work& kernel : kernels) {
    busy_ns +=
        std::max<int64_t>(std::min(to_ns, kernel.end_ns) - std::max(from_ns, kernel.start_ns), 0);
  }
  return std::min(double(busy_ns) / (to_ns - from_ns), 1.0);
}

}  // namespace

namespace pynvmlx::simulated {

void note_finalizing() {
  if (samplers > 0) crash("CUPTI was finalized under PM sampling");
  is_asleep = true;
}

void note_subscribing() { is_asleep = false; }
bool samples_counters() { return samplers > 0; }

}  // namespace pynvmlx::simulated

CUptiResult cuptiProfilerInitialize(CUpti_Profiler_Initialize_Params*) {
  if (const int status = enter(__func__)) return CUptiResult(status);
  if (is_asleep) return CUPTI_ERROR_NOT_INITIALIZED;
  is_started = true;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiProfilerDeInitialize(CUpti_Profiler_DeInitialize_Params*) {
  if (!is_started.exchange(false) || samplers > 0) crash("the profiler was ended at a wrong time");
  return CUPTI_SUCCESS;
}

CUptiResult cuptiDeviceGetChipName(CUpti_Device_GetChipName_Params* params) {
  if (!is_started) crash("the chip's name was asked for before cuptiProfilerInitialize");
  params->pChipName = kept(text("chip").value_or("GH100"));
  return CUPTI_SUCCESS;
}

CUptiResult cuptiPmSamplingGetCounterAvailability(
    CUpti_PmSampling_GetCounterAvailability_Params* params) {
  params->counterAvailabilityImageSize = 1;
  return CUptiResult(params->pCounterAvailabilityImage ? enter(__func__) : 0);
}

CUptiResult cuptiProfilerHostInitialize(CUpti_Profiler_Host_Initialize_Params* params) {
  if (std::strlen(params->pChipName) != 5) return CUPTI_ERROR_INVALID_CHIP_NAME;
  params->pHostObject =
      new CUpti_Profiler_Host_Object{params->pCounterAvailabilityImage != nullptr};
  return CUPTI_SUCCESS;
}

CUptiResult cuptiProfilerHostDeinitialize(CUpti_Profiler_Host_Deinitialize_Params* params) {
  delete params->pHostObject;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiProfilerHostGetBaseMetrics(CUpti_Profiler_Host_GetBaseMetrics_Params* params) {
  static const char* names[] = {"dram__bytes_read", "sm__cycles_active"};
  params->ppMetricNames = names;
  params->numMetrics = params->metricType == CUPTI_METRIC_TYPE_COUNTER ? std::size(names) : 0;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiProfilerHostConfigAddMetrics(CUpti_Profiler_Host_ConfigAddMetrics_Params* params) {
  CUpti_Profiler_Host_Object& host = *params->pHostObject;
  ++host.passes;
  for (size_t i = 0; i < params->numMetrics; ++i) {
    const std::string metric = params->ppMetricNames[i];
    if (metric.rfind("no", 0) == 0 || metric.rfind("PCI.", 0) == 0 || metric == base_of(metric)) {
      return CUPTI_ERROR_INVALID_PARAMETER;
    }
    if (host.knows_gpu && is_listed("counters.lacking", metric)) return CUPTI_ERROR_UNKNOWN;
    if (base_of(metric) == "sm__throughput") host.passes = 19;
    if (params->numMetrics > 1 && is_listed("counters.second_pass", metric)) host.passes = 2;
  }
  return CUPTI_SUCCESS;
}

CUptiResult cuptiProfilerHostGetConfigImageSize(
    CUpti_Profiler_Host_GetConfigImageSize_Params* params) {
  params->configImageSize = 1;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiProfilerHostGetConfigImage(CUpti_Profiler_Host_GetConfigImage_Params* params) {
  params->pConfigImage[0] = params->pHostObject->passes;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiProfilerHostGetNumOfPasses(CUpti_Profiler_Host_GetNumOfPasses_Params* params) {
  params->numOfPasses = params->pConfigImage[0];
  return CUPTI_SUCCESS;
}

CUptiResult cuptiProfilerHostEvaluateToGpuValues(
    CUpti_Profiler_Host_EvaluateToGpuValues_Params* params) {
  const double busy = samples_in(params->pCounterDataImage)[1 + params->rangeIndex].busy;
  for (size_t i = 0; i < params->numMetrics; ++i) {
    params->pMetricValues[i] =
        busy ? busy * number("counter." + base_of(params->ppMetricNames[i]), 100) : 0;
  }
  return CUPTI_SUCCESS;
}

CUptiResult cuptiPmSamplingEnable(CUpti_PmSampling_Enable_Params* params) {
  if (!is_started) return CUPTI_ERROR_NOT_INITIALIZED;
  if (samples_pcs()) crash("counters were sampled beside PC sampling");
  params->pPmSamplingObject = new CUpti_PmSampling_Object{uint32_t(params->deviceIndex)};
  ++samplers;
  driver().keep_history(true);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiPmSamplingDisable(CUpti_PmSampling_Disable_Params* params) {
  enter(__func__);
  delete params->pPmSamplingObject;
  --samplers;
  driver().keep_history(false);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiPmSamplingSetConfig(CUpti_PmSampling_SetConfig_Params* params) {
  if (const int status = enter(__func__)) return CUptiResult(status);
  const bool is_timed = params->triggerMode == CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_TIME_INTERVAL;
  if (params->pConfig[0] != 1 || (is_timed && text("chip") == "GA100")) {
    return CUPTI_ERROR_NOT_SUPPORTED;
  }
  params->pPmSamplingObject->length_ns =
      params->samplingInterval / (is_timed ? 1 : kSystemClockGhz);
  params->pPmSamplingObject->most_waiting = params->hardwareBufferSize / kRecordBytes;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiPmSamplingStart(CUpti_PmSampling_Start_Params* params) {
  CUpti_PmSampling_Object& sampler = *params->pPmSamplingObject;
  if (sampler.is_running) return CUPTI_ERROR_INVALID_OPERATION;
  sampler.is_running = sampler.is_first = true;
  sampler.origin_ns = sampler.decoded_ns = clock_ns(CLOCK_MONOTONIC);
  sampler.shift_ns = clock_shift_ns();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiPmSamplingStop(CUpti_PmSampling_Stop_Params* params) {
  CUpti_PmSampling_Object& sampler = *params->pPmSamplingObject;
  if (!sampler.is_running) return CUPTI_ERROR_INVALID_OPERATION;
  sampler.is_running = false;
  sampler.stopped_ns = clock_ns(CLOCK_MONOTONIC);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiPmSamplingGetCounterDataSize(CUpti_PmSampling_GetCounterDataSize_Params* params) {
  params->counterDataSize = (1 + size_t(params->maxSamples)) * sizeof(Sample);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiPmSamplingCounterDataImageInitialize(
    CUpti_PmSampling_CounterDataImage_Initialize_Params* params) {
  std::memset(params->pCounterData, 0, params->counterDataSize);
  return CUPTI_SUCCESS;
}

// Once the GPU's buffer or the image has been full, no more samples come.
CUptiResult cuptiPmSamplingDecodeData(CUpti_PmSampling_DecodeData_Params* params) {
  CUpti_PmSampling_Object& sampler = *params->pPmSamplingObject;
  const int64_t until_ns = sampler.is_running ? clock_ns(CLOCK_MONOTONIC) : sampler.stopped_ns;
  if (const int status = enter(__func__)) return CUptiResult(status);
  if (sampler.is_broken) return CUPTI_SUCCESS;
  if ((until_ns - sampler.decoded_ns) / sampler.length_ns > sampler.most_waiting ||
      number("counters.overflows")) {
    params->overflow = sampler.is_broken = true;
    return CUPTI_ERROR_OUT_OF_MEMORY;
  }
  const std::vector<Work> kernels = driver().kernels_after(sampler.device, sampler.decoded_ns);
  const int64_t step_ns = number("counters.step_ns"), drift_ppm = number("counters.drift_ppm");
  const auto stamp = [&](int64_t time_ns) -> uint64_t {
    return time_ns + sampler.shift_ns + step_ns +
           (time_ns - sampler.origin_ns) * drift_ppm / 1'000'000;
  };
  Sample* image = samples_in(params->pCounterDataImage);
  for (int64_t end; (end = sampler.decoded_ns + sampler.length_ns) <= until_ns;
       sampler.decoded_ns = end) {
    if ((image->start + 2) * sizeof(Sample) > params->counterDataImageSize) {
      params->decodeStopReason = CUPTI_PM_SAMPLING_DECODE_STOP_REASON_COUNTER_DATA_FULL;
      sampler.is_broken = true;
      break;
    }
    Sample& sample = image[++image->start];
    sample = {stamp(sampler.decoded_ns), stamp(end), busy_share(kernels, sampler.decoded_ns, end)};
    if (std::exchange(sampler.is_first, false))
      sample = {sample.start - 300'000'000, sample.end, 7};
  }
  return CUPTI_SUCCESS;
}

CUptiResult cuptiPmSamplingGetCounterDataInfo(CUpti_PmSampling_GetCounterDataInfo_Params* params) {
  params->numCompletedSamples = samples_in(params->pCounterDataImage)->start;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiPmSamplingCounterDataGetSampleInfo(
    CUpti_PmSampling_CounterData_GetSampleInfo_Params* params) {
  const Sample& sample = samples_in(params->pCounterDataImage)[1 + params->sampleIndex];
  params->startTimestamp = sample.start;
  params->endTimestamp = sample.end;
  return CUPTI_SUCCESS;
}
