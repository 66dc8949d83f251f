// An event is scripted as the answer of its GPU's nvmlEventSetWait, and is delivered once. A
// process has one set, however many it creates.

#include <algorithm>

#include "simulated/nvml/call.h"

namespace {

using namespace pynvmlx::simulated;

bool is_a_set(nvmlEventSet_t events) {
  return reinterpret_cast<uintptr_t>(events) / kHandlesOfAKind == uintptr_t(HandleKind::kEventSet);
}

std::string registration(unsigned gpu) { return "registered." + std::to_string(gpu); }

bool take_event(nvmlEventData_t* data) {
  follow_script();
  for (unsigned gpu = 0; gpu < number("*.nvmlDeviceGetCount"); ++gpu) {
    const std::string key = std::to_string(gpu) + ".nvmlEventSetWait.";
    const unsigned long long type = number(key + "eventType");
    if (!(type & number(registration(gpu)))) continue;
    *data = {handle_of(gpu), type, static_cast<unsigned long long>(number(key + "eventData")),
             unsigned(number(key + "gpuInstanceId", -1)),
             unsigned(number(key + "computeInstanceId", -1))};
    set(key + "eventType", "0");
    return true;
  }
  return false;
}

}  // namespace

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types,
                                      nvmlEventSet_t events) {
  const Call call(__func__, device);
  if (call.status != NVML_SUCCESS) return call.status;
  if (!is_a_set(events)) return NVML_ERROR_INVALID_ARGUMENT;
  call.log(" eventTypes=" + std::to_string(types));
  set(registration(call.gpu), std::to_string(number(registration(call.gpu)) | types));
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t events) {
  const Call call(__func__);
  if (call.status != NVML_SUCCESS) return call.status;
  if (!is_a_set(events)) return NVML_ERROR_INVALID_ARGUMENT;
  call.log("");
  for (unsigned gpu = 0; gpu < number("*.nvmlDeviceGetCount"); ++gpu) set(registration(gpu), "0");
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t events, nvmlEventData_t* data, unsigned left_ms) {
  const Call call(__func__);
  if (call.status != NVML_SUCCESS) return call.status;
  if (!is_a_set(events)) return NVML_ERROR_INVALID_ARGUMENT;
  call.log(" timeoutms=" + std::to_string(left_ms));
  if (call.is_distinct()) {
    *data = {handle_of(1), call.distinct(".eventType"), call.distinct(".eventData"),
             unsigned(call.distinct(".gpuInstanceId")),
             unsigned(call.distinct(".computeInstanceId"))};
    return NVML_SUCCESS;
  }
  while (!take_event(data)) {
    if (left_ms == 0) return NVML_ERROR_TIMEOUT;
    const unsigned step_ms = std::min(left_ms, 10U);
    sleep_ns(step_ms * 1'000'000LL);
    left_ms -= step_ms;
  }
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetWait(nvmlEventSet_t events, nvmlEventData_t* data, unsigned left_ms) {
  return nvmlEventSetWait_v2(events, data, left_ms);
}
