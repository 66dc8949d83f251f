#include "drivers/nvml_versions.h"

#include <cmath>
#include <type_traits>

namespace pynvmlx::nvml {
namespace {

// What early 535 drivers write under the _v3 name.
struct WideProcessInfo : nvmlProcessInfo_v2_t {
  unsigned long long protected_memory;
};
static_assert(sizeof(WideProcessInfo) == 32);

bool has_wide_process_records() {
  return api.DeviceGetConfComputeMemSizeInfo.exists() &&
         !api.DeviceGetRunningProcessDetailList.exists();
}

// `Record` is what the driver writes, and `Declared` what the header says that it writes.
template <class Record, class Declared = Record, class Query>
nvmlReturn_t list_processes(const Query& query, nvmlDevice_t device,
                            std::vector<nvmlProcessInfo_v2_t>* processes) {
  constexpr int kAttempts = 8;  // Processes may start between one call and the next.
  constexpr unsigned kNoInstance = 0xFFFFFFFF;
  std::vector<Record> records(16);
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    auto count = static_cast<unsigned>(records.size());
    const nvmlReturn_t status = query(device, &count, reinterpret_cast<Declared*>(records.data()));
    if (status == NVML_ERROR_INSUFFICIENT_SIZE) {
      records.resize(2 * std::max<size_t>(count, records.size()));
      continue;
    }
    if (status != NVML_SUCCESS) return status;
    records.resize(std::min<size_t>(count, records.size()));
    for (const Record& record : records) {
      if constexpr (std::is_same_v<Record, nvmlProcessInfo_v1_t>) {
        processes->push_back({record.pid, record.usedGpuMemory, kNoInstance, kNoInstance});
      } else {
        processes->push_back(record);
      }
    }
    return NVML_SUCCESS;
  }
  return NVML_ERROR_INSUFFICIENT_SIZE;
}

}  // namespace

nvmlReturn_t get_memory(nvmlDevice_t device, nvmlMemory_v2_t* memory) {
  if (api.DeviceGetMemoryInfo_v2.exists()) {
    memory->version = nvmlMemory_v2;
    return api.DeviceGetMemoryInfo_v2(device, memory);
  }
  nvmlMemory_t old{};
  const nvmlReturn_t status = api.DeviceGetMemoryInfo(device, &old);
  *memory = {0, old.total, 0, old.free, old.used};
  return status;
}

// The newer function answers the same, and is only needed once a driver drops the older.
nvmlReturn_t get_temperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor, int* celsius) {
  if (api.DeviceGetTemperature.exists()) {
    return api.DeviceGetTemperature(device, sensor, reinterpret_cast<unsigned*>(celsius));
  }
  nvmlTemperature_t reading{nvmlTemperature_v1, sensor, 0};
  const nvmlReturn_t status = api.DeviceGetTemperatureV(device, &reading);
  *celsius = reading.temperature;
  return status;
}

nvmlReturn_t get_clocks_event_reasons(nvmlDevice_t device, unsigned long long* reasons) {
  return api.DeviceGetCurrentClocksEventReasons.exists()
             ? api.DeviceGetCurrentClocksEventReasons(device, reasons)
             : api.DeviceGetCurrentClocksThrottleReasons(device, reasons);
}

nvmlReturn_t get_compute_processes(nvmlDevice_t device,
                                   std::vector<nvmlProcessInfo_v2_t>* processes) {
  using Info = nvmlProcessInfo_v2_t;
  if (const auto& query = api.DeviceGetComputeRunningProcesses_v3; query.exists()) {
    return has_wide_process_records()
               ? list_processes<WideProcessInfo, Info>(query, device, processes)
               : list_processes<Info>(query, device, processes);
  }
  if (const auto& query = api.DeviceGetComputeRunningProcesses_v2; query.exists()) {
    return list_processes<Info>(query, device, processes);
  }
  return list_processes<nvmlProcessInfo_v1_t>(api.DeviceGetComputeRunningProcesses, device,
                                              processes);
}

double field_as_double(const nvmlFieldValue_t& field) {
  switch (field.valueType) {
    case NVML_VALUE_TYPE_DOUBLE:
      return field.value.dVal;
    case NVML_VALUE_TYPE_UNSIGNED_INT:
      return field.value.uiVal;
    case NVML_VALUE_TYPE_UNSIGNED_LONG:
      return field.value.ulVal;
    case NVML_VALUE_TYPE_UNSIGNED_LONG_LONG:
      return field.value.ullVal;
    case NVML_VALUE_TYPE_SIGNED_LONG_LONG:
      return field.value.sllVal;
    case NVML_VALUE_TYPE_SIGNED_INT:
      return field.value.siVal;
    case NVML_VALUE_TYPE_UNSIGNED_SHORT:
      return field.value.usVal;
    default:
      return NAN;
  }
}

}  // namespace pynvmlx::nvml
