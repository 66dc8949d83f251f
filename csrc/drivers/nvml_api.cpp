#include "drivers/nvml_api.h"

#include <pthread.h>

#include <mutex>

#include "base/error.h"

namespace pynvmlx::nvml {

Api api;

namespace {

std::mutex mutex;
discovery::Report last_search;
std::atomic<decltype(&nvmlErrorString)> error_string{nullptr};
std::atomic<bool> holds_reference{false};

// NVML forgets its state in a forked child, which has to initialise it afresh.
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] {
  new (&mutex) std::mutex;
  holds_reference = false;
});

std::string kernel_module_version() {
  for (const char* file : {"/sys/module/nvidia/version", "/proc/driver/nvidia/version"}) {
    const std::string text = discovery::read_file(discovery::system_path(file));
    for (size_t start = 0; start < text.size();) {
      const size_t end = std::min(text.find_first_of(" \n", start), text.size());
      const std::string word = text.substr(start, end - start);
      if (word.find('.') != word.npos && word.find_first_not_of(".0123456789") == word.npos) {
        return word;
      }
      start = end + 1;
    }
  }
  return "of unknown version";
}

std::string library_version(void* library, const std::string& path) {
  const std::string named = discovery::version_in_name(discovery::real_file_name(path));
  if (named.find('.') != std::string::npos) return named;
  char text[NVML_SYSTEM_NVML_VERSION_BUFFER_SIZE] = {};
  const auto ask = PYNVMLX_FIND(library, nvmlSystemGetNVMLVersion);
  if (!ask || ask(text, sizeof text - 1) != NVML_SUCCESS) return "of unknown version";
  const std::string version = text;  // CUDA's major version, a dot, and then the driver's.
  return version.substr(version.find('.') + 1);
}

const char* cure_for(int status) {
  switch (status) {
    case NVML_ERROR_UNINITIALIZED:
      return "Call pynvmlx.nvml.init() first, and again in a forked child.";
    case NVML_ERROR_NOT_SUPPORTED:
      return "This GPU or driver does not offer it.";
    case NVML_ERROR_NO_PERMISSION:
      return "Check that this user, container or job may open /dev/nvidia*; most settings can be "
             "changed by root alone.";
    case NVML_ERROR_DRIVER_NOT_LOADED:
      return "Run on a machine with a GPU, or load the kernel module (modprobe nvidia).";
    case NVML_ERROR_FUNCTION_NOT_FOUND:
      return "This driver is too old for it; a newer one has it.";
    case NVML_ERROR_GPU_IS_LOST:
      return "The GPU has fallen off the bus; the machine needs a restart.";
    case NVML_ERROR_LIB_RM_VERSION_MISMATCH:
      return "Restart the machine if the driver was just upgraded, or set PYNVMLX_NVML_LIBRARY to "
             "the library of the kernel module's version.";
    default:
      return "";
  }
}

std::string with_cure(std::string message, int status) {
  const std::string cure = cure_for(status);
  return cure.empty() ? message : message + " " + cure;
}

void find_and_init(unsigned flags) {
  int first_failure = NVML_SUCCESS;
  discovery::Wanted wanted{"libnvidia-ml.so", "PYNVMLX_NVML_LIBRARY", {}, {}, {}};
  wanted.search_paths = [&] {
    auto search_paths = discovery::loader_paths(wanted.stem);
    for (const auto& more :
         {discovery::hinted_paths(), discovery::toolkit_paths(), discovery::driver_paths()}) {
      search_paths.insert(search_paths.end(), more.begin(), more.end());
    }
    return search_paths;
  };
  wanted.adopt = [&](void* library, const std::string& path) -> std::string {
    const auto initialise = PYNVMLX_FIND(library, nvmlInitWithFlags);
    const auto describe = PYNVMLX_FIND(library, nvmlErrorString);
    if (!initialise || !describe) return "not NVML: it has no nvmlInitWithFlags";
    const nvmlReturn_t status = initialise(flags);
    if (status != NVML_SUCCESS && first_failure == NVML_SUCCESS) first_failure = status;
    if (status == NVML_ERROR_LIB_RM_VERSION_MISMATCH) {
      return "the library is " + library_version(library, path) + " but the kernel module is " +
             kernel_module_version();
    }
    if (status != NVML_SUCCESS) return describe(status);
#define X(function) api.function.load(library, api.function.name);
    PYNVMLX_NVML_FUNCTIONS(X)
#undef X
    error_string = describe;
    return "";
  };
  last_search = discovery::search(wanted);
  if (!last_search.path.empty()) return;
  if (first_failure != NVML_SUCCESS) {
    throw Error(ErrorKind::kNvml,
                with_cure("NVML is installed but does not start.", first_failure) +
                    " Tried:" + last_search.describe(),
                first_failure, "nvmlInitWithFlags");
  }
  throw Error(ErrorKind::kLibraryNotFound,
              "NVML (libnvidia-ml.so.1) was not found. It comes with the NVIDIA driver: install "
              "that, give the container its GPUs (docker run --gpus all), or set "
              "PYNVMLX_NVML_LIBRARY to the file. Tried:" +
                  last_search.describe());
}

}  // namespace

void init(unsigned flags) {
  std::lock_guard lock(mutex);
  if (last_search.path.empty()) return find_and_init(flags);
  check(api.InitWithFlags(flags), "nvmlInitWithFlags");
}

void ensure_ready() {
  // Another binding that shuts NVML down once too often takes our reference with its own.
  unsigned count;
  if (holds_reference && api.DeviceGetCount_v2(&count) != NVML_ERROR_UNINITIALIZED) return;
  init(0);
  holds_reference = true;
}

bool is_held() { return holds_reference; }

discovery::Report report() {
  std::lock_guard lock(mutex);
  return last_search;
}

std::string status_text(int status) {
  if (const auto describe = error_string.load()) return describe(static_cast<nvmlReturn_t>(status));
  return status == NVML_ERROR_UNINITIALIZED ? "Uninitialized" : "Status " + std::to_string(status);
}

std::string explain(nvmlReturn_t status) {
  return with_cure(status_text(status) + " (status " + std::to_string(status) + ").", status);
}

void check(nvmlReturn_t status, const char* function) {
  if (status == NVML_SUCCESS) return;
  std::string name = function;
  name = name.substr(0, name.find("_v"));
  throw Error(ErrorKind::kNvml, name + " failed: " + explain(status), status, name);
}

}  // namespace pynvmlx::nvml
