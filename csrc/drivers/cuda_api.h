#pragma once

#include <cuda.h>

#include <string>
#include <vector>

#include "discovery/search.h"
#include "drivers/symbol.h"

// clang-format off
#define PYNVMLX_CUDA_FUNCTIONS(X) \
  X(CtxGetCurrent) \
  X(CtxPopCurrent_v2) \
  X(CtxPushCurrent_v2) \
  X(CtxRecordEvent) \
  X(CtxSynchronize) \
  X(DeviceGet) \
  X(DeviceGetAttribute) \
  X(DeviceGetCount) \
  X(DeviceGetName) \
  X(DeviceGetPCIBusId) \
  X(DeviceGetUuid_v2) \
  X(DevicePrimaryCtxGetState) \
  X(DevicePrimaryCtxRelease_v2) \
  X(DevicePrimaryCtxRetain) \
  X(DriverGetVersion) \
  X(EventCreate) \
  X(EventDestroy_v2) \
  X(EventQuery) \
  X(Init) \
  X(StreamQuery) \
  X(ThreadExchangeStreamCaptureMode)
// clang-format on

// The CUDA driver. The core never makes a context, and calls cuInit only for the counters and for
// PC sampling: a process that has initialised CUDA can no longer use it in a forked child.
namespace pynvmlx::cuda {

struct Api {
#define X(name) Symbol<decltype(::cu##name), CUDA_ERROR_NOT_INITIALIZED, CUDA_ERROR_NOT_FOUND> name;
  PYNVMLX_CUDA_FUNCTIONS(X)
#undef X
};

extern Api api;

struct Device {
  std::string uuid;  // Its 16 bytes.
  std::string name;
  std::string pci_bus_id;
  int sm_count, compute_major, compute_minor;  // -1 if the driver does not say.
};

void load();
discovery::Report report();

// 13000 for CUDA 13.0.
int driver_version();

// Set while this thread is inside the first cuInit, where the driver must not be called.
inline thread_local bool is_inside_init = false;

// Whether the program has called cuInit, and that is over. This loads no library.
bool is_initialised();

void initialise();

// The numbers of the GPUs whose primary context exists.
std::vector<int> devices_in_use();

// Waits for the work in that GPU's primary context, if it exists. A fault is left for the program.
void synchronize(int index);

// The calling thread's context, and the primary ones that are in use.
std::vector<CUcontext> known_contexts();

// The GPUs in CUDA's order; none unless the program has initialised CUDA.
std::vector<Device> devices();

}  // namespace pynvmlx::cuda
