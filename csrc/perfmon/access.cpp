#include "perfmon/access.h"

#include <pthread.h>

#include <cstdio>
#include <cstdlib>

#include "base/error.h"
#include "drivers/cuda_api.h"

namespace pynvmlx::perfmon {
namespace {

// Decoding a whole burst takes seconds.
constexpr int64_t kExitPatienceNs = 15 * kSecond;

// CUPTI loads its libraries in the first use of each kind. Later uses need no new exit handler.
constexpr int kMostExitHandlers = 16;

constexpr char kWithoutThem[] =
    " From Hopper on, NVML has SM, tensor and DRAM activity without them, at up to 10 Hz: ask for "
    "gpm_sm_active, gpm_tensor_active or gpm_dram_active."
    " Tracing and Trace.busy() need neither them nor any permission, and give busy time at any "
    "rate.";

ForkGuard guard;
std::atomic<void (*)()> earlier_handler{nullptr};

[[maybe_unused]] const int fork_handler =
    pthread_atfork(nullptr, nullptr, [] { guard.reset_in_forked_child(); });

const char* refusal(CUptiResult status) {
  switch (status) {
    case CUPTI_ERROR_INSUFFICIENT_PRIVILEGES:
      return "This user may not read the GPU's performance counters. An administrator can allow it "
             "with the driver's setting NVreg_RestrictProfilingToAdminUsers=0, or in a container "
             "with the capability SYS_ADMIN.";
    case CUPTI_ERROR_VIRTUALIZED_DEVICE_INSUFFICIENT_PRIVILEGES:
    case CUPTI_ERROR_VIRTUALIZED_DEVICE_NOT_SUPPORTED:
      return "The host of this virtual GPU has not enabled its performance counters.";
    case CUPTI_ERROR_MIG_DEVICE_NOT_SUPPORTED:
      return "The performance counters cannot be sampled on a MIG instance.";
    case CUPTI_ERROR_NOT_SUPPORTED:
    case CUPTI_ERROR_INVALID_CHIP_NAME:
    case CUPTI_ERROR_CONFIDENTIAL_COMPUTING_NOT_SUPPORTED:
    case CUPTI_ERROR_CMP_DEVICE_NOT_SUPPORTED:
    case CUPTI_ERROR_SLI_DEVICE_NOT_SUPPORTED:
    case CUPTI_ERROR_WSL_DEVICE_NOT_SUPPORTED:
      return "This CUPTI cannot sample the performance counters of this GPU, as it is set up.";
    default:
      return nullptr;
  }
}

void require_version(uint32_t least, const char* need) {
  cupti::load();
  if (cupti::version() >= least) return;
  throw Error(ErrorKind::kCupti,
              std::string(need) + " or later, and " + cupti::report().path +
                  " is older. Install a newer one with `pip install -U nvidia-cuda-cupti-cu12`, or "
                  "set PYNVMLX_CUPTI_LIBRARY to one.",
              CUPTI_ERROR_API_NOT_IMPLEMENTED, "cuptiGetVersion");
}

}  // namespace

void check(CUptiResult status, const char* function) {
  if (status == CUPTI_ERROR_HARDWARE_BUSY) {
    throw Error(ErrorKind::kProfilerBusy,
                std::string("Another process holds the GPU's performance counters, which serve one "
                            "at a time. Stop it: it may be Nsight, or a monitor such as DCGM "
                            "(`dcgmi profile --pause`).") +
                    kWithoutThem);
  }
  if (const char* why = refusal(status)) {
    throw Error(ErrorKind::kCupti,
                std::string(why) + kWithoutThem + " (" + function + " failed with status " +
                    std::to_string(status) + ".)",
                status, function);
  }
  cupti::check(status, function);
}

void require_counters() {
  require_version(cupti::kVersion12_6, "Hardware counters need CUPTI 12.6");
}

void require_pc_sampling() {
  require_version(cupti::kVersion12_8, "PC sampling needs CUPTI 12.8.1");
}

CUptiResult start_profiler() {
  auto params = PYNVMLX_PARAMS(CUpti_Profiler_Initialize_Params);
  return cupti::api.ProfilerInitialize(&params);
}

void end_profiler() {
  auto params = PYNVMLX_PARAMS(CUpti_Profiler_DeInitialize_Params);
  cupti::api.ProfilerDeInitialize(&params);
}

std::string chip_name(int device) {
  auto params = PYNVMLX_PARAMS(CUpti_Device_GetChipName_Params);
  params.deviceIndex = device;
  PYNVMLX_CALL(DeviceGetChipName, params);
  return params.pChipName;
}

std::vector<uint8_t> available_counters(int device) {
  auto params = PYNVMLX_PARAMS(CUpti_PmSampling_GetCounterAvailability_Params);
  params.deviceIndex = device;
  PYNVMLX_CALL(PmSamplingGetCounterAvailability, params);
  std::vector<uint8_t> image(params.counterAvailabilityImageSize);
  params.pCounterAvailabilityImage = image.data();
  PYNVMLX_CALL(PmSamplingGetCounterAvailability, params);
  return image;
}

std::string lock_name_of(int index) {
  CUdevice device;
  CUuuid uuid;
  if (cuda::api.DeviceGet(&device, index) != CUDA_SUCCESS ||
      cuda::api.DeviceGetUuid_v2(&uuid, device) != CUDA_SUCCESS) {
    throw std::invalid_argument("CUDA has no GPU " + std::to_string(index));
  }
  char digits[2 * sizeof uuid.bytes + 1];
  for (size_t i = 0; i < sizeof uuid.bytes; ++i) {
    std::snprintf(digits + 2 * i, 3, "%02x", static_cast<uint8_t>(uuid.bytes[i]));
  }
  return digits;
}

Claim::Claim(int device) : host_lock_("monitors/" + lock_name_of(device)) {
  if (host_lock_.try_lock()) return;
  throw Error(ErrorKind::kProfilerBusy,
              std::string("The GPU's performance counters serve one sampler at a time, and pynvmlx "
                          "is using them for counters or PC sampling, in this process or another. "
                          "Stop that first.") +
                  kWithoutThem);
}

Entry::Entry() : ForkGuard::Entry(guard) {}

void guard_exit() {
  static std::atomic<int> handlers{0};
  if (handlers >= kMostExitHandlers) return;
  ++handlers;
  std::atexit([] {
    static std::atomic<bool> is_closed{false};
    if (!is_closed.exchange(true)) guard.close(kExitPatienceNs);
  });
  if (const auto reregister = earlier_handler.load()) reregister();
}

void after_guarding_exit(void (*reregister)()) { earlier_handler = reregister; }

}  // namespace pynvmlx::perfmon
