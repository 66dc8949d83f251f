#pragma once

#include <cupti.h>
#include <cupti_pcsampling.h>
#include <cupti_pmsampling.h>
#include <cupti_profiler_host.h>
#include <cupti_profiler_target.h>
#include <cupti_target.h>

#include <string>

#include "discovery/search.h"
#include "drivers/symbol.h"

// clang-format off
#define PYNVMLX_CUPTI_FUNCTIONS(X) \
  X(ActivityDisable) \
  X(ActivityEnable) \
  X(ActivityFlushAll) \
  X(ActivityGetAttribute) \
  X(ActivityGetNextRecord) \
  X(ActivityGetNumDroppedRecords) \
  X(ActivityRegisterCallbacks) \
  X(ActivitySetAttribute) \
  X(DeviceGetChipName) \
  X(EnableCallback) \
  X(Finalize) \
  X(GetCallbackName) \
  X(GetCubinCrc) \
  X(GetDeviceId) \
  X(GetGraphExecId) \
  X(GetGraphId) \
  X(GetGraphNodeId) \
  X(GetResultString) \
  X(GetSassToSourceCorrelation) \
  X(GetThreadIdType) \
  X(GetTimestamp) \
  X(GetVersion) \
  X(PCSamplingDisable) \
  X(PCSamplingEnable) \
  X(PCSamplingGetData) \
  X(PCSamplingGetNumStallReasons) \
  X(PCSamplingGetStallReasons) \
  X(PCSamplingSetConfigurationAttribute) \
  X(PmSamplingCounterDataGetSampleInfo) \
  X(PmSamplingCounterDataImageInitialize) \
  X(PmSamplingDecodeData) \
  X(PmSamplingDisable) \
  X(PmSamplingEnable) \
  X(PmSamplingGetCounterAvailability) \
  X(PmSamplingGetCounterDataInfo) \
  X(PmSamplingGetCounterDataSize) \
  X(PmSamplingSetConfig) \
  X(PmSamplingStart) \
  X(PmSamplingStop) \
  X(ProfilerDeInitialize) \
  X(ProfilerHostConfigAddMetrics) \
  X(ProfilerHostDeinitialize) \
  X(ProfilerHostEvaluateToGpuValues) \
  X(ProfilerHostGetBaseMetrics) \
  X(ProfilerHostGetConfigImage) \
  X(ProfilerHostGetConfigImageSize) \
  X(ProfilerHostGetNumOfPasses) \
  X(ProfilerHostInitialize) \
  X(ProfilerInitialize) \
  X(SetThreadIdType) \
  X(Subscribe) \
  X(Unsubscribe)
// clang-format on

namespace pynvmlx::cupti {

struct Api {
#define X(name)                                                                                 \
  Symbol<decltype(::cupti##name), CUPTI_ERROR_NOT_INITIALIZED, CUPTI_ERROR_API_NOT_IMPLEMENTED> \
      name;
  PYNVMLX_CUPTI_FUNCTIONS(X)
#undef X
};

extern Api api;

// What cuptiGetVersion answers for the releases at which behaviour changes.
constexpr uint32_t kVersion12_0 = 18;
constexpr uint32_t kVersion12_6 = 24;
constexpr uint32_t kVersion12_8 = 26;
constexpr uint32_t kVersion12_9 = 27;
constexpr uint32_t kVersion13_0 = 130000;
constexpr uint32_t kVersion13_0_1 = 130001;
constexpr uint32_t kVersion13_2 = 130200;
constexpr uint32_t kVersion13_5 = 130500;

// With 25 million records of unfinished work, CUPTI has no room on the GPU for further times.
constexpr int64_t kMostHeldRecords = 20'000'000;

void load();
discovery::Report report();

// Of the loaded library.
uint32_t version();

// Throws for a status other than success: ProfilerBusy when another tool holds CUPTI.
void check(CUptiResult status, const char* function);

template <class Arguments>
const Arguments& arguments_of(const CUpti_CallbackData& call) {
  return *static_cast<const Arguments*>(call.functionParams);
}

inline CUptiResult set_flag(CUpti_ActivityAttribute attribute, uint8_t value) {
  size_t size = sizeof value;
  return api.ActivitySetAttribute(attribute, &size, &value);
}

}  // namespace pynvmlx::cupti
