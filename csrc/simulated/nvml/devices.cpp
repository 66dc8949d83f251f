// The functions whose answers are more than a look-up: starting, handles, MIG and processes.

#include <strings.h>
#include <time.h>

#include <cstdio>
#include <cstring>
#include <iterator>

#include "simulated/nvml/call.h"

namespace {

using namespace pynvmlx::simulated;

unsigned gpu_count() { return number("*.nvmlDeviceGetCount"); }

unsigned instance_count(unsigned gpu) { return number(std::to_string(gpu) + ".instances"); }

// Of a call that concerns no GPU in particular, and so does not fail with GPU 0.
nvmlReturn_t library_status(const std::string& function) {
  const nvmlReturn_t status = driver_status();
  if (!is_running()) return NVML_ERROR_UNINITIALIZED;
  return status ? status : nvmlReturn_t(enter("*." + function));
}

// An address with every digit, however few were written.
std::string full_bus_id(const char* address) {
  unsigned domain = 0, bus, device;
  if (std::sscanf(address, "%x:%x:%x", &domain, &bus, &device) != 3) {
    domain = 0;
    if (std::sscanf(address, "%x:%x", &bus, &device) != 2) return address;
  }
  char full[NVML_DEVICE_PCI_BUS_ID_BUFFER_SIZE];
  std::snprintf(full, sizeof full, NVML_DEVICE_PCI_BUS_ID_FMT, domain, bus, device);
  return full;
}

nvmlReturn_t find_handle(const char* function, const std::string& key, const char* wanted,
                         nvmlDevice_t* device) {
  if (const nvmlReturn_t status = library_status(function)) return status;
  if (!wanted || !device) return NVML_ERROR_INVALID_ARGUMENT;
  for (unsigned gpu = 0; gpu < gpu_count(); ++gpu) {
    for (int instance = -1; instance < static_cast<int>(instance_count(gpu)); ++instance) {
      const std::string name =
          std::to_string(gpu) + (instance < 0 ? "" : "/" + std::to_string(instance));
      if (strcasecmp(text(name + key).value_or("").c_str(), wanted) != 0) continue;
      *device = handle_of(gpu, instance);
      return NVML_SUCCESS;
    }
  }
  return NVML_ERROR_NOT_FOUND;
}

// Unless "<n>.pid" and "<n>.usedGpuMemory" say otherwise, process n has pid 100 + n and holds
// n + 1 MiB. "grows_by" more of them start at every call.
nvmlReturn_t list_processes(const char* function, nvmlDevice_t device, unsigned* count, void* out,
                            size_t record_size) {
  const Call call(function, device);
  if (call.status != NVML_SUCCESS) return call.status;
  call.log("");
  const unsigned room = *count;
  const auto growth = call.value(".grows_by");
  const auto length = call.is_distinct() ? number("field.length") : call.value(".length");
  *count = length + add("processes_started", growth) + room * call.value(".outgrows");
  if (*count > room) return NVML_ERROR_INSUFFICIENT_SIZE;
  for (unsigned n = 0; n < *count; ++n) {
    const auto field = [&](const char* name, unsigned long long usual) {
      const std::string path = "." + std::to_string(n) + "." + name;
      if (const auto found = call.find(path)) return std::strtoull(found->c_str(), nullptr, 10);
      return call.is_distinct() ? call.distinct(path) >> 33 : usual;
    };
    const nvmlProcessInfo_v2_t process{
        unsigned(field("pid", 100 + n)), field("usedGpuMemory", (n + 1ULL) << 20),
        unsigned(field("gpuInstanceId", ~0U)), unsigned(field("computeInstanceId", ~0U))};
    char* record = static_cast<char*>(out) + n * record_size;
    std::memset(record, 0, record_size);
    std::memcpy(record, &process, std::min(record_size, sizeof process));
  }
  return NVML_SUCCESS;
}

}  // namespace

nvmlReturn_t nvmlInitWithFlags(unsigned) {
  if (was_forked_inside_a_call()) crash("the process forked while a thread was inside NVML");
  nvmlReturn_t status = driver_status();
  if (status == NVML_SUCCESS) status = nvmlReturn_t(enter("nvmlInit"));
  if (status == NVML_SUCCESS) ++references;
  return status;
}

