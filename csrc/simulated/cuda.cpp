// A libcuda that runs nothing but keeps time. A kernel takes as many nanoseconds as its first
// argument says, and each stream does its work in order. "cuda.devices" lists the GPUs' UUIDs.

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop
#include <dlfcn.h>
#include <pthread.h>
#include <time.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "simulated/script.h"
#include "simulated/tool_interface.h"

using namespace pynvmlx::simulated;

struct CUctx_st {
  uint32_t device;
  bool is_active = false;  // `creating` guards it.
};

struct CUevent_st {
  int64_t end_ns = 0;
};

struct CUgraph_st : Graph {};
struct CUgraphExec_st : Graph {};

struct CUstream_st {
  uint32_t id;
  int64_t busy_until_ns = 0;
  CUgraph capture = nullptr;
  bool is_capture_spoilt = false;
};

namespace {

struct State final : Driver {
  void set_tool(Tool* new_tool) override { tool = new_tool; }

  int64_t idle_ns() {
    std::lock_guard lock(mutex);
    int64_t last_ns = 0;
    for (const CUstream_st& stream : streams) last_ns = std::max(last_ns, stream.busy_until_ns);
    return last_ns;
  }

  void spoil_captures() {
    std::lock_guard lock(mutex);
    for (CUstream_st& stream : streams) stream.is_capture_spoilt |= stream.capture != nullptr;
  }

  void wait_until_idle() override { sleep_ns(idle_ns() - clock_ns(CLOCK_MONOTONIC)); }

  void wait_while_freeing() override {
    while (freeing > 0) sleep_ns(100'000);
  }

  void synchronize() override {
    spoil_captures();
    wait_until_idle();
  }

  uint32_t device_of(CUcontext context) override { return context->device; }

  void keep_history(bool keeps) override {
    std::lock_guard lock(mutex);
    historians += keeps ? 1 : -1;
    if (historians == 0) history.clear();
  }

  std::vector<Work> kernels_after(uint32_t device, int64_t time_ns) override {
    std::lock_guard lock(mutex);
    std::vector<Work> found;
    std::copy_if(history.begin(), history.end(), std::back_inserter(found),
                 [&](const Work& work) { return work.device == device && work.end_ns > time_ns; });
    return found;
  }

  CUctx_st& primary_context(CUdevice device) {
    std::lock_guard lock(mutex);
    while (contexts.size() <= size_t(device)) contexts.push_back({uint32_t(contexts.size())});
    return contexts[device];
  }

  std::atomic<Tool*> tool{nullptr};
  std::atomic<bool> is_initialised{false}, is_forked{false};
  std::mutex mutex;
  std::mutex creating;
  std::atomic<int> freeing{0};
  std::deque<CUctx_st> contexts;
  int historians = 0;
  std::vector<Work> history;
  std::deque<CUstream_st> streams{{7}};
  std::deque<CUgraph_st> graphs;
  std::deque<CUgraphExec_st> executables;
  uint32_t last_graph = 0;
  std::set<std::string> kernels;
  std::map<CUdeviceptr, size_t> allocations;
  size_t allocated_bytes = 0;
  CUdeviceptr next_address = 0x7000'0000'0000;
};

State& state = *new State;
thread_local CUcontext current_context = nullptr, context_below = nullptr;

[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] {
  if (state.is_initialised.exchange(false)) state.is_forked = true;
});

// Tells the tool of the start and the end of an API call.
class Traced {
 public:
  explicit Traced(CUpti_CallbackId call, const void* arguments = nullptr)
      : tool(state.tool), call_(call), arguments_(arguments) {
    if (tool) tool->on_enter(call_, arguments_, current_context);
  }
  ~Traced() {
    if (tool) tool->on_exit(call_, arguments_, status_);
  }
  CUresult fail(CUresult status) { return status_ = status; }

  Tool* const tool;

