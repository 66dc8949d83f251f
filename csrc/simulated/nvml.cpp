// A libnvidia-ml whose answers are scripted. A key is "<gpu>.<function>[.<field>]", where <gpu>
// is an index, or "*" for all. The MIG instances of GPU g are "g/0", "g/1" and so on.

#define NVML_NO_UNVERSIONED_FUNC_DEFS
#pragma GCC visibility push(default)
#include <nvml.h>
#pragma GCC visibility pop
#include <pthread.h>
#include <strings.h>

#include <atomic>
#include <cstring>

#include "simulated/script.h"

namespace {

using namespace pynvmlx::simulated;

std::atomic<int> references{0};

// Like the real library, it has to be initialised again in a forked child. A child that was forked
// in the middle of a call would find a lock taken for ever.
std::atomic<int> calls_in_progress{0};
bool is_stranded = false;
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] {
  references = 0;
  is_stranded = calls_in_progress > 0;
});

constexpr uintptr_t kFirstHandle = 0x1000, kInstanceStep = 0x100;

nvmlDevice_t handle_of(unsigned gpu, int instance = -1) {
  return reinterpret_cast<nvmlDevice_t>(kFirstHandle + (instance + 1) * kInstanceStep + gpu);
}

nvmlReturn_t copy_text(const std::string& text, char* out, unsigned length) {
  if (text.size() >= length) return NVML_ERROR_INSUFFICIENT_SIZE;
  std::strcpy(out, text.c_str());
  return NVML_SUCCESS;
}

// One call to the library: its status, and the scripted parts of its answer.
class Call {
 public:
  Call(const char* function, nvmlDevice_t device = handle_of(0)) : function_(function) {
    const uintptr_t code = reinterpret_cast<uintptr_t>(device) - kFirstHandle;
    gpu = code % kInstanceStep;
    instance = static_cast<int>(code / kInstanceStep) - 1;
    name_ = std::to_string(gpu) + (instance < 0 ? "" : "/" + std::to_string(instance));
    ++calls_in_progress;
    int scripted = enter(name_ + "." + function_);
    if (!scripted) scripted = number(name_ + ".status");
    if (!scripted && !text(name_ + "." + function_ + ".status")) scripted = enter("*." + function_);
    status = references > 0 ? nvmlReturn_t(scripted) : NVML_ERROR_UNINITIALIZED;
    if (status == NVML_SUCCESS && code > 0xFFFF) status = NVML_ERROR_INVALID_ARGUMENT;
  }
  ~Call() { --calls_in_progress; }

  std::string words(const std::string& field = "") const {
    const std::string key = "." + function_ + (field.empty() ? "" : "." + field);
    if (const auto own = text(name_ + key)) return *own;
    return text("*" + key).value_or("");
  }

  unsigned long long value(const std::string& field = "") const {
    return std::strtoull(words(field).c_str(), nullptr, 10);
  }

  template <class Out>
  nvmlReturn_t answer(Out* out, const std::string& field = "") const {
    if (status == NVML_SUCCESS) *out = static_cast<Out>(value(field));
    return status;
  }

  nvmlReturn_t answer_text(char* out, unsigned length) const {
    return status != NVML_SUCCESS ? status : copy_text(words(), out, length);
  }

  // For what a MIG instance does not have.
  Call& on_whole_gpu() {
    if (status == NVML_SUCCESS && instance >= 0) status = NVML_ERROR_INVALID_ARGUMENT;
    return *this;
  }

  nvmlReturn_t status;
  unsigned gpu;
  int instance;

 private:
  std::string function_, name_;
};

unsigned gpu_count() { return number("*.nvmlDeviceGetCount"); }

unsigned instance_count(unsigned gpu) { return number(std::to_string(gpu) + ".instances"); }

