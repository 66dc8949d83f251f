#include "sampling/metrics.h"

#include <cmath>
#include <map>
#include <stdexcept>

#include "base/clock.h"
#include "drivers/nvml_versions.h"
#include "sampling/gpm.h"
#include "sampling/own_process.h"

namespace pynvmlx::sampling {
namespace {

using nvml::api;
using nvml::Api;

nvmlReturn_t read_utilization(nvmlDevice_t device, Values& values) {
  nvmlUtilization_t rates{};
  const nvmlReturn_t status = api.DeviceGetUtilizationRates(device, &rates);
  values = {double(rates.gpu), double(rates.memory)};
  return status;
}

nvmlReturn_t read_memory(nvmlDevice_t device, Values& values) {
  nvmlMemory_v2_t memory{};
  const nvmlReturn_t status = nvml::get_memory(device, &memory);
  values = {double(memory.used), double(memory.free), double(memory.total)};
  return status;
}

template <auto Api::* kFunction, int kPerUnit = 1>
nvmlReturn_t read_number(nvmlDevice_t device, Values& values) {
  unsigned number = 0;
  const nvmlReturn_t status = (api.*kFunction)(device, &number);
  values[0] = double(number) / kPerUnit;
  return status;
}

template <unsigned kField, int kPerUnit = 1>
nvmlReturn_t read_field(nvmlDevice_t device, Values& values) {
  nvmlFieldValue_t field{};
  field.fieldId = kField;
  const nvmlReturn_t status = api.DeviceGetFieldValues(device, 1, &field);
  values[0] = nvml::value_as_double(field.valueType, field.value) / kPerUnit;
  return status != NVML_SUCCESS ? status : field.nvmlReturn;
}

constexpr auto read_power = read_number<&Api::DeviceGetPowerUsage, 1000>;
constexpr auto read_instant_power = read_field<NVML_FI_DEV_POWER_INSTANT, 1000>;

nvmlReturn_t read_energy(nvmlDevice_t device, Values& values) {
  unsigned long long millijoules = 0;
  const nvmlReturn_t status = api.DeviceGetTotalEnergyConsumption(device, &millijoules);
  if (status != NVML_SUCCESS) return status;
  const bool has_power = read_instant_power(device, values) == NVML_SUCCESS ||
                         read_power(device, values) == NVML_SUCCESS;
  values = {millijoules / 1e3, has_power ? values[0] : 0};
  return status;
}

nvmlReturn_t read_temperature(nvmlDevice_t device, Values& values) {
  int celsius = 0;
  const nvmlReturn_t status = nvml::get_temperature(device, NVML_TEMPERATURE_GPU, &celsius);
  values[0] = celsius;
  return status;
}

template <nvmlClockType_t kClock>
nvmlReturn_t read_clock(nvmlDevice_t device, Values& values) {
  unsigned megahertz = 0;
  const nvmlReturn_t status = api.DeviceGetClockInfo(device, kClock, &megahertz);
  values[0] = megahertz;
  return status;
}

nvmlReturn_t read_pstate(nvmlDevice_t device, Values& values) {
  nvmlPstates_t state = NVML_PSTATE_UNKNOWN;
  const nvmlReturn_t status = api.DeviceGetPerformanceState(device, &state);
  values[0] = state == NVML_PSTATE_UNKNOWN ? NAN : double(state);
  return status;
}

nvmlReturn_t read_event_reasons(nvmlDevice_t device, Values& values) {
  unsigned long long reasons = 0;
  const nvmlReturn_t status = nvml::get_clocks_event_reasons(device, &reasons);
  values[0] = double(reasons);
  return status;
}

template <nvmlPcieUtilCounter_t kDirection>
nvmlReturn_t read_pcie(nvmlDevice_t device, Values& values) {
  unsigned kilobytes_a_second = 0;
  const nvmlReturn_t status = api.DeviceGetPcieThroughput(device, kDirection, &kilobytes_a_second);
  values[0] = kilobytes_a_second * 1024.0;
  return status;
}

template <auto Api::* kFunction>
nvmlReturn_t read_video_engine(nvmlDevice_t device, Values& values) {
  unsigned percent = 0, period_us = 0;
  const nvmlReturn_t status = (api.*kFunction)(device, &percent, &period_us);
  values[0] = percent;
  return status;
}

template <nvmlMemoryErrorType_t kType>
nvmlReturn_t read_ecc_errors(nvmlDevice_t device, Values& values) {
  unsigned long long count = 0;
  const nvmlReturn_t status = api.DeviceGetTotalEccErrors(device, kType, NVML_VOLATILE_ECC, &count);
  values[0] = double(count);
  return status;
}

const Query kUtilization{read_utilization, Cost::kCached, 20 * kMillisecond};
const Query kMemory{read_memory, Cost::kDriverCall, kMillisecond};
const Query kPower{read_power, Cost::kCached, 20 * kMillisecond};
const Query kInstantPower{read_instant_power, Cost::kCached, 20 * kMillisecond};
const Query kEnergy{read_energy, Cost::kSlow, 100 * kMillisecond, true};
const Query kTemperature{read_temperature, Cost::kCached, 20 * kMillisecond};
const Query kSmClock{read_clock<NVML_CLOCK_SM>, Cost::kCached, 20 * kMillisecond};
const Query kMemoryClock{read_clock<NVML_CLOCK_MEM>, Cost::kCached, 20 * kMillisecond};
const Query kPstate{read_pstate, Cost::kCached, 20 * kMillisecond};
const Query kEventReasons{read_event_reasons, Cost::kCached, 20 * kMillisecond};
const Query kPcieRx{read_pcie<NVML_PCIE_UTIL_RX_BYTES>, Cost::kSlow, 100 * kMillisecond};
const Query kPcieTx{read_pcie<NVML_PCIE_UTIL_TX_BYTES>, Cost::kSlow, 100 * kMillisecond};
const Query kProcessMemory{
    own_process::read_memory, Cost::kDriverCall, 10 * kMillisecond, false, nullptr,
    own_process::kWhyUnknown};
const Query kPowerLimit{read_number<&Api::DeviceGetEnforcedPowerLimit, 1000>, Cost::kCached,
                        100 * kMillisecond};
const Query kMemoryTemperature{read_field<NVML_FI_DEV_MEMORY_TEMP>, Cost::kDriverCall,
                               100 * kMillisecond};
const Query kFan{read_number<&Api::DeviceGetFanSpeed>, Cost::kDriverCall, 100 * kMillisecond};
const Query kEncoder{read_video_engine<&Api::DeviceGetEncoderUtilization>, Cost::kSlow,
                     200 * kMillisecond};
const Query kDecoder{read_video_engine<&Api::DeviceGetDecoderUtilization>, Cost::kSlow,
                     200 * kMillisecond};
const Query kCorrected{read_ecc_errors<NVML_MEMORY_ERROR_TYPE_CORRECTED>, Cost::kDriverCall,
                       500 * kMillisecond};
const Query kUncorrected{read_ecc_errors<NVML_MEMORY_ERROR_TYPE_UNCORRECTED>, Cost::kDriverCall,
                         500 * kMillisecond};
const Query kGpm{gpm::check_support, Cost::kSlow, 100 * kMillisecond, false, gpm::make_reader};

}  // namespace

const std::vector<Metric>& all_metrics() {
  // Never destroyed: sampling threads may outlive main().
  static const auto* metrics = new std::vector<Metric>{
      {"utilization_gpu", "%", 0.2, true, &kUtilization, 0,
       "Share of time in which any kernel ran, however small"},
      {"utilization_memory", "%", 0.2, true, &kUtilization, 1,
       "Share of time in which device memory was read or written"},
      {"memory_used", "B", 0.001, true, &kMemory, 0,
       "Device memory held by all processes, frameworks' pools included"},
      {"memory_free", "B", 0.001, true, &kMemory, 1, "Device memory that can still be allocated"},
      {"memory_total", "B", 0.001, false, &kMemory, 2,
       "All device memory, with the part that the driver reserves"},
      {"power_draw", "W", 0.1, true, &kPower, 0,
       "Board power; on recent GPUs the mean of the last second"},
      {"power_draw_instant", "W", 0.1, true, &kInstantPower, 0, "Board power at the last reading"},
      {"energy", "J", 0.1, false, &kEnergy, 0, "Energy used since sampling began"},
      {"temperature_gpu", "°C", 0.1, true, &kTemperature, 0, "Temperature of the chip"},
      {"clocks_sm", "MHz", 0.1, true, &kSmClock, 0, "Clock of the SMs"},
      {"clocks_mem", "MHz", NAN, false, &kMemoryClock, 0, "Clock of the device memory"},
      {"pstate", "", NAN, false, &kPstate, 0, "Performance state, from 0 (fastest) to 15"},
      {"clocks_event_reasons_active", "", NAN, false, &kEventReasons, 0,
       "Bit mask of the reasons that hold the clocks down"},
      {"pcie_rx", "B/s", 0.1, false, &kPcieRx, 0, "PCIe traffic into the GPU, over 20 ms"},
      {"pcie_tx", "B/s", 0.1, false, &kPcieTx, 0, "PCIe traffic out of the GPU, over 20 ms"},
      {"process_memory", "B", 0.01, false, &kProcessMemory, 0,
       "Device memory held by this process, with its context and its pools"},
      {"power_limit", "W", NAN, false, &kPowerLimit, 0, "The power limit that is enforced"},
      {"temperature_memory", "°C", NAN, false, &kMemoryTemperature, 0,
       "Temperature of the device memory"},
      {"fan_speed", "%", NAN, false, &kFan, 0, "Intended speed of the fan"},
      {"utilization_encoder", "%", 0.2, false, &kEncoder, 0, "Use of the video encoder"},
      {"utilization_decoder", "%", 0.2, false, &kDecoder, 0, "Use of the video decoder"},
      {"ecc_errors_corrected", "", NAN, false, &kCorrected, 0,
       "Corrected ECC errors since the driver was loaded"},
      {"ecc_errors_uncorrected", "", NAN, false, &kUncorrected, 0,
       "Uncorrected ECC errors since the driver was loaded"},
      {"gpm_sm_active", "%", 0.1, false, &kGpm, 0, "Share of the SMs that had a warp"},
      {"gpm_sm_occupancy", "%", 0.1, false, &kGpm, 1, "Resident warps, of the most that fit"},
      {"gpm_tensor_active", "%", 0.1, false, &kGpm, 2,
       "Share of time in which tensor cores worked"},
      {"gpm_dram_active", "%", 0.1, false, &kGpm, 3, "Device memory bandwidth, of its peak"},
  };
  return *metrics;
}

const Metric& find_metric(const std::string& name) {
  for (const Metric& metric : all_metrics()) {
    if (name == metric.name) return metric;
  }
  throw std::invalid_argument("unknown metric " + name);
}

const Metric& lacking_metric() {
  static const Query query{[](nvmlDevice_t, Values&) { return NVML_ERROR_NOT_SUPPORTED; },
                           Cost::kCached, kSecond};
  static const Metric metric{"", "", NAN, false, &query, 0, ""};
  return metric;
}

// A MIG instance answers "invalid argument" to what only a whole GPU has.
bool is_refusal(nvmlReturn_t status) {
  return status == NVML_ERROR_NOT_SUPPORTED || status == NVML_ERROR_NO_PERMISSION ||
         status == NVML_ERROR_FUNCTION_NOT_FOUND || status == NVML_ERROR_INVALID_ARGUMENT ||
         status == NVML_ERROR_DEPRECATED;
}

std::vector<bool> supported_metrics(const std::string& uuid) {
  nvml::ensure_ready();
  nvmlDevice_t device;
  nvml::check(api.DeviceGetHandleByUUID(uuid.c_str(), &device), "nvmlDeviceGetHandleByUUID");
  std::map<const Query*, bool> answers;
  std::vector<bool> supported;
  for (const Metric& metric : all_metrics()) {
    const auto [answer, is_new] = answers.try_emplace(metric.query);
    Values values;
    if (is_new) answer->second = !is_refusal(metric.query->read(device, values));
    supported.push_back(answer->second);
  }
  return supported;
}

}  // namespace pynvmlx::sampling
