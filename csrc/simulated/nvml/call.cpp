#include "simulated/nvml/call.h"

#include <pthread.h>

#include <cstring>
#include <set>

namespace pynvmlx::simulated {

std::atomic<int> references{0};

namespace {

// Like the real library, it has to be initialised again in a forked child. A child that was forked
// in the middle of a call would find a lock taken for ever.
std::atomic<int> calls_in_progress{0};
bool is_stranded = false;
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] {
  references = 0;
  is_stranded = calls_in_progress > 0;
});

constexpr uintptr_t kFirstHandle = 0x1000, kInstanceStep = 0x100;

bool is_for_whole_gpus(const std::string& function) {
  static const auto& names = *new std::set<std::string>{
      "nvmlDeviceGetClockInfo",
      "nvmlDeviceGetCurrentClocksEventReasons",
      "nvmlDeviceGetCurrentClocksThrottleReasons",
      "nvmlDeviceGetFieldValues",
      "nvmlDeviceGetIndex",
      "nvmlDeviceGetMigMode",
      "nvmlDeviceGetPcieThroughput",
      "nvmlDeviceGetPerformanceState",
      "nvmlDeviceGetPowerUsage",
      "nvmlDeviceGetTemperature",
      "nvmlDeviceGetTotalEnergyConsumption",
      "nvmlDeviceGetUtilizationRates",
  };
  return names.count(function);
}

}  // namespace

nvmlDevice_t handle_of(unsigned gpu, int instance) {
  return reinterpret_cast<nvmlDevice_t>(kFirstHandle + (instance + 1) * kInstanceStep + gpu);
}

std::string without_version(std::string function) {
  function = function.substr(0, function.find("_v"));
  if (function.back() == 'V') function.pop_back();
  return function;
}

nvmlReturn_t driver_status() {
  follow_script();
  return text("*.nvmlDeviceGetCount") ? NVML_SUCCESS : NVML_ERROR_DRIVER_NOT_LOADED;
}

bool is_running() { return references > 0 && number("nvmlInit.status") == 0; }

bool was_forked_inside_a_call() { return is_stranded; }

nvmlReturn_t copy_text(const std::string& text, char* out, unsigned length) {
  if (text.size() >= length) return NVML_ERROR_INSUFFICIENT_SIZE;
  std::strcpy(out, text.c_str());
  return NVML_SUCCESS;
}

Call::Call(const char* function, nvmlDevice_t device, std::string inputs)
    : function_(function), stem_(without_version(function)), inputs_(std::move(inputs)) {
  const uintptr_t code = reinterpret_cast<uintptr_t>(device) - kFirstHandle;
  gpu = code % kInstanceStep;
  instance = static_cast<int>(code / kInstanceStep) - 1;
  device_name = std::to_string(gpu) + (instance < 0 ? "" : "/" + std::to_string(instance));
  ++calls_in_progress;
  status = driver_status();
  add("calls." + device_name + "." + function_, 1);
  if (stem_ != function_) add("calls." + device_name + "." + stem_, 1);
  sleep_ns(value(".delay_us") * 1000);
  const bool is_about_a_gpu =
      function_.rfind("nvmlSystem", 0) != 0 && function_.rfind("nvmlEventSet", 0) != 0;
  if (!status && is_about_a_gpu) status = nvmlReturn_t(number(device_name + ".status"));
  for (const char* key : {".fault", ".status"}) {
    if (!status) status = nvmlReturn_t(value(key));
  }
  if (!status && (code > 0xFFFF || (instance >= 0 && is_for_whole_gpus(stem_)))) {
    status = NVML_ERROR_INVALID_ARGUMENT;
  }
  if (!is_running()) status = NVML_ERROR_UNINITIALIZED;
}

Call::~Call() { --calls_in_progress; }

std::optional<std::string> Call::find(const std::string& output) const {
  for (const std::string& who : {device_name, std::string("*")}) {
    for (const std::string* name : {&function_, &stem_}) {
      const std::string key = who + "." + *name;
      if (auto found = inputs_.empty() ? std::nullopt : text(key + inputs_ + output)) return found;
      if (auto found = text(key + output)) return found;
      if (stem_ == function_) break;
    }
  }
  return std::nullopt;
}

unsigned long long Call::value(const std::string& output) const {
  const auto found = find(output);
  return found ? std::strtoull(found->c_str(), nullptr, 10) : 0;
}

uint64_t Call::distinct(const std::string& output) const {
  return std::hash<std::string>()(device_name + stem_ + output);
}

void Call::log(const std::string& arguments) const {
  if (!number("logs")) return;
  set("log", text("log").value_or("") + function_ + " gpu=" + device_name + arguments + "\n");
}

}  // namespace pynvmlx::simulated
