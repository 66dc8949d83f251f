#include "drivers/cuda_api.h"

#include <pthread.h>

#include <algorithm>
#include <filesystem>
#include <mutex>

#include "base/error.h"
#include "drivers/nvml_api.h"

namespace pynvmlx::cuda {

Api api;

namespace {

constexpr char kStem[] = "libcuda.so";

std::mutex mutex;
discovery::Report last_search;

// Remembered, so that asking does not show up among a trace's API calls.
std::atomic<bool> was_initialised{false};

[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] {
  new (&mutex) std::mutex;
  was_initialised = false;
});

discovery::SearchPaths search_paths() {
  auto search_paths = discovery::loader_paths(kStem);
  if (const std::filesystem::path nvml = nvml::report().path; !nvml.empty()) {
    search_paths.push_back({nvml.parent_path(), "beside NVML"});
  }
  for (const auto& more : {discovery::hinted_paths(), discovery::driver_paths()}) {
    search_paths.insert(search_paths.end(), more.begin(), more.end());
  }
  return search_paths;
}

std::string adopt(void* library, const std::string&) {
  const auto get_version = PYNVMLX_FIND(library, cuDriverGetVersion);
  if (!get_version) return "not the CUDA driver: it has no cuDriverGetVersion";
  int version = 0;
  if (const CUresult status = get_version(&version); status != CUDA_SUCCESS) {
    return "cuDriverGetVersion answers status " + std::to_string(status);
  }
#define X(name) api.name.load(library, "cu" #name);
  PYNVMLX_CUDA_FUNCTIONS(X)
#undef X
  return "";
}

bool try_load() {
  std::lock_guard lock(mutex);
  if (last_search.path.empty()) {
    last_search = discovery::search({kStem, "PYNVMLX_CUDA_LIBRARY", search_paths, {}, adopt});
  }
  return !last_search.path.empty();
}

bool is_in_process() {
  const auto paths = discovery::loaded_libraries();
  return std::any_of(paths.begin(), paths.end(), [](const std::string& path) {
    return path.find(std::string("/") + kStem) != std::string::npos;
  });
}

}  // namespace

void load() {
  if (try_load()) return;
  throw Error(ErrorKind::kLibraryNotFound,
              "The CUDA driver (libcuda.so.1) was not found. It comes with the NVIDIA driver: "
              "install that, give the container its GPUs (docker run --gpus all), or set "
              "PYNVMLX_CUDA_LIBRARY to the file. Tried:" +
                  report().describe());
}

discovery::Report report() {
  std::lock_guard lock(mutex);
  return last_search;
}

int driver_version() {
  load();
  int version = 0;
  api.DriverGetVersion(&version);
  return version;
}

bool is_initialised() {
  if (is_inside_init) return false;
  if (!api.DeviceGetCount.exists() && !(is_in_process() && try_load())) return false;
  int count;
  if (!was_initialised && api.DeviceGetCount(&count) == CUDA_SUCCESS) was_initialised = true;
  return was_initialised;
}

void initialise() {
  load();
  if (is_initialised()) return;
  const CUresult status = api.Init(0);
  if (status == CUDA_SUCCESS) return;
  throw Error(ErrorKind::kOther,
              "cuInit failed with status " + std::to_string(status) +
                  ". Check that CUDA sees a GPU, and that this process was not forked from one "
                  "that had used CUDA.");
}

std::vector<int> devices_in_use() {
  int count = 0;
  if (!is_initialised() || api.DeviceGetCount(&count) != CUDA_SUCCESS) return {};
  std::vector<int> found;
  for (int index = 0; index < count; ++index) {
    CUdevice device = index;
    unsigned flags;
    int is_active = 0;
    api.DeviceGet(&device, index);
    api.DevicePrimaryCtxGetState(device, &flags, &is_active);
    if (is_active) found.push_back(index);
  }
  return found;
}

void synchronize(int index) {
  const std::vector<int> in_use = devices_in_use();
  CUdevice device = index;
  CUcontext context;
  if (std::find(in_use.begin(), in_use.end(), index) == in_use.end() ||
      api.DeviceGet(&device, index) != CUDA_SUCCESS ||
      api.DevicePrimaryCtxRetain(&context, device) != CUDA_SUCCESS) {
    return;
  }
  if (api.CtxPushCurrent_v2(context) == CUDA_SUCCESS) {
    api.CtxSynchronize();
    api.CtxPopCurrent_v2(&context);
  }
  api.DevicePrimaryCtxRelease_v2(device);
}

std::vector<CUcontext> known_contexts() {
  std::vector<CUcontext> found;
  CUcontext context = nullptr;
  if (is_initialised() && api.CtxGetCurrent(&context) == CUDA_SUCCESS && context) {
    found.push_back(context);
  }
  for (const int index : devices_in_use()) {
    CUdevice device = index;
    api.DeviceGet(&device, index);
    if (api.DevicePrimaryCtxRetain(&context, device) != CUDA_SUCCESS) continue;
    api.DevicePrimaryCtxRelease_v2(device);
    if (found.empty() || context != found[0]) found.push_back(context);
  }
  return found;
}

std::vector<Device> devices() {
  int count = 0;
  if (!is_initialised() || api.DeviceGetCount(&count) != CUDA_SUCCESS) return {};
  std::vector<Device> found;
  for (int index = 0; index < count; ++index) {
    CUdevice device = index;
    CUuuid uuid{};
    char name[256] = {}, bus_id[32] = {};
    api.DeviceGet(&device, index);
    api.DeviceGetUuid_v2(&uuid, device);
    api.DeviceGetName(name, sizeof name - 1, device);
    api.DeviceGetPCIBusId(bus_id, sizeof bus_id - 1, device);
    const auto attribute = [&](CUdevice_attribute which) {
      int value;
      return api.DeviceGetAttribute(&value, which, device) == CUDA_SUCCESS ? value : -1;
    };
    found.push_back({std::string(uuid.bytes, sizeof uuid.bytes), name, bus_id,
                     attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
                     attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
                     attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)});
  }
  return found;
}

}  // namespace pynvmlx::cuda
