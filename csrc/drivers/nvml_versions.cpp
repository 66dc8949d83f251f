#include "drivers/nvml_versions.h"

#include <cmath>
#include <type_traits>

#include "drivers/nvml_lists.h"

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
  constexpr unsigned kNoInstance = 0xFFFFFFFF;
  constexpr unsigned kUsuallyEnough = 16;
  std::vector<Record> records(kUsuallyEnough);
  const nvmlReturn_t status = read_list(&records, [&](unsigned* count, Record* items) {
    return query(device, count, reinterpret_cast<Declared*>(items));
  });
  for (const Record& record : records) {
    if constexpr (std::is_same_v<Record, nvmlProcessInfo_v1_t>) {
      processes->push_back({record.pid, record.usedGpuMemory, kNoInstance, kNoInstance});
    } else {
      processes->push_back(record);
    }
  }
  return status;
}

template <class Old, class New>
nvmlReturn_t list_processes_best(const Old& v1, const New& v2, const New& v3, nvmlDevice_t device,
                                 std::vector<nvmlProcessInfo_v2_t>* processes) {
  using Info = nvmlProcessInfo_v2_t;
  if (v3.exists() && has_wide_process_records()) {
    return list_processes<WideProcessInfo, Info>(v3, device, processes);
  }
  if (v3.exists() || v2.exists()) {
    return list_processes<Info>(v3.exists() ? v3 : v2, device, processes);
  }
  return list_processes<nvmlProcessInfo_v1_t>(v1, device, processes);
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
nvmlReturn_t get_temperature(nvmlDevice_t device, unsigned which, int* celsius) {
  const auto sensor = static_cast<nvmlTemperatureSensors_t>(which);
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

nvmlReturn_t get_processes(nvmlDevice_t device, unsigned mode,
                           std::vector<nvmlProcessInfo_v2_t>* processes) {
#define LIST(name) list_processes_best(api.name, api.name##_v2, api.name##_v3, device, processes)
  if (mode == NVML_PROCESS_MODE_GRAPHICS) return LIST(DeviceGetGraphicsRunningProcesses);
  if (mode == NVML_PROCESS_MODE_MPS) return LIST(DeviceGetMPSComputeRunningProcesses);
  return LIST(DeviceGetComputeRunningProcesses);
#undef LIST
}

nvmlReturn_t get_retired_pages(nvmlDevice_t device, unsigned cause,
                               std::vector<RetiredPage>* pages) {
  std::vector<unsigned long long> addresses, times;
  const nvmlReturn_t status = read_list(&addresses, [&](unsigned* count, auto* items) {
    times.resize(*count);
    return api.DeviceGetRetiredPages_v2(device, static_cast<nvmlPageRetirementCause_t>(cause),
                                        count, items, items ? times.data() : nullptr);
  });
  for (size_t n = 0; n < addresses.size(); ++n) pages->push_back({addresses[n], times[n]});
  return status;
}

double value_as_double(unsigned type, const nvmlValue_t& value) {
  switch (type) {
    case NVML_VALUE_TYPE_DOUBLE:
      return value.dVal;
    case NVML_VALUE_TYPE_UNSIGNED_INT:
      return value.uiVal;
    case NVML_VALUE_TYPE_UNSIGNED_LONG:
      return value.ulVal;
    case NVML_VALUE_TYPE_UNSIGNED_LONG_LONG:
      return value.ullVal;
    case NVML_VALUE_TYPE_SIGNED_LONG_LONG:
      return value.sllVal;
    case NVML_VALUE_TYPE_SIGNED_INT:
      return value.siVal;
    case NVML_VALUE_TYPE_UNSIGNED_SHORT:
      return value.usVal;
    default:
      return NAN;
  }
}

}  // namespace pynvmlx::nvml