 private:
  const CUpti_CallbackId call_;
  const void* const arguments_;
  CUresult status_ = CUDA_SUCCESS;
};

#define TRACED_AS(function, arguments)                          \
  Traced traced(CUPTI_DRIVER_TRACE_CBID_##function, arguments); \
  if (!current_context || !state.is_initialised) return traced.fail(CUDA_ERROR_INVALID_CONTEXT)
#define TRACED(function) TRACED_AS(function, nullptr)
#define TRACED_WITH(function, ...)            \
  const function##_params given{__VA_ARGS__}; \
  TRACED_AS(function, &given)

size_t aligned(size_t bytes) { return (bytes + 511) / 512 * 512; }

// All GPUs together have "cuda.memory_bytes", if that is set.
bool take_memory(CUdeviceptr* address, size_t bytes) {
  const size_t capacity = number("cuda.memory_bytes", INT64_MAX);
  std::lock_guard lock(state.mutex);
  if (bytes > capacity - std::min(capacity, state.allocated_bytes)) return false;
  *address = std::exchange(state.next_address, state.next_address + aligned(bytes));
  state.allocations[*address] = bytes;
  state.allocated_bytes += bytes;
  return true;
}

std::optional<size_t> return_memory(CUdeviceptr address) {
  std::lock_guard lock(state.mutex);
  const auto allocation = state.allocations.extract(address);
  if (!allocation) return std::nullopt;
  state.allocated_bytes -= allocation.mapped();
  return allocation.mapped();
}

CUstream_st& or_default(CUstream stream) { return stream ? *stream : state.streams.front(); }

void plan(Work& work, CUstream_st& stream) {
  work.start_ns = std::max(stream.busy_until_ns, clock_ns(CLOCK_MONOTONIC)) + 100;
  work.end_ns = stream.busy_until_ns = work.start_ns + work.duration_ns;
  work.device = current_context->device;
  work.stream = stream.id;
  if (state.historians > 0 && work.kind == Work::kKernel) state.history.push_back(work);
}

CUresult submit(const Traced& traced, Work work, CUstream handle, bool waits = false) {
  std::unique_lock lock(state.mutex);
  CUstream_st& stream = or_default(handle);
  if (stream.capture) {
    work.node = uint64_t{stream.capture->id} << 32 | stream.capture->nodes.size();
    stream.capture->nodes.push_back(work);
    lock.unlock();
    if (traced.tool) traced.tool->on_node(work.node, 0);
    return CUDA_SUCCESS;
  }
  plan(work, stream);
  lock.unlock();
  if (traced.tool) traced.tool->on_work(work);
  if (waits) sleep_ns(work.end_ns - clock_ns(CLOCK_MONOTONIC));
  return CUDA_SUCCESS;
}

Work transfer(Work::Kind kind, size_t bytes) {
  Work work{};
  work.kind = kind;
  work.bytes = bytes;
  work.duration_ns = 1000 + bytes / 50;
  return work;
}

// Cloning and instantiating make a graph with an id of its own, and so for each child graph.
template <class Copy>
Copy* copy_graph(Tool* tool, const Graph& graph, std::deque<Copy>& copies) {
  std::unique_lock lock(state.mutex);
  Copy& copy = copies.emplace_back(Copy{{++state.last_graph, graph.nodes, {}}});
  lock.unlock();
  for (Work& work : copy.nodes) {
    if (work.kind == Work::kChildGraph) {
      copy.children.push_back(
          copy_graph(tool, *graph.children[copy.children.size()], state.graphs));
    }
    const uint64_t original =
        std::exchange(work.node, uint64_t{copy.id} << 32 | uint32_t(work.node));
    if (tool) tool->on_node(work.node, original);
  }
  return &copy;
}

// The nodes of child graphs are numbered on from those of the executable graph.
void append_children(const Graph& graph, Graph& executable) {
  for (const Graph* child : graph.children) {
    for (Work work : child->nodes) {
      work.node = uint64_t{executable.id} << 32 | executable.nodes.size();
      executable.nodes.push_back(work);
    }
    append_children(*child, executable);
  }
}

thread_local bool is_injecting = false;

void inject_tool() {
  static std::once_flag once;
  std::call_once(once, [] {
    const char* path = std::getenv("CUDA_INJECTION64_PATH");
    void* tool = path && *path ? dlopen(path, RTLD_NOW) : nullptr;
    void* entry = tool ? dlsym(tool, "InitializeInjection") : nullptr;
    is_injecting = true;
    if (entry) reinterpret_cast<int (*)()>(entry)();
    is_injecting = false;
  });
}

}  // namespace

PYNVMLX_EXPORT Driver* pynvmlx_simulated_driver() { return &state; }

CUresult cuInit(unsigned) {
  if (state.is_forked) return CUDA_ERROR_NOT_INITIALIZED;
  if (const int status = enter("cuInit")) return CUresult(status);
  inject_tool();
  if (list("cuda.devices").empty()) return CUDA_ERROR_NO_DEVICE;
  state.is_initialised = true;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult status, const char** name) {
  *name = status == CUDA_ERROR_NO_DEVICE ? "CUDA_ERROR_NO_DEVICE" : "CUDA_ERROR_SIMULATED";
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
  *version = number("*.nvmlSystemGetCudaDriverVersion_v2");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  if (is_injecting) crash("a call to the driver from inside cuInit");
  *count = list("cuda.devices").size();
  return state.is_initialised ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuDeviceGet(CUdevice* device, int index) {
  *device = index;
  return size_t(index) < list("cuda.devices").size() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
  std::string digits = list("cuda.devices").at(device).substr(4);
  digits.erase(std::remove(digits.begin(), digits.end(), '-'), digits.end());
  for (int i = 0; i < 16; ++i) uuid->bytes[i] = std::stoi(digits.substr(2 * i, 2), nullptr, 16);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  *value = attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT       ? 132
           : attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 9
           : attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? 0
                                                                       : -1;
  return *value >= 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetName(char* name, int length, CUdevice) {
  std::snprintf(name, length, "%s", text("*.nvmlDeviceGetName").value_or("").c_str());
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char* bus_id, int length, CUdevice device) {
  std::snprintf(bus_id, length, "0000:%02X:00.0", device + 1);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  if (!state.is_initialised) return CUDA_ERROR_NOT_INITIALIZED;
  *context = &state.primary_context(device);
  std::lock_guard lock(state.creating);
  Tool* tool = state.tool;
  if (!std::exchange((*context)->is_active, true) && tool) tool->on_context(*context, true);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice) { return CUDA_SUCCESS; }

CUresult cuDevicePrimaryCtxReset_v2(CUdevice device) {
  CUctx_st& context = state.primary_context(device);
  std::lock_guard lock(state.creating);
  Tool* tool = state.tool;
  if (std::exchange(context.is_active, false) && tool) tool->on_context(&context, false);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned*, int* is_active) {
  const CUctx_st& context = state.primary_context(device);
  std::lock_guard lock(state.creating);
  *is_active = context.is_active;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
  context_below = std::exchange(current_context, context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext* context) {
  *context = std::exchange(current_context, context_below);
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  current_context = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  if (!state.is_initialised) return CUDA_ERROR_NOT_INITIALIZED;
  const Traced traced(CUPTI_DRIVER_TRACE_CBID_cuCtxGetCurrent);
  *context = current_context;
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
  TRACED(cuCtxSynchronize);
  state.synchronize();
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* event, unsigned) {
  *event = new CUevent_st;
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent event) {
  delete event;
  return CUDA_SUCCESS;
}

CUresult cuCtxRecordEvent(CUcontext, CUevent event) {
  state.spoil_captures();
  event->end_ns = state.idle_ns();
  return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
  return clock_ns(CLOCK_MONOTONIC) >= event->end_ns ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

// Their own header comes with another of NVIDIA's packages.
PYNVMLX_EXPORT CUresult cuProfilerStart() {
  TRACED(cuProfilerStart);
  return CUDA_SUCCESS;
}

PYNVMLX_EXPORT CUresult cuProfilerStop() {
  TRACED(cuProfilerStop);
  return CUDA_SUCCESS;
}

// A cubin's size is not passed, so "cubin_bytes" gives it.
CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  if (Tool* tool = state.tool)
    tool->on_module(static_cast<const char*>(image), number("cubin_bytes"));
  *module = reinterpret_cast<CUmodule>(&state);
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char* name) {
  std::lock_guard lock(state.mutex);
  const char* kept = state.kernels.insert(name).first->c_str();
  *function = reinterpret_cast<CUfunction>(const_cast<char*>(kept));
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** arguments, void** extra) {
  TRACED_WITH(cuLaunchKernel, function, grid_x, grid_y, grid_z, block_x, block_y, block_z,
              shared_bytes, stream, arguments, extra);
  if (block_x * block_y * block_z > 1024) return traced.fail(CUDA_ERROR_INVALID_VALUE);
  const Work work{Work::kKernel,
                  reinterpret_cast<const char*>(function),
                  {grid_x, grid_y, grid_z},
                  {block_x, block_y, block_z},
                  shared_bytes,
                  0,
                  std::max<int64_t>(*static_cast<int64_t*>(arguments[0]), 100),
                  0,
                  0,
                  0,
                  0,
                  0,
                  0};
  return submit(traced, work, stream);
}

CUresult cuMemAlloc_v2(CUdeviceptr* address, size_t bytes) {
  TRACED_WITH(cuMemAlloc_v2, address, bytes);
  if (!take_memory(address, bytes)) return traced.fail(CUDA_ERROR_OUT_OF_MEMORY);
  if (traced.tool) traced.tool->on_memory(false, *address, bytes, current_context->device);
  return CUDA_SUCCESS;
}

CUresult cuMemAllocManaged(CUdeviceptr* address, size_t bytes, unsigned flags) {
  TRACED_WITH(cuMemAllocManaged, address, bytes, flags);
  return take_memory(address, bytes) ? CUDA_SUCCESS : traced.fail(CUDA_ERROR_OUT_OF_MEMORY);
}

CUresult cuMemAllocPitch_v2(CUdeviceptr* address, size_t* pitch, size_t width, size_t height,
                            unsigned element_bytes) {
  TRACED_WITH(cuMemAllocPitch_v2, address, pitch, width, height, element_bytes);
  *pitch = aligned(width);
  return take_memory(address, *pitch * height) ? CUDA_SUCCESS
                                               : traced.fail(CUDA_ERROR_OUT_OF_MEMORY);
}

CUresult cuMemAllocAsync(CUdeviceptr* address, size_t bytes, CUstream stream) {
  TRACED_WITH(cuMemAllocAsync, address, bytes, stream);
  return take_memory(address, bytes) ? CUDA_SUCCESS : traced.fail(CUDA_ERROR_OUT_OF_MEMORY);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  TRACED_WITH(cuMemFreeAsync, address, stream);
  return return_memory(address) ? CUDA_SUCCESS : traced.fail(CUDA_ERROR_INVALID_VALUE);
}

CUresult cuMemFree_v2(CUdeviceptr address) {
  TRACED_WITH(cuMemFree_v2, address);
  ++state.freeing;
  state.wait_until_idle();
  --state.freeing;
  const std::optional<size_t> bytes = return_memory(address);
  if (!bytes) return traced.fail(CUDA_ERROR_INVALID_VALUE);
  if (traced.tool) traced.tool->on_memory(true, address, *bytes, current_context->device);
  return CUDA_SUCCESS;
}

// A handle is an address of its own, which mapping does not keep alive.
CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t bytes,
                     const CUmemAllocationProp* properties, unsigned long long flags) {
  TRACED_WITH(cuMemCreate, handle, bytes, properties, flags);
  return take_memory(handle, bytes) ? CUDA_SUCCESS : traced.fail(CUDA_ERROR_OUT_OF_MEMORY);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  TRACED_WITH(cuMemRelease, handle);
  return return_memory(handle) ? CUDA_SUCCESS : traced.fail(CUDA_ERROR_INVALID_VALUE);
}

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t bytes, size_t, CUdeviceptr,
                             unsigned long long) {
  std::lock_guard lock(state.mutex);
  *address = std::exchange(state.next_address, state.next_address + aligned(bytes));
  return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags) {
  TRACED_WITH(cuMemMap, address, bytes, offset, handle, flags);
  return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
  TRACED_WITH(cuMemUnmap, address, bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr, const void*, size_t bytes) {
  TRACED(cuMemcpyHtoD_v2);
  return submit(traced, transfer(Work::kUpload, bytes), nullptr, true);
}

CUresult cuMemcpyDtoH_v2(void*, CUdeviceptr, size_t bytes) {
  TRACED(cuMemcpyDtoH_v2);
  return submit(traced, transfer(Work::kDownload, bytes), nullptr, true);
}

CUresult cuMemsetD8Async(CUdeviceptr, unsigned char, size_t bytes, CUstream stream) {
  TRACED(cuMemsetD8Async);
  return submit(traced, transfer(Work::kMemset, bytes), stream);
}

CUresult cuStreamCreate(CUstream* stream, unsigned) {
  std::lock_guard lock(state.mutex);
  *stream = &state.streams.emplace_back(CUstream_st{uint32_t(12 + state.streams.size())});
  return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream) {
  std::lock_guard lock(state.mutex);
  const bool is_idle = clock_ns(CLOCK_MONOTONIC) >= or_default(stream).busy_until_ns;
  return is_idle ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamSynchronize(CUstream stream) {
  TRACED(cuStreamSynchronize);
  std::unique_lock lock(state.mutex);
  const int64_t idle_ns = or_default(stream).busy_until_ns;
  lock.unlock();
  sleep_ns(idle_ns - clock_ns(CLOCK_MONOTONIC));
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode) {
  TRACED(cuStreamBeginCapture_v2);
  std::lock_guard lock(state.mutex);
  stream->capture = &state.graphs.emplace_back();
  stream->capture->id = ++state.last_graph;
  stream->is_capture_spoilt = false;
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  TRACED(cuStreamEndCapture);
  std::lock_guard lock(state.mutex);
  *graph = stream->capture;
  stream->capture = nullptr;
  return stream->is_capture_spoilt ? traced.fail(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)
                                   : CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  TRACED(cuGraphInstantiateWithFlags);
  *executable = copy_graph(traced.tool, *graph, state.executables);
  append_children(**executable, **executable);
  if (traced.tool) traced.tool->on_graph_instantiated((*executable)->id);
  return CUDA_SUCCESS;
}

CUresult cuGraphClone(CUgraph* clone, CUgraph graph) {
  *clone = copy_graph(state.tool, *graph, state.graphs);
  return CUDA_SUCCESS;
}

CUresult cuGraphAddChildGraphNode(CUgraphNode* node, CUgraph graph, const CUgraphNode*, size_t,
                                  CUgraph child) {
  graph->children.push_back(copy_graph(state.tool, *child, state.graphs));
  Work work{};
  work.kind = Work::kChildGraph;
  work.node = uint64_t{graph->id} << 32 | graph->nodes.size();
  graph->nodes.push_back(work);
  *node = reinterpret_cast<CUgraphNode>(work.node);
  if (Tool* tool = state.tool) tool->on_node(work.node, 0);
  return CUDA_SUCCESS;
}

CUresult cuGraphAddDependencies_v2(CUgraph, const CUgraphNode*, const CUgraphNode*,
                                   const CUgraphEdgeData*, size_t) {
  return CUDA_SUCCESS;
}

CUresult cuGraphExecUpdate_v2(CUgraphExec executable, CUgraph graph, CUgraphExecUpdateResultInfo*) {
  TRACED_WITH(cuGraphExecUpdate_v2, executable, graph, nullptr);
  for (size_t i = 0; i < executable->nodes.size(); ++i) {
    const uint64_t id = executable->nodes[i].node;
    executable->nodes[i] = graph->nodes.at(i);
    executable->nodes[i].node = id;
  }
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  TRACED_WITH(cuGraphLaunch, executable, stream);
  std::vector<Work> nodes;
  std::copy_if(executable->nodes.begin(), executable->nodes.end(), std::back_inserter(nodes),
               [](const Work& node) { return node.kind != Work::kChildGraph; });
  std::unique_lock lock(state.mutex);
  for (Work& node : nodes) {
    plan(node, or_default(stream));
    node.graph = executable->id;
  }
  lock.unlock();
  const bool is_sound =
      !traced.tool || traced.tool->on_graph_launch(nodes.data(), nodes.size(), executable->id);
  return is_sound ? CUDA_SUCCESS : CUDA_ERROR_ILLEGAL_ADDRESS;
}