nvmlReturn_t nvmlInit() { return nvmlInitWithFlags(0); }
nvmlReturn_t nvmlInit_v2() { return nvmlInitWithFlags(0); }

nvmlReturn_t nvmlShutdown() {
  if (references == 0) return NVML_ERROR_UNINITIALIZED;
  --references;
  return NVML_SUCCESS;
}

const char* nvmlErrorString(nvmlReturn_t status) {
  // In the order of their numbers, as driver 580 gives them.
  static constexpr const char* kWords[] = {
      "Success",
      "Uninitialized",
      "Invalid Argument",
      "Not Supported",
      "Insufficient Permissions",
      "Already Initialized",
      "Not Found",
      "Insufficient Size",
      "Insufficient External Power",
      "Driver Not Loaded",
      "Timeout",
      "Interrupt Request Issue",
      "NVML Shared Library Not Found",
      "Function Not Found",
      "Corrupted infoROM",
      "GPU is lost",
      "GPU requires reset",
      "GPU access blocked by the operating system",
      "Driver/library version mismatch",
      "In use by another client",
      "Insufficient Memory",
      "No data",
      "vGPU ECC not supported",
      "Insufficient Resources",
      "Invalid Frequency",
      "Argument version mismatch",
      "Requested functionality has been deprecated",
      "System is not in ready state",
      "No supported GPUs were found",
      "Resource not in correct state to perform requested operation",
      "Reset type is not supported for given device"};
  return static_cast<size_t>(status) < std::size(kWords) ? kWords[status] : "Unknown Error";
}

// The real one needs no nvmlInit either.
nvmlReturn_t nvmlSystemGetNVMLVersion(char* version, unsigned length) {
  const Call call(__func__);
  if (call.status != NVML_SUCCESS && call.status != NVML_ERROR_UNINITIALIZED) return call.status;
  return copy_text(call.find("").value_or(""), version, length);
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* count) {
  const nvmlReturn_t status = library_status("nvmlDeviceGetCount");
  *count = gpu_count();
  return status;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* device) {
  const Call call(__func__, handle_of(index));
  if (references > 0 && !driver_status() && index >= gpu_count()) {
    return NVML_ERROR_INVALID_ARGUMENT;
  }
  *device = handle_of(index);
  return call.status;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char* uuid, nvmlDevice_t* device) {
  return find_handle(__func__, ".nvmlDeviceGetUUID", uuid, device);
}

nvmlReturn_t nvmlDeviceGetHandleByUUIDV(const nvmlUUID_t* uuid, nvmlDevice_t* device) {
  if (uuid->version != nvmlUUID_v1) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  std::string words(uuid->value.str, strnlen(uuid->value.str, sizeof uuid->value.str));
  if (uuid->type == NVML_UUID_TYPE_BINARY) {
    words = "GPU";
    for (int n = 0; n < NVML_DEVICE_UUID_BINARY_LEN; ++n) {
      const bool starts_group = n == 0 || (n >= 4 && n <= 10 && n % 2 == 0);
      char digits[4];
      std::snprintf(digits, sizeof digits, starts_group ? "-%02x" : "%02x", uuid->value.bytes[n]);
      words += digits;
    }
  }
  return nvmlDeviceGetHandleByUUID(words.c_str(), device);
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char* bus_id, nvmlDevice_t* device) {
  return find_handle("nvmlDeviceGetHandleByPciBusId", ".nvmlDeviceGetPciInfo.busId",
                     bus_id ? full_bus_id(bus_id).c_str() : nullptr, device);
}

nvmlReturn_t nvmlDeviceGetHandleBySerial(const char* serial, nvmlDevice_t* device) {
  return find_handle(__func__, ".nvmlDeviceGetSerial", serial, device);
}

nvmlReturn_t nvmlDeviceGetCount(unsigned* count) { return nvmlDeviceGetCount_v2(count); }