nvmlReturn_t find_handle(const char* function, const std::string& key, const char* wanted,
                         nvmlDevice_t* device) {
  if (const Call call(function); call.status == NVML_ERROR_UNINITIALIZED) return call.status;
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

// Process n has pid 100 + n and holds n + 1 MiB. "grows_by" more of them start at every call.
nvmlReturn_t list_processes(nvmlDevice_t device, unsigned* count, void* out, size_t record_size) {
  const Call call("nvmlDeviceGetComputeRunningProcesses", device);
  if (call.status != NVML_SUCCESS) return call.status;
  const unsigned room = *count;
  const auto growth = call.value("grows_by");
  *count = call.value("count") + add("processes_started", growth) + room * call.value("outgrows");
  if (*count > room) return NVML_ERROR_INSUFFICIENT_SIZE;
  for (unsigned n = 0; n < *count; ++n) {
    const bool is_hidden = call.value("hides_memory");
    const nvmlProcessInfo_v2_t process{100 + n, is_hidden ? ~0ULL : (n + 1ULL) << 20, ~0U, ~0U};
    char* record = static_cast<char*>(out) + n * record_size;
    std::memset(record, 0, record_size);
    std::memcpy(record, &process, std::min(record_size, sizeof process));
  }
  return NVML_SUCCESS;
}

}  // namespace

nvmlReturn_t nvmlInitWithFlags(unsigned) {
  if (is_stranded) crash("the process forked while a thread was inside NVML");
  const auto status = static_cast<nvmlReturn_t>(enter("nvmlInit"));
  if (status == NVML_SUCCESS) ++references;
  return status;
}

nvmlReturn_t nvmlInit_v2() { return nvmlInitWithFlags(0); }

nvmlReturn_t nvmlShutdown() {
  if (references == 0) return NVML_ERROR_UNINITIALIZED;
  --references;
  return NVML_SUCCESS;
}

const char* nvmlErrorString(nvmlReturn_t status) {
  switch (status) {
    case NVML_SUCCESS:
      return "Success";
    case NVML_ERROR_UNINITIALIZED:
      return "Uninitialized";
    case NVML_ERROR_INVALID_ARGUMENT:
      return "Invalid Argument";
    case NVML_ERROR_NOT_SUPPORTED:
      return "Not Supported";
    case NVML_ERROR_NO_PERMISSION:
      return "Insufficient Permissions";
    case NVML_ERROR_NOT_FOUND:
      return "Not Found";
    case NVML_ERROR_INSUFFICIENT_SIZE:
      return "Insufficient Size";
    case NVML_ERROR_DRIVER_NOT_LOADED:
      return "Driver Not Loaded";
    case NVML_ERROR_FUNCTION_NOT_FOUND:
      return "Function Not Found";
    case NVML_ERROR_GPU_IS_LOST:
      return "GPU is lost";
    default:
      return "Unknown Error";
  }
}

nvmlReturn_t nvmlSystemGetDriverVersion(char* version, unsigned length) {
  return Call(__func__).answer_text(version, length);
}

// The real one needs no nvmlInit either.
nvmlReturn_t nvmlSystemGetNVMLVersion(char* version, unsigned length) {
  return copy_text(Call(__func__).words(), version, length);
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int* version) {
  return Call(__func__).answer(version);
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* count) {
  *count = gpu_count();
  return references > 0 ? NVML_SUCCESS : NVML_ERROR_UNINITIALIZED;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* device) {
  if (references > 0 && index >= gpu_count()) return NVML_ERROR_INVALID_ARGUMENT;
  *device = handle_of(index);
  return Call("nvmlDeviceGetHandleByIndex", *device).status;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char* uuid, nvmlDevice_t* device) {
  return find_handle(__func__, ".nvmlDeviceGetUUID", uuid, device);
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char* bus_id, nvmlDevice_t* device) {
  return find_handle(__func__, ".nvmlDeviceGetPciInfo.busId", bus_id, device);
}

nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned* index) {
  Call call(__func__, device);
  *index = call.gpu;
  return call.on_whole_gpu().status;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char* name, unsigned length) {
  return Call(__func__, device).answer_text(name, length);
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* uuid, unsigned length) {
  return Call(__func__, device).answer_text(uuid, length);
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t* pci) {
  const Call call("nvmlDeviceGetPciInfo", device);
  copy_text(call.words("busId"), pci->busId, sizeof pci->busId);
  copy_text(call.words("busIdLegacy"), pci->busIdLegacy, sizeof pci->busIdLegacy);
  call.answer(&pci->domain, "domain");
  call.answer(&pci->bus, "bus");
  call.answer(&pci->device, "device");
  call.answer(&pci->pciDeviceId, "pciDeviceId");
  return call.answer(&pci->pciSubSystemId, "pciSubSystemId");
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int* major, int* minor) {
  const Call call(__func__, device);
  call.answer(major, "0");
  return call.answer(minor, "1");
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned* current, unsigned* pending) {
  Call call(__func__, device);
  call.on_whole_gpu().answer(current, "0");
  return call.answer(pending, "1");
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned* count) {
  return Call(__func__, device).answer(count);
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

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t* rates) {
  Call call(__func__, device);
  call.on_whole_gpu().answer(&rates->gpu, "gpu");
  return call.answer(&rates->memory, "memory");
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t* memory) {
  const Call call(__func__, device);
  *memory = {call.value("total"), call.value("free"), call.value("used")};
  return call.status;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t* memory) {
  if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  const Call call(__func__, device);
  *memory = {nvmlMemory_v2, call.value("total"), call.value("reserved"), call.value("free"),
             call.value("used")};
  return call.status;
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned* milliwatts) {
  return Call(__func__, device).on_whole_gpu().answer(milliwatts);
}

nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t device,
                                                 unsigned long long* millijoules) {
  return Call(__func__, device).on_whole_gpu().answer(millijoules);
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t* fields) {
  Call call(__func__, device);
  for (nvmlFieldValue_t* field = fields; field != fields + count; ++field) {
    const std::string id = std::to_string(field->fieldId);
    field->nvmlReturn = call.words(id).empty() ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
    field->timestamp = clock_ns(CLOCK_REALTIME) / 1000;
    field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
    field->value.ullVal = ~0ULL;  // So that reading the wrong member shows.
    field->value.uiVal = call.value(id);
  }
  return call.on_whole_gpu().status;
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t,
                                      unsigned* celsius) {
  return Call(__func__, device).on_whole_gpu().answer(celsius);
}

nvmlReturn_t nvmlDeviceGetTemperatureV(nvmlDevice_t device, nvmlTemperature_t* reading) {
  if (reading->version != nvmlTemperature_v1) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  return Call("nvmlDeviceGetTemperature", device).on_whole_gpu().answer(&reading->temperature);
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t clock, unsigned* mhz) {
  if (static_cast<unsigned>(clock) >= NVML_CLOCK_COUNT) return NVML_ERROR_INVALID_ARGUMENT;
  return Call(__func__, device).on_whole_gpu().answer(mhz, std::to_string(clock));
}

nvmlReturn_t nvmlDeviceGetPerformanceState(nvmlDevice_t device, nvmlPstates_t* state) {
  return Call(__func__, device).on_whole_gpu().answer(state);
}

nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t device,
                                                    unsigned long long* reasons) {
  return Call(__func__, device).on_whole_gpu().answer(reasons);
}

nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t device,
                                                       unsigned long long* reasons) {
  return Call(__func__, device).on_whole_gpu().answer(reasons);
}

nvmlReturn_t nvmlDeviceGetPcieThroughput(nvmlDevice_t device, nvmlPcieUtilCounter_t direction,
                                         unsigned* kilobytes) {
  return Call(__func__, device).on_whole_gpu().answer(kilobytes, std::to_string(direction));
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t device, unsigned* count,
                                                  nvmlProcessInfo_v1_t* processes) {
  return list_processes(device, count, processes, sizeof *processes);
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v2(nvmlDevice_t device, unsigned* count,
                                                     nvmlProcessInfo_v2_t* processes) {
  return list_processes(device, count, processes, sizeof *processes);
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned* count,
                                                     nvmlProcessInfo_t* processes) {
  return list_processes(device, count, processes, number("process_record_size", sizeof *processes));
}

// The presence of these two tells one driver from another.
nvmlReturn_t nvmlDeviceGetConfComputeMemSizeInfo(nvmlDevice_t device,
                                                 nvmlConfComputeMemSizeInfo_t* sizes) {
  const Call call(__func__, device);
  *sizes = {call.value("protectedMemSizeKib"), call.value("unprotectedMemSizeKib")};
  return call.status;
}

nvmlReturn_t nvmlDeviceGetRunningProcessDetailList(nvmlDevice_t device,
                                                   nvmlProcessDetailList_t* list) {
  list->numProcArrayEntries = 0;
  return Call(__func__, device).status;
}
