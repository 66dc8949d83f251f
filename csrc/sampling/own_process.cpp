#include "sampling/own_process.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <map>

#include "base/clock.h"
#include "discovery/search_paths.h"
#include "drivers/gpus.h"
#include "drivers/nvml_versions.h"

namespace pynvmlx::sampling::own_process {
namespace {

using Processes = std::vector<nvmlProcessInfo_v2_t>;

constexpr int64_t kSearchPauseNs = 250 * kMillisecond;

bool has_pids_of_host() {
  constexpr ino_t kFirstNamespace = 0xEFFFFFFC;  // The kernel's PROC_PID_INIT_INO.
  struct stat link;
  return stat(discovery::system_path("/proc/self/ns/pid").c_str(), &link) == 0 &&
         link.st_ino == kFirstNamespace;
}

// The clients of MPS have a list of their own, and hide behind its server in the other.
nvmlReturn_t list_cuda_processes(nvmlDevice_t device, Processes& processes) {
  if (nvml::get_processes(device, NVML_PROCESS_MODE_MPS, &processes) == NVML_SUCCESS &&
      !processes.empty()) {
    return NVML_SUCCESS;
  }
  return nvml::get_processes(device, NVML_PROCESS_MODE_COMPUTE, &processes);
}

// This process is on every GPU on which it has a context. Only one pid may be.
int64_t search(const std::vector<int>& in_use) {
  const std::vector<Gpu> gpus = visible_gpus();
  std::map<unsigned, size_t> gpus_by_pid;
  for (const int index : in_use) {
    nvmlDevice_t device;
    Processes processes;
    if (nvml::api.DeviceGetHandleByUUID(gpus.at(index).uuid.c_str(), &device) != NVML_SUCCESS ||
        list_cuda_processes(device, processes) != NVML_SUCCESS) {
      return kUnknown;
    }
    for (const auto& process : processes) ++gpus_by_pid[process.pid];
  }
  if (gpus_by_pid.count(getpid())) return getpid();
  const auto is_on_all = [&](const auto& entry) { return entry.second == in_use.size(); };
  if (std::count_if(gpus_by_pid.begin(), gpus_by_pid.end(), is_on_all) != 1) return kUnknown;
  return std::find_if(gpus_by_pid.begin(), gpus_by_pid.end(), is_on_all)->first;
}

Processes::const_iterator find(const Processes& processes, int64_t pid) {
  return std::find_if(processes.begin(), processes.end(),
                      [&](const auto& process) { return process.pid == pid; });
}

}  // namespace

int64_t listed_pid() {
  if (has_pids_of_host()) return getpid();
  static std::atomic<int64_t> found{kUnknown}, found_by{0}, next_search_ns{0};
  if (found_by == getpid() && (found != kUnknown || monotonic_ns() < next_search_ns)) return found;
  const std::vector<int> in_use = cuda::devices_in_use();
  if (in_use.empty()) return kNotListed;
  found = search(in_use);
  found_by = getpid();
  next_search_ns = monotonic_ns() + kSearchPauseNs;
  return found;
}

nvmlReturn_t read_memory(nvmlDevice_t device, Values& values) try {
  Processes processes;
  const nvmlReturn_t status = list_cuda_processes(device, processes);
  values[0] = 0;
  if (status != NVML_SUCCESS || processes.empty()) return status;
  int64_t pid = listed_pid();
  // Its context may be too new to have been found, or may not be a primary one.
  if (pid <= kNotListed && cuda::is_initialised() && find(processes, getpid()) != processes.end()) {
    pid = getpid();
  }
  if (const auto own = find(processes, pid); own != processes.end()) {
    const bool is_known = own->usedGpuMemory != (unsigned long long)NVML_VALUE_NOT_AVAILABLE;
    values[0] = is_known ? double(own->usedGpuMemory) : NAN;
  }
  return pid == kUnknown ? NVML_ERROR_NOT_FOUND : NVML_SUCCESS;
} catch (const std::exception&) {
  return NVML_ERROR_MEMORY;
}

}  // namespace pynvmlx::sampling::own_process
