// A libcupti over the simulated driver, with the waits and the crashes seen in the real one.

#pragma GCC visibility push(default)
#include <cupti.h>
#pragma GCC visibility pop
#include <dlfcn.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include <atomic>
#include <cstddef>
#include <cstring>
#include <set>
#include <utility>

#include "simulated/activity_buffers.h"
#include "simulated/perfmon.h"
#include "simulated/script.h"

namespace pynvmlx::simulated {

Driver& driver() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  void* getter = library ? dlsym(library, "pynvmlx_simulated_driver") : nullptr;
  if (!getter) crash("CUPTI was used with no driver");
  return *reinterpret_cast<GetDriver>(getter)();
}

// "clock" is the id of the clock that CUPTI follows; the default, 0, is CLOCK_REALTIME.
int64_t clock_shift_ns() {
  const int clock = number("clock");
  for (;;) {
    const int64_t before = clock_ns(CLOCK_MONOTONIC);
    const int64_t shift = clock_ns(clock) - before;
    if (clock_ns(CLOCK_MONOTONIC) - before < 5000) return shift;
  }
}

}  // namespace pynvmlx::simulated

namespace {

using namespace pynvmlx::simulated;

#define CALL(name) {CUPTI_DRIVER_TRACE_CBID_##name, #name}
const std::pair<CUpti_CallbackId, const char*> kCalls[] = {
    CALL(cuCtxGetCurrent),
    CALL(cuCtxSynchronize),
    CALL(cuLaunchKernel),
    CALL(cuMemAlloc_v2),
    CALL(cuMemFree_v2),
    CALL(cuMemcpyHtoD_v2),
    CALL(cuMemcpyDtoH_v2),
    CALL(cuMemsetD8Async),
    CALL(cuStreamSynchronize),
    CALL(cuStreamBeginCapture_v2),
    CALL(cuStreamEndCapture),
    CALL(cuGraphLaunch),
    CALL(cuGraphExecUpdate_v2),
    CALL(cuGraphInstantiateWithFlags),
    CALL(cuProfilerStart),
    CALL(cuProfilerStop),
    CALL(cuMemAllocAsync),
    CALL(cuMemFreeAsync),
    CALL(cuMemAllocManaged),
    CALL(cuMemAllocPitch_v2),
    CALL(cuMemCreate),
    CALL(cuMemRelease),
    CALL(cuMemMap),
    CALL(cuMemUnmap),
};

const char* name_of(CUpti_CallbackId id) {
  for (const auto& [known, name] : kCalls) {
    if (known == id) return name;
  }
  return nullptr;
}

bool is_launch(CUpti_CallbackId id) {
  const char* name = name_of(id);
  return name && (std::strstr(name, "Launch") || std::strstr(name, "Memcpy"));
}

bool waits_when_disabling() { return number("cuptiGetVersion") <= 130000; }

struct CurrentCall {
  uint32_t attachment;  // The one in which it began, or 0.
  uint32_t correlation;
  uint64_t start;
  int64_t shift_ns;
  CUcontext context;
  bool is_nested = false, is_launch = false;
  bool was_announced = false;  // Its entry has had a callback, and its exit has not.

  uint64_t now() const { return clock_ns(CLOCK_MONOTONIC) + shift_ns; }
};
thread_local CurrentCall current;

struct Cupti final : Tool {
  void attach() {
    if (attachment != 0) return;
    driver().wait_until_idle();
    next_correlation = number("first_correlation", 1);
    attachment = ++attachments;
    driver().set_tool(this);
  }

  // A call that began before CUPTI was attached has an id that will be given out again.
  bool sees_call() const { return current.attachment != 0 && current.attachment == attachment; }
  bool is_on(CUpti_ActivityKind kind) const { return kinds >> kind & 1 && sees_call(); }

  // Later releases keep to whole graphs, even once that kind is switched off.
  bool stays_whole() const { return chose_whole && number("cuptiGetVersion") >= 130500; }