nvmlReturn_t nvmlDeviceGetHandleByIndex(unsigned index, nvmlDevice_t* device) {
  return nvmlDeviceGetHandleByIndex_v2(index, device);
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId(const char* bus_id, nvmlDevice_t* device) {
  return nvmlDeviceGetHandleByPciBusId_v2(bus_id, device);
}

nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned* index) {
  const Call call(__func__, device);
  *index = call.gpu;
  return call.status;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index,
                                                 nvmlDevice_t* instance) {
  const Call call(__func__, device);
  if (call.status != NVML_SUCCESS) return call.status;
  *instance = handle_of(call.gpu, index);
  return index < instance_count(call.gpu) ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceIsMigDeviceHandle(nvmlDevice_t device, unsigned* is_instance) {
  const Call call(__func__, device);
  *is_instance = call.instance >= 0;
  return call.status;
}

nvmlReturn_t nvmlDeviceGetDeviceHandleFromMigDeviceHandle(nvmlDevice_t instance,
                                                          nvmlDevice_t* device) {
  const Call call(__func__, instance);
  *device = handle_of(call.gpu);
  return call.status == NVML_SUCCESS && call.instance < 0 ? NVML_ERROR_INVALID_ARGUMENT
                                                          : call.status;
}

// A field's key is its id, or "<id>.<scope>".
nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t* fields) {
  const Call call(__func__, device);
  if (call.status != NVML_SUCCESS) return call.status;
  if (count <= 0) return NVML_ERROR_INVALID_ARGUMENT;
  for (nvmlFieldValue_t* field = fields; field != fields + count; ++field) {
    const std::string id = "." + std::to_string(field->fieldId);
    const std::string scoped = id + "." + std::to_string(field->scopeId);
    auto found = call.find(scoped);
    if (!found) found = call.find(id);
    if (call.is_distinct()) found = std::to_string(call.distinct(scoped) >> 20);
    const auto value = std::strtoull(found.value_or("").c_str(), nullptr, 10);
    field->nvmlReturn = found.value_or("").empty() ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
    field->timestamp = call.is_distinct() ? value + 1 : clock_ns(CLOCK_REALTIME) / 1000;
    field->latencyUsec = call.is_distinct() ? value + 2 : 0;
    const bool is_wide = value >> 32;
    field->valueType = is_wide ? NVML_VALUE_TYPE_UNSIGNED_LONG_LONG : NVML_VALUE_TYPE_UNSIGNED_INT;
    field->value.ullVal = is_wide ? value : ~0ULL;  // So that reading the wrong member shows.
    field->value.uiVal = value;
  }
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTemperatureV(nvmlDevice_t device, nvmlTemperature_t* reading) {
  if (reading->version != nvmlTemperature_v1) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  return nvmlDeviceGetTemperature(device, reading->sensorType,
                                  reinterpret_cast<unsigned*>(&reading->temperature));
}

// With ".milliwatts" the counter runs, and like a real one moves ten times a second.
nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t device, unsigned long long* energy) {
  const Call call(__func__, device);
  if (call.status != NVML_SUCCESS) return call.status;
  call.log("");
  const auto rate = call.find(".milliwatts");
  *energy =
      rate ? clock_ns(CLOCK_MONOTONIC) / 100'000'000 * std::stoll(*rate) / 10 : call.value("");
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetSupportedPerformanceStates(nvmlDevice_t device, nvmlPstates_t* states,
                                                     unsigned size) {
  const Call call(__func__, device);
  for (unsigned n = 0; n < size / sizeof *states; ++n) {
    const std::string path = "." + std::to_string(n);
    states[n] = call.find(path) ? nvmlPstates_t(call.value(path)) : NVML_PSTATE_UNKNOWN;
  }
  return call.status;
}

#define LISTS_PROCESSES(name)                                                               \
  nvmlReturn_t name(nvmlDevice_t device, unsigned* count, nvmlProcessInfo_v1_t* out) {      \
    return list_processes(__func__, device, count, out, sizeof *out);                       \
  }                                                                                         \
  nvmlReturn_t name##_v2(nvmlDevice_t device, unsigned* count, nvmlProcessInfo_v2_t* out) { \
    return list_processes(__func__, device, count, out, sizeof *out);                       \
  }                                                                                         \
  nvmlReturn_t name##_v3(nvmlDevice_t device, unsigned* count, nvmlProcessInfo_t* out) {    \
    return list_processes(__func__, device, count, out,                                     \
                          number("process_record_size", sizeof *out));                      \
  }

LISTS_PROCESSES(nvmlDeviceGetComputeRunningProcesses)
LISTS_PROCESSES(nvmlDeviceGetGraphicsRunningProcesses)
LISTS_PROCESSES(nvmlDeviceGetMPSComputeRunningProcesses)
