#include "drivers/cupti_api.h"

#include <pthread.h>

#include <cstdlib>
#include <filesystem>
#include <mutex>

#include "base/error.h"
#include "drivers/cuda_api.h"
#include "drivers/nvml_api.h"

namespace pynvmlx::cupti {

Api api;

namespace {

std::mutex mutex;
discovery::Report last_search;
std::atomic<uint32_t> loaded_version{0};

[[maybe_unused]] const int fork_handler =
    pthread_atfork(nullptr, nullptr, [] { new (&mutex) std::mutex; });

// Why CUPTI 13 cannot work here, or nothing.
std::string obstacle_to_13() {
  const int driver = cuda::driver_version();
  if (driver < 13000) {
    return "CUPTI 13 needs a driver for CUDA 13, and this one is for " +
           std::to_string(driver / 1000) + "." + std::to_string(driver % 1000 / 10);
  }
  try {
    nvml::ensure_ready();
  } catch (const Error&) {
    return "";  // Tracing needs no NVML, and CUPTI will speak up if the GPU is too old.
  }
  // A GPU that only drives the display should not decide, so one that is new enough will do.
  unsigned count = 0;
  nvml::api.DeviceGetCount_v2(&count);
  std::string obstacle;
  for (unsigned index = 0; index < count; ++index) {
    nvmlDevice_t device;
    int major, minor;
    if (nvml::api.DeviceGetHandleByIndex_v2(index, &device) != NVML_SUCCESS ||
        nvml::api.DeviceGetCudaComputeCapability(device, &major, &minor) != NVML_SUCCESS) {
      continue;
    }
    if (major * 10 + minor >= 75) return "";
    obstacle = "CUPTI 13 needs compute capability 7.5, and this GPU has " + std::to_string(major) +
               "." + std::to_string(minor);
  }
  return obstacle;
}

discovery::SearchPaths search_paths() {
  auto search_paths = discovery::wheel_paths();
  for (const auto& more : {discovery::loader_paths("libcupti.so"), discovery::hinted_paths(),
                           discovery::toolkit_paths()}) {
    search_paths.insert(search_paths.end(), more.begin(), more.end());
  }
  return search_paths;
}

std::string likely_holders() {
  struct Tool {
    const char* library;
    const char* advice;
  };
  static constexpr Tool kTools[] = {
      {"ToolsInjection", "Nsight Systems: run the program without nsys"},
      {"libcuda-injection", "Nsight Compute: run the program without ncu"},
      {"libsanitizer-collection", "Compute Sanitizer: run the program without it"},
      {"libcudadebugger", "cuda-gdb: run the program without it"},
      {"libpynvmlx-", "another version of pynvmlx in this process: use only one"},
      {"libtorch_cuda",
       "torch.profiler, which keeps CUPTI even after it stops: stop it, and run the program with "
       "TEARDOWN_CUPTI=1 so that it lets go at the next CUDA call"},
      {"libproton", "Triton's Proton: call proton.finalize() first"},
      {"xla_cuda_plugin", "jax.profiler: call jax.profiler.stop_trace() first"},
  };
  const auto loaded = discovery::loaded_libraries();
  const std::string own = std::filesystem::path(discovery::core_library_path()).filename();
  std::string holders;
  for (const Tool& tool : kTools) {
    for (const std::filesystem::path path : loaded) {
      const std::string name = path.filename();
      if (name == own || name.find(tool.library) == std::string::npos) continue;
      holders += std::string("\n  ") + tool.advice;
      break;
    }
  }
  if (!holders.empty()) return " The likely holder:" + holders;
  return " Stop that profiler first (torch.profiler also needs TEARDOWN_CUPTI=1), or run the "
         "program without nsys, ncu or cuda-gdb.";
}

const char* cure_for(CUptiResult status) {
  switch (status) {
    case CUPTI_ERROR_NOT_INITIALIZED:
    case CUPTI_ERROR_INVALID_DEVICE:
    case CUPTI_ERROR_NOT_COMPATIBLE:
      return " Check that CUDA works in this process and sees a GPU, and that this CUPTI is new "
             "enough for that GPU; `pynvmlx doctor` shows both.";
    case CUPTI_ERROR_INSUFFICIENT_PRIVILEGES:
      return " An administrator has to allow profiling (NVreg_RestrictProfilingToAdminUsers=0).";
    case CUPTI_ERROR_API_NOT_IMPLEMENTED:
      return " This CUPTI is too old for it; install a newer one.";
    default:
      return "";
  }
}

}  // namespace

void load() {
  std::lock_guard lock(mutex);
  if (!last_search.path.empty()) return;
  cuda::load();  // Without a driver CUPTI crashes, even in cuptiGetVersion.
  const std::string obstacle = obstacle_to_13();
  const auto judge_major = [&](int major) -> std::string {
    if (major == 13) return obstacle;
    return major == 12 ? "" : "pynvmlx works with CUPTI 12 and 13 only";
  };
  const auto screen = [&](const std::string& file_name) {
    // A toolkit's real file is named for a year, which says nothing of the major version.
    const int major = std::atoi(discovery::version_in_name(file_name).c_str());
    return major == 0 || major > 2000 ? "" : judge_major(major);
  };
  const auto adopt = [&](void* library, const std::string&) -> std::string {
    const auto get_version = PYNVMLX_FIND(library, cuptiGetVersion);
    uint32_t version = 0;
    if (!get_version) return "not CUPTI: it has no cuptiGetVersion";
    if (get_version(&version) != CUPTI_SUCCESS) return "cuptiGetVersion fails";
    std::string reason = judge_major(version >= kVersion13_0   ? version / 10000
                                     : version >= kVersion12_0 ? 12
                                                               : 11);
    if (!reason.empty()) return reason;
#define X(name) api.name.load(library, "cupti" #name);
    PYNVMLX_CUPTI_FUNCTIONS(X)
#undef X
    loaded_version = version;
    return "";
  };
  last_search =
      discovery::search({"libcupti.so", "PYNVMLX_CUPTI_LIBRARY", search_paths, screen, adopt});
  if (!last_search.path.empty()) return;
  throw Error(
      ErrorKind::kLibraryNotFound,
      std::string("No usable CUPTI (libcupti.so) was found. Install it with `pip install ") +
          (obstacle.empty() ? "'nvidia-cuda-cupti==13.*'" : "nvidia-cuda-cupti-cu12") +
          "`, or set PYNVMLX_CUPTI_LIBRARY to the file. Tried:" + last_search.describe());
}

discovery::Report report() {
  std::lock_guard lock(mutex);
  return last_search;
}

uint32_t version() { return loaded_version; }

void check(CUptiResult status, const char* function) {
  if (status == CUPTI_SUCCESS) return;
  if (status == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) {
    throw Error(
        ErrorKind::kProfilerBusy,
        "Another profiler holds CUPTI, which serves one tool a process." + likely_holders());
  }
  const char* name = nullptr;
  if (api.GetResultString(status, &name) != CUPTI_SUCCESS || !name) name = "an unknown error";
  throw Error(ErrorKind::kCupti,
              std::string(function) + " failed: " + name + " (status " + std::to_string(status) +
                  ")." + cure_for(status),
              status, function);
}

}  // namespace pynvmlx::cupti