  void call_back(CUpti_CallbackId id, CUpti_ApiCallbackSite site, const void* arguments = nullptr,
                 CUresult* status = nullptr) {
    const CUpti_CallbackFunc function = callback;
    if (!function || !watched[id] || !sees_call() || number("skips_callbacks")) return;
    if (id == CUPTI_DRIVER_TRACE_CBID_cuMemAlloc_v2) add("calls.allocation_callback", 1);
    CUpti_CallbackData data{};
    data.callbackSite = site;
    data.context = current.context;
    data.functionName = name_of(id);
    data.functionParams = arguments;
    data.functionReturnValue = status;
    data.correlationId = current.correlation;
    const uint32_t before = attachments;
    function(nullptr, CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
    if (is_initialising || attachments != before)
      crash("a callback returned into a CUPTI that has been initialised again");
  }

  void tell_of_resource(CUpti_CallbackId id, CUcontext context, void* descriptor) {
    const CUpti_CallbackFunc function = callback;
    CUpti_ResourceData data{};
    data.context = context;
    data.resourceDescriptor = descriptor;
    if (function && watched_resources >> id & 1)
      function(nullptr, CUPTI_CB_DOMAIN_RESOURCE, id, &data);
  }

  void on_context(CUcontext context, bool is_created) override {
    tell_of_resource(is_created ? CUPTI_CBID_RESOURCE_CONTEXT_CREATED
                                : CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING,
                     context, nullptr);
    if (!is_created) forget_pc_context(context);
  }

  void on_module(const char* cubin, size_t bytes) override {
    CUpti_ModuleResourceData module{0, bytes, cubin};
    tell_of_resource(CUPTI_CBID_RESOURCE_MODULE_LOADED, nullptr, &module);
  }

  void on_node(uint64_t node, uint64_t original) override {
    CUpti_GraphData graph{};
    graph.node = reinterpret_cast<CUgraphNode>(node);
    tell_of_resource(CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, nullptr, &graph);
    graph.originalNode = reinterpret_cast<CUgraphNode>(original);
    if (original) tell_of_resource(CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED, nullptr, &graph);
  }

  void on_enter(CUpti_CallbackId id, const void* arguments, CUcontext context) override {
    const int64_t shift = clock_shift_ns();
    // A wait whose exit was not seen swallows all later ones.
    const bool is_nested = sees_call() && current.was_announced;
    current = {attachment, is_nested ? current.correlation : next_correlation++, 0, shift, context};
    current.is_nested = is_nested;
    if (const int64_t delay_us = number("call.delay_us")) {
      add("calls.delayed", 1);
      sleep_ns(1000 * delay_us);
    }
    current.start = current.now();
    current.was_announced =
        is_nested || (callback && watched[id] && id == CUPTI_DRIVER_TRACE_CBID_cuStreamSynchronize);
    call_back(id, CUPTI_API_ENTER, arguments);
    current.is_launch = watched[id] && sees_call() && is_launch(id);
    launches_in_progress += current.is_launch;
  }

  // The real one does so only now and then.
  void crash_beside_launches(const char* what) const {
    if (launches_in_progress > 0 && number("crashes_beside_launches")) crash(what);
  }

  void on_exit(CUpti_CallbackId id, const void* arguments, CUresult status) override {
    launches_in_progress -= std::exchange(current.is_launch, false);
    if (is_on(CUPTI_ACTIVITY_KIND_DRIVER)) {
      const bool is_system = thread_ids == CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM;
      const CUpti_ActivityAPI record{CUPTI_ACTIVITY_KIND_DRIVER,
                                     id,
                                     current.start,
                                     current.now(),
                                     uint32_t(getpid()),
                                     uint32_t(is_system ? syscall(SYS_gettid) : pthread_self()),
                                     current.correlation,
                                     uint32_t(status)};
      buffers.write(&record, sizeof record);
    }
    if (callback && watched[id] && !current.is_nested) current.was_announced = false;
    call_back(id, CUPTI_API_EXIT, arguments, &status);
  }

  template <class Record>
  void write_work(CUpti_ActivityKind kind, Record record, const Work& work) {
    if (!is_on(kind)) return;
    record.kind = kind;
    if (!number("loses_timestamps")) {
      record.start = work.start_ns + current.shift_ns;
      record.end = work.end_ns + current.shift_ns;
    }
    record.deviceId = work.device;
    record.streamId = work.stream;
    record.graphId = work.graph;
    if constexpr (!std::is_same_v<Record, CUpti_ActivityGraphTrace2>)
      record.graphNodeId = work.node;
    record.correlationId = current.correlation;
    buffers.write(&record, sizeof record, work.end_ns, offsetof(Record, start));
  }

  void on_work(const Work& work) override {
    if (work.kind == Work::kKernel) {
      if (samples_pcs()) {
        note_launch_while_sampling_pcs();
        CUpti_ModuleResourceData module = module_of(work.name);
        tell_of_resource(CUPTI_CBID_RESOURCE_MODULE_PROFILED, nullptr, &module);
      }
      CUpti_ActivityKernel13 kernel{};
      kernel.name = work.name;
      kernel.gridX = work.grid[0], kernel.gridY = work.grid[1], kernel.gridZ = work.grid[2];
      kernel.blockX = work.block[0], kernel.blockY = work.block[1], kernel.blockZ = work.block[2];
      kernel.dynamicSharedMemory = work.shared_bytes;
      kernel.registersPerThread = 16;
      write_work(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, kernel, work);
    } else if (work.kind == Work::kMemset) {
      CUpti_ActivityMemset5 memset{};
      memset.bytes = work.bytes;
      memset.memoryKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
      write_work(CUPTI_ACTIVITY_KIND_MEMSET, memset, work);
    } else {
      const bool is_up = work.kind == Work::kUpload;
      CUpti_ActivityMemcpy7 copy{};
      copy.bytes = work.bytes;
      copy.copyKind = is_up ? CUPTI_ACTIVITY_MEMCPY_KIND_HTOD : CUPTI_ACTIVITY_MEMCPY_KIND_DTOH;
      copy.srcKind = copy.dstKind = CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE;
      (is_up ? copy.dstKind : copy.srcKind) = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
      write_work(CUPTI_ACTIVITY_KIND_MEMCPY, copy, work);
    }
  }

  void on_memory(bool is_freed, uint64_t address, size_t bytes, uint32_t device) override {
    if (!is_on(CUPTI_ACTIVITY_KIND_MEMORY2)) return;
    CUpti_ActivityMemory4 record{};
    record.kind = CUPTI_ACTIVITY_KIND_MEMORY2;
    record.memoryOperationType = is_freed ? CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_RELEASE
                                          : CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION;
    record.memoryKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
    record.correlationId = current.correlation;
    record.address = address;
    record.bytes = bytes;
    record.timestamp = current.now();
    record.deviceId = device;
    buffers.write(&record, sizeof record);
  }

  void on_graph_instantiated(uint32_t graph) override {
    std::lock_guard lock(graphs_mutex);
    if (is_on(CUPTI_ACTIVITY_KIND_GRAPH_TRACE)) whole_graphs.insert(graph);
  }

  bool on_graph_launch(const Work* nodes, size_t count, uint32_t graph) override {
    std::lock_guard lock(graphs_mutex);
    if (broken_graphs.count(graph)) return false;
    if (kinds >> CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL & 1) {
      traced_graphs.insert(graph);
      fragile_graphs.erase(graph);
    } else if (traced_graphs.count(graph)) {
      fragile_graphs.insert(graph);
    }
    if (!is_on(CUPTI_ACTIVITY_KIND_GRAPH_TRACE)) {
      for (size_t i = 0; i < count && !stays_whole(); ++i) on_work(nodes[i]);
    } else if (!whole_graphs.count(graph) && !stays_whole()) {
      crash("a graph was traced whole that was not instantiated for it");
    } else if (count > 0) {
      Work whole = nodes[0];
      whole.end_ns = nodes[count - 1].end_ns;
      write_work(CUPTI_ACTIVITY_KIND_GRAPH_TRACE, CUpti_ActivityGraphTrace2{}, whole);
    }
    return true;
  }

  void finalize() {
    if (samples_pcs()) crash("CUPTI was finalized under PC sampling");
    crash_beside_launches("CUPTI was finalized beside a launch");
    note_finalizing();
    driver().wait_until_idle();
    kinds = 0;
    chose_whole = false;
    unsubscribe();
    buffers.forget_everything();
    std::lock_guard lock(graphs_mutex);
    broken_graphs.merge(whole_graphs);
    broken_graphs.merge(fragile_graphs);
    traced_graphs.clear();
    attachment = 0;
  }

  void unsubscribe() {
    callback = nullptr;
    watched_resources = 0;
    for (auto& flag : watched) flag = false;
  }

  ActivityBuffers buffers;
  std::atomic<uint32_t> attachment{0}, attachments{0};
  std::atomic<uint64_t> kinds{0}, watched_resources{0};
  std::atomic<uint32_t> next_correlation{1};
  std::atomic<CUpti_CallbackFunc> callback{nullptr};
  std::atomic<bool> watched[CUPTI_DRIVER_TRACE_CBID_SIZE] = {};
  std::atomic<CUpti_ActivityThreadIdType> thread_ids{CUPTI_ACTIVITY_THREAD_ID_TYPE_DEFAULT};
  std::atomic<bool> chose_whole{false}, is_initialising{false};
  std::atomic<int> launches_in_progress{0};
  std::mutex graphs_mutex;
  std::set<uint32_t> whole_graphs, traced_graphs, fragile_graphs, broken_graphs;
};

Cupti& cupti = *new Cupti;

std::string attribute_key(CUpti_ActivityAttribute attribute) {
  return "attribute." + std::to_string(attribute);
}

}  // namespace

// Lets a test feed in records that a real CUPTI wrote.
PYNVMLX_EXPORT void pynvmlx_simulated_record(const void* record, size_t size) {
  cupti.buffers.write(record, size);
}

PYNVMLX_EXPORT uint64_t pynvmlx_simulated_kinds() { return cupti.kinds; }

CUptiResult cuptiGetVersion(uint32_t* version) {
  driver();
  *version = number("cuptiGetVersion");
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetResultString(CUptiResult status, const char** text) {
  *text =
      status == CUPTI_ERROR_NOT_COMPATIBLE ? "CUPTI_ERROR_NOT_COMPATIBLE" : "CUPTI_ERROR_SIMULATED";
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetTimestamp(uint64_t* timestamp) {
  *timestamp = clock_ns(number("clock"));
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetGraphNodeId(CUgraphNode node, uint64_t* id) {
  *id = reinterpret_cast<uint64_t>(node);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetGraphId(CUgraph graph, uint32_t* id) {
  *id = reinterpret_cast<const Graph*>(graph)->id;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetGraphExecId(CUgraphExec graph, uint32_t* id) {
  *id = reinterpret_cast<const Graph*>(graph)->id;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc callback, void*) {
  cupti.is_initialising = cupti.attachment == 0;
  const int status = enter(__func__);
  cupti.is_initialising = false;
  if (status) return CUptiResult(status);
  if (cupti.callback) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  cupti.attach();
  note_subscribing();
  cupti.callback = callback;
  *handle = reinterpret_cast<CUpti_SubscriberHandle>(&cupti);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle) {
  cupti.unsubscribe();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiFinalize() {
  enter(__func__);
  cupti.finalize();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char** name) {
  *name = domain == CUPTI_CB_DOMAIN_DRIVER_API ? name_of(id) : nullptr;
  return *name ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiEnableCallback(uint32_t enable, CUpti_SubscriberHandle,
                                CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  if (cupti.callback && domain == CUPTI_CB_DOMAIN_RESOURCE) {
    enable ? cupti.watched_resources |= 1u << id : cupti.watched_resources &= ~(1u << id);
    return CUPTI_SUCCESS;
  }
  if (!cupti.callback || !name_of(id)) return CUPTI_ERROR_INVALID_PARAMETER;
  if (const int status = number(std::string(__func__) + "." + name_of(id)))
    return CUptiResult(status);
  cupti.watched[id] = enable;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiSetThreadIdType(CUpti_ActivityThreadIdType type) {
  cupti.thread_ids = type;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetThreadIdType(CUpti_ActivityThreadIdType* type) {
  *type = cupti.thread_ids;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
  cupti.buffers.register_callbacks(request, complete);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  if (const int status = enter(__func__ + ("." + std::to_string(kind)))) return CUptiResult(status);
  cupti.kinds |= uint64_t{1} << kind;
  if (kind == CUPTI_ACTIVITY_KIND_GRAPH_TRACE) cupti.chose_whole = true;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
  enter(__func__);
  cupti.crash_beside_launches("records were switched off beside a launch");
  if (waits_when_disabling()) driver().wait_until_idle();
  cupti.kinds &= ~(uint64_t{1} << kind);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t flags) {
  if (const int status = enter(__func__)) return CUptiResult(status);
  driver().wait_while_freeing();
  if (flags & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED)
    cupti.crash_beside_launches("a flush was forced beside a launch");
  return cupti.buffers.flush(flags & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
}

CUptiResult cuptiActivityGetNextRecord(uint8_t* buffer, size_t bytes, CUpti_Activity** record) {
  uint8_t* next =
      *record ? reinterpret_cast<uint8_t*>(*record) + record_size((*record)->kind) : buffer;
  if (next >= buffer + bytes) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  if (!is_complete(next)) return CUPTI_ERROR_INVALID_KIND;
  *record = reinterpret_cast<CUpti_Activity*>(next);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext, uint32_t, size_t* dropped) {
  enter(__func__);
  *dropped = number("dropped_records");
  add("dropped_records", -static_cast<int64_t>(*dropped));
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetAttribute(CUpti_ActivityAttribute attribute, size_t* size, void* out) {
  const int64_t value = number(attribute_key(attribute));
  std::memcpy(out, &value, std::min(*size, sizeof value));
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute attribute, size_t* size, void* in) {
  int64_t value = 0;
  std::memcpy(&value, in, std::min(*size, sizeof value));
  add(attribute_key(attribute), value - number(attribute_key(attribute)));
  return CUPTI_SUCCESS;
}
