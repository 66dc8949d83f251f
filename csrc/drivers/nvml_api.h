#pragma once

// Every version of a function keeps its own name, so that we can choose among them.
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>

#include <string>

#include "discovery/search.h"
#include "drivers/symbol.h"

// clang-format off
#define PYNVMLX_NVML_FUNCTIONS(X) \
  X(Init_v2) \
  X(InitWithFlags) \
  X(Shutdown) \
  X(SystemGetCudaDriverVersion_v2) \
  X(SystemGetDriverVersion) \
  X(SystemGetNVMLVersion) \
  X(DeviceGetClockInfo) \
  X(DeviceGetComputeRunningProcesses) \
  X(DeviceGetComputeRunningProcesses_v2) \
  X(DeviceGetComputeRunningProcesses_v3) \
  X(DeviceGetConfComputeMemSizeInfo) \
  X(DeviceGetCount_v2) \
  X(DeviceGetCudaComputeCapability) \
  X(DeviceGetCurrentClocksEventReasons) \
  X(DeviceGetCurrentClocksThrottleReasons) \
  X(DeviceGetDeviceHandleFromMigDeviceHandle) \
  X(DeviceGetFieldValues) \
  X(DeviceGetHandleByIndex_v2) \
  X(DeviceGetHandleByPciBusId_v2) \
  X(DeviceGetHandleByUUID) \
  X(DeviceGetIndex) \
  X(DeviceGetMaxMigDeviceCount) \
  X(DeviceGetMemoryInfo) \
  X(DeviceGetMemoryInfo_v2) \
  X(DeviceGetMigDeviceHandleByIndex) \
  X(DeviceGetMigMode) \
  X(DeviceGetName) \
  X(DeviceGetPciInfo_v3) \
  X(DeviceGetPcieThroughput) \
  X(DeviceGetPerformanceState) \
  X(DeviceGetPowerUsage) \
  X(DeviceGetRunningProcessDetailList) \
  X(DeviceGetTemperature) \
  X(DeviceGetTemperatureV) \
  X(DeviceGetTotalEnergyConsumption) \
  X(DeviceGetUtilizationRates) \
  X(DeviceGetUUID) \
  X(DeviceIsMigDeviceHandle)
// clang-format on

namespace pynvmlx::nvml {

struct Api {
#define X(name) \
  Symbol<decltype(::nvml##name), NVML_ERROR_UNINITIALIZED, NVML_ERROR_FUNCTION_NOT_FOUND> name;
  PYNVMLX_NVML_FUNCTIONS(X)
#undef X
};

extern Api api;

// nvmlInitWithFlags. The first call also finds the library: the first copy that initialises.
void init(unsigned flags);

// Takes the one reference that the core holds for the life of the process, so that no one else's
// nvmlShutdown pulls the library from under a sampler.
void ensure_ready();

discovery::Report report();

// NVML's own words for a status.
std::string status_text(int status);

// The call, the cause and the cure.
std::string explain(int status, const std::string& function);
void check(nvmlReturn_t status, const char* function);

}  // namespace pynvmlx::nvml
