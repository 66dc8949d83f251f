#include "tracing/session/subscription.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "drivers/cuda_api.h"
#include "tracing/activity/device_launches.h"
#include "tracing/activity/launch_gate.h"
#include "tracing/host/host_events.h"
#include "tracing/session/device_buffers.h"
#include "tracing/session/memory_calls.h"
#include "tracing/session/pc_sampler.h"
#include "tracing/session/traced_graphs.h"

namespace pynvmlx::tracing {
namespace {

using cupti::api;
using cupti::check;
using cupti::set_flag;

// A newer CUPTI than our headers may know more calls.
constexpr uint32_t kCallIdsToScan = CUPTI_DRIVER_TRACE_CBID_SIZE + 256;

std::atomic<bool> is_forked_child{false};
std::atomic<bool> traces_whole_graphs{false}, instantiated_whole_graph{false};
std::atomic<bool> has_traced_whole_graphs{false};  // Since CUPTI was last finalized.

// Why a driver call has a callback. There may be several reasons at once.
enum Purpose : uint8_t {
  kAsLaunch = 1,
  kAsGraphCall = 2,
  kAsDefaultCall = 4,
  kAsMemoryCall = 8,
  kAsProfilerCall = 16
};

struct Watched {
  std::atomic<uint8_t> purposes;
  std::atomic<graph_calls::Call> graph_call;
  std::atomic<bool> is_about_memory;
};
Watched calls[kCallIdsToScan];

enum class Finalizing { kNo, kAsked, kDone };
thread_local Finalizing finalizing = Finalizing::kNo;

std::atomic<void (*)(bool)> profiler_listener{nullptr};

// Of those that are no launches. After a finalization their exits may never be seen.
std::atomic<int64_t> calls_in_progress{0};
std::atomic<int64_t> finalizations{1};
thread_local int64_t entered_after = 0;

void on_driver_call(CUpti_CallbackId id, const CUpti_CallbackData& call) {
  using graph_calls::Call;
  const uint8_t purposes = calls[id].purposes.load(std::memory_order_relaxed);
  const Call kind = calls[id].graph_call.load(std::memory_order_relaxed);
  const bool is_entry = call.callbackSite == CUPTI_API_ENTER;
  if (is_entry && purposes & (kAsLaunch | kAsGraphCall) && !is_forked_child) LaunchGate::enter();
  if (kind != Call::kNone) graph_calls::on_call(kind, call);
  if (!is_entry) {
    LaunchGate::leave();
    if (std::exchange(entered_after, 0) == finalizations) --calls_in_progress;
    const auto* result = static_cast<const CUresult*>(call.functionReturnValue);
    const CUresult status = result ? *result : CUDA_SUCCESS;
    if (status != CUDA_SUCCESS || purposes & kAsDefaultCall) {
      host_events::note_call_end(call.correlationId, id, status,
                                 status != CUDA_SUCCESS || calls[id].is_about_memory);
    }
    if (purposes & kAsMemoryCall) memory_calls::on_call(id, call);
    if (purposes & kAsProfilerCall && !is_forked_child) {
      profiler_listener.load()(id == CUPTI_DRIVER_TRACE_CBID_cuProfilerStart);
    }
    return;
  }
  if (purposes & kAsMemoryCall) memory_calls::on_call(id, call);
  if (kind == Call::kInstantiation && traces_whole_graphs) instantiated_whole_graph = true;
  if (purposes & kAsLaunch) {
    host_events::note_launch(call.correlationId);
  } else {
    if (std::exchange(entered_after, finalizations) != finalizations) ++calls_in_progress;
    host_events::note_call_start(call.correlationId);
  }
}

void CUPTIAPI on_call(void*, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
  if (domain == CUPTI_CB_DOMAIN_RESOURCE && !is_forked_child) {
    if (id == CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED || id == CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED) {
      graph_calls::on_node(id, *static_cast<const CUpti_ResourceData*>(data));
    } else if (id == CUPTI_CBID_RESOURCE_MODULE_LOADED) {
      device_launches::inspect(*static_cast<const CUpti_ResourceData*>(data));
    } else {
      const auto& resource = *static_cast<const CUpti_ResourceData*>(data);
      if (id == CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING)
        memory_calls::on_context_end(resource.context);
      PcSampler::get().on_resource(id, resource);
    }
  }
  if (domain != CUPTI_CB_DOMAIN_DRIVER_API) return;
  const auto& call = *static_cast<const CUpti_CallbackData*>(data);
  if (id == CUPTI_DRIVER_TRACE_CBID_cuCtxGetCurrent) {
    if (call.callbackSite == CUPTI_API_EXIT && finalizing == Finalizing::kAsked) {
      finalizing = Finalizing::kDone;
      api.Finalize();
    }
    return;
  }
  if (id < kCallIdsToScan) on_driver_call(id, call);
}

void CUPTIAPI on_buffer_wanted(uint8_t** buffer, size_t* size, size_t* most_records) {
  *buffer = is_forked_child ? BufferPool::map_buffer().release() : Subscription::pool().lend();
  *size = *buffer ? BufferPool::kBufferBytes : 0;
  *most_records = 0;
  device_buffers::note_lent();
}

void CUPTIAPI on_buffer_filled(CUcontext, uint32_t, uint8_t* buffer, size_t, size_t bytes) {
  if (is_forked_child) return BufferPool::Unmap()(buffer);
  device_buffers::note_filled(buffer, bytes);
  Subscription::pool().take_back(buffer, bytes);
}

bool is_of_kernels(CUpti_ActivityKind kind) {
  return kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL || kind == CUPTI_ACTIVITY_KIND_KERNEL;
}

bool starts_with(const char* text, const char* prefix) {
  return std::strncmp(text, prefix, std::strlen(prefix)) == 0;
}

}  // namespace

BufferPool& Subscription::pool() {
  static auto* pool = new BufferPool;  // CUPTI may call back at any time, even during exit.
  return *pool;
}

void Subscription::silence_in_forked_child() { is_forked_child = true; }

bool Subscription::has_whole_graphs() { return instantiated_whole_graph; }

bool Subscription::can_trace_nodes() {
  return !has_traced_whole_graphs || cupti::version() < cupti::kVersion13_5;
}

void Subscription::initialise_cupti() {
  CUpti_SubscriberHandle subscriber;
  if (api.Subscribe(&subscriber, on_call, nullptr) != CUPTI_SUCCESS) return;
  device_buffers::place();
  api.Unsubscribe(subscriber);
}

Subscription::Subscription() {
  graph_calls::reset();
  LaunchGate::forget_calls();
  for (Watched& call : calls) call.purposes = 0;
  check(api.Subscribe(&subscriber_, on_call, nullptr), "cuptiSubscribe");
  try {
    configure();
  } catch (...) {
    restore_settings();
    api.Unsubscribe(subscriber_);
    throw;
  }
}

Subscription::~Subscription() {
  traces_whole_graphs = false;
  if (!subscriber_) return;
  traced_graphs::note_unsubscribing();
  for (const CUpti_ActivityKind kind : kinds_) api.ActivityDisable(kind);
  restore_settings();
  api.Unsubscribe(subscriber_);
}

void Subscription::configure() {
  // None of these settings is needed for right results, so a refusal is no error.
  api.GetThreadIdType(&previous_thread_ids_);
  api.SetThreadIdType(CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM);
  set_flag(CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER, 1);
  if (has_buffer_per_thread()) set_flag(CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER, 1);
  device_buffers::place();
  check(api.ActivityRegisterCallbacks(on_buffer_wanted, on_buffer_filled),
        "cuptiActivityRegisterCallbacks");
  watch_calls({"cuLaunch", "cuGraphLaunch", "cuMemcpy", "cuMemset"}, kAsLaunch, true);
  for (const auto& [prefix, kind] : graph_calls::kCalls) {
    watch_calls({prefix}, kAsGraphCall, true, kind);
  }
  for (const auto event :
       {CUPTI_CBID_RESOURCE_MODULE_LOADED, CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED,
        CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED, CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING}) {
    api.EnableCallback(1, subscriber_, CUPTI_CB_DOMAIN_RESOURCE, event);
  }
}

// These outlive cuptiFinalize, and the next profiler's buffers may not be zeroed.
void Subscription::restore_settings() {
  set_flag(CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER, 0);
  api.SetThreadIdType(previous_thread_ids_);
}

// The runtime does its work through these driver calls, under the same correlation id.
void Subscription::watch_calls(std::initializer_list<const char*> prefixes, uint8_t purpose,
                               bool is_on, graph_calls::Call kind) {
  for (uint32_t id = 1; id < kCallIdsToScan; ++id) {
    const char* name = nullptr;
    if (api.GetCallbackName(CUPTI_CB_DOMAIN_DRIVER_API, id, &name) != CUPTI_SUCCESS || !name ||
        starts_with(name, "cuLaunchHostFunc") ||
        std::none_of(prefixes.begin(), prefixes.end(),
                     [&](const char* prefix) { return starts_with(name, prefix); })) {
      continue;
    }
    // Stream-ordered allocations do not block, and can be as frequent as launches.
    if (purpose == kAsDefaultCall && std::strstr(name, "Async")) continue;
    Watched& call = calls[id];
    call.graph_call = kind;
    if (purpose == kAsDefaultCall) call.is_about_memory = starts_with(name, "cuMem");
    call.purposes = is_on ? call.purposes | purpose : call.purposes & ~purpose;
    // It is never disabled again, since a thread may be inside the call. See has_calls_in_progress.
    if (is_on) {
      check(api.EnableCallback(1, subscriber_, CUPTI_CB_DOMAIN_DRIVER_API, id),
            "cuptiEnableCallback");
    }
  }
}

void Subscription::watch_allocations(bool is_on) {
  watch_calls({"cuMemAlloc", "cuMemFree", "cuMemHostAlloc", "cuMemCreate", "cuMemRelease"},
              kAsLaunch, is_on);
}

void Subscription::watch_default_calls(bool is_on) {
  if (std::exchange(watches_default_calls_, is_on) == is_on) return;
  watch_calls(
      {"cuCtxSynchronize", "cuStreamSynchronize", "cuEventSynchronize", "cuMemAlloc", "cuMemFree",
       "cuMemHostAlloc", "cuMemHostRegister", "cuMemHostUnregister", "cuMemCreate", "cuMemRelease",
       "cuMemMap", "cuMemUnmap", "cuMemSetAccess", "cuProfilerStart", "cuProfilerStop"},
      kAsDefaultCall, is_on);
}

void Subscription::watch_memory(bool is_on) {
  if (std::exchange(watches_memory_, is_on) == is_on) return;
  memory_calls::reset();
  watch_calls({"cuMemAlloc", "cuMemFree", "cuMemCreate", "cuMemRelease", "cuMemRetainAllocation",
               "cuMemMap", "cuMemUnmap"},
              kAsMemoryCall, is_on);
}

void Subscription::watch_profiler_calls(void (*listener)(bool)) {
  profiler_listener = listener;
  watch_calls({"cuProfilerStart", "cuProfilerStop"}, kAsProfilerCall, true);
}

void Subscription::watch_resources(bool is_on) {
  for (const auto event :
       {CUPTI_CBID_RESOURCE_CONTEXT_CREATED, CUPTI_CBID_RESOURCE_MODULE_PROFILED}) {
    const CUptiResult status =
        api.EnableCallback(is_on, subscriber_, CUPTI_CB_DOMAIN_RESOURCE, event);
    if (is_on) check(status, "cuptiEnableCallback");
  }
}

bool Subscription::has_calls_in_progress() { return calls_in_progress > 0; }

void Subscription::enable(CUpti_ActivityKind kind) {
  if (kinds_.count(kind)) return;
  if (kind == CUPTI_ACTIVITY_KIND_MEMORY2) watch_allocations(true);
  if (kind == CUPTI_ACTIVITY_KIND_GRAPH_TRACE) traces_whole_graphs = true;
  check(api.ActivityEnable(kind), "cuptiActivityEnable");
  kinds_.insert(kind);
  if (is_of_kernels(kind)) traced_graphs::set_tracing(true);
  if (kind == CUPTI_ACTIVITY_KIND_GRAPH_TRACE) has_traced_whole_graphs = true;
}

void Subscription::disable(CUpti_ActivityKind kind) {
  if (!kinds_.erase(kind)) return;
  const LaunchGate gate;
  if (is_of_kernels(kind)) {
    traced_graphs::set_tracing(false);
    device_buffers::note_disabling();
  }
  api.ActivityDisable(kind);
  if (kind == CUPTI_ACTIVITY_KIND_MEMORY2) watch_allocations(false);
  if (kind == CUPTI_ACTIVITY_KIND_GRAPH_TRACE) traces_whole_graphs = false;
}

void Subscription::disable_all(bool keeps_kernels) {
  watch_default_calls(false);
  watch_memory(false);
  for (const CUpti_ActivityKind kind : std::set(kinds_)) {
    if (!(keeps_kernels && is_of_kernels(kind))) disable(kind);
  }
}

// CUPTI is to be finalized from the exit of an API call, so we make a harmless one.
void Subscription::finalize() {
  restore_settings();
  finalizing = Finalizing::kAsked;
  api.EnableCallback(1, subscriber_, CUPTI_CB_DOMAIN_DRIVER_API,
                     CUPTI_DRIVER_TRACE_CBID_cuCtxGetCurrent);
  CUcontext context;
  cuda::api.CtxGetCurrent(&context);
  if (finalizing == Finalizing::kDone) {
    ++finalizations;
    calls_in_progress = 0;
    traced_graphs::note_finalizing();
  } else {
    disable_all();
    traced_graphs::note_unsubscribing();
    api.Unsubscribe(subscriber_);
    if (!cuda::is_initialised()) api.Finalize();  // No callbacks yet, and no thread in CUDA.
  }
  device_buffers::note_finalizing();
  finalizing = Finalizing::kNo;
  has_traced_whole_graphs = false;
  subscriber_ = nullptr;
  pool().clear();  // The records of work that was launched meanwhile point to names that are gone.
}

}  // namespace pynvmlx::tracing
