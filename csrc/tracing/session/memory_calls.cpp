#include "tracing/session/memory_calls.h"

#include <map>
#include <mutex>
#include <unordered_map>

#include "hooks/pools.h"
#include "tracing/memory/events.h"

namespace pynvmlx::tracing::memory_calls {
namespace {

using hooks::pools::Way;
using memory::Event;

void note_free(uint64_t address) {
  if (address != 0) memory::note({Event::kFreed, -1, address});
}

// What cuMemCreate gave lives until it has been both released and unmapped, in either order.
class Handles {
 public:
  void create(uint64_t handle) { references_[handle] = 1; }

  bool retain(uint64_t handle) {
    const auto known = references_.find(handle);
    return known != references_.end() && ++known->second;
  }

  void release(uint64_t handle) {
    const auto known = references_.find(handle);
    if (known == references_.end() || --known->second > 0) return;
    references_.erase(known);
    note_free(handle);
  }

  void map(uint64_t address, uint64_t handle) {
    if (retain(handle)) mappings_[address] = handle;
  }

  void unmap(uint64_t address, size_t bytes) {
    const auto first = mappings_.lower_bound(address), end = mappings_.lower_bound(address + bytes);
    for (auto mapping = first; mapping != end; ++mapping) release(mapping->second);
    mappings_.erase(first, end);
  }

 private:
  std::unordered_map<uint64_t, int64_t> references_;
  std::map<uint64_t, uint64_t> mappings_;
};

std::mutex handles_mutex;  // A forked child never takes it, since it wants no memory events.
Handles& handles = *new Handles;
auto& contexts =
    *new std::unordered_map<uint64_t, CUcontext>;  // Of cuMemAlloc's blocks, by address.

template <class Use>
void with_handles(Use use) {
  std::lock_guard lock(handles_mutex);
  use(handles);
}

using cupti::arguments_of;

// Once a free has returned, another thread may get the same address. So it counts from its start.
void on_start(CUpti_CallbackId id, const CUpti_CallbackData& call) {
  switch (id) {
    case CUPTI_DRIVER_TRACE_CBID_cuMemFree_v2:
      with_handles([&](Handles&) { contexts.erase(arguments_of<cuMemFree_v2_params>(call).dptr); });
      return note_free(arguments_of<cuMemFree_v2_params>(call).dptr);
    case CUPTI_DRIVER_TRACE_CBID_cuMemFreeAsync:
    case CUPTI_DRIVER_TRACE_CBID_cuMemFreeAsync_ptsz:
      return note_free(arguments_of<cuMemFreeAsync_params>(call).dptr);
    case CUPTI_DRIVER_TRACE_CBID_cuMemRelease:
      return with_handles(
          [&](Handles& all) { all.release(arguments_of<cuMemRelease_params>(call).handle); });
    case CUPTI_DRIVER_TRACE_CBID_cuMemUnmap: {
      const auto& given = arguments_of<cuMemUnmap_params>(call);
      return with_handles([&](Handles& all) { all.unmap(given.ptr, given.size); });
    }
  }
}

// `address` is null if the call failed, and `device` -1 for that of the current context.
template <class Address>
void note_allocation(const CUpti_CallbackData& call, const Address* address, size_t bytes, Way way,
                     int32_t device = -1) {
  uint32_t current;
  if (device < 0) {
    if (!call.context || cupti::api.GetDeviceId(call.context, &current) != CUPTI_SUCCESS) return;
    device = current;
  }
  if (bytes == 0 || (address && *address == 0)) return;
  Event event{address ? Event::kAllocated : Event::kFailed, device, address ? *address : 0,
              int64_t(std::min<size_t>(bytes, INT64_MAX))};
  event.pool = hooks::pools::reserving_pool(way, address);
  if (event.pool != memory::kNoPool) {
    if (!address) return;  // The pool frees its cache and asks again, and reports if that fails.
    event.kind = Event::kReserved;
  }
  if (address && way == Way::kWhole)
    with_handles([&](Handles&) { contexts[*address] = call.context; });
  memory::note(event);
}

void on_return(CUpti_CallbackId id, const CUpti_CallbackData& call, bool is_done) {
  const auto note = [&](const auto& given, size_t bytes, Way way) {
    note_allocation(call, is_done ? given.dptr : nullptr, bytes, way);
  };
  switch (id) {
    case CUPTI_DRIVER_TRACE_CBID_cuMemAlloc_v2:
    case CUPTI_DRIVER_TRACE_CBID_cuMemAllocManaged: {  // Its arguments begin the same.
      const auto& given = arguments_of<cuMemAlloc_v2_params>(call);
      return note(given, given.bytesize, Way::kWhole);
    }
    case CUPTI_DRIVER_TRACE_CBID_cuMemAllocPitch_v2: {
      const auto& given = arguments_of<cuMemAllocPitch_v2_params>(call);
      return note(given, (is_done ? *given.pPitch : given.WidthInBytes) * given.Height,
                  Way::kWhole);
    }
    case CUPTI_DRIVER_TRACE_CBID_cuMemAllocAsync:
    case CUPTI_DRIVER_TRACE_CBID_cuMemAllocAsync_ptsz:
    case CUPTI_DRIVER_TRACE_CBID_cuMemAllocFromPoolAsync:
    case CUPTI_DRIVER_TRACE_CBID_cuMemAllocFromPoolAsync_ptsz: {  // Likewise.
      const auto& given = arguments_of<cuMemAllocAsync_params>(call);
      return note(given, given.bytesize, Way::kOnStream);
    }
    case CUPTI_DRIVER_TRACE_CBID_cuMemCreate: {
      const auto& given = arguments_of<cuMemCreate_params>(call);
      if (!given.prop || given.prop->location.type != CU_MEM_LOCATION_TYPE_DEVICE) return;
      if (is_done) with_handles([&](Handles& all) { all.create(*given.handle); });
      return note_allocation(call, is_done ? given.handle : nullptr, given.size, Way::kPage,
                             given.prop->location.id);
    }
    case CUPTI_DRIVER_TRACE_CBID_cuMemMap: {
      const auto& given = arguments_of<cuMemMap_params>(call);
      if (is_done) with_handles([&](Handles& all) { all.map(given.ptr, given.handle); });
      return;
    }
    case CUPTI_DRIVER_TRACE_CBID_cuMemRetainAllocationHandle: {
      const auto& given = arguments_of<cuMemRetainAllocationHandle_params>(call);
      if (is_done) with_handles([&](Handles& all) { all.retain(*given.handle); });
    }
  }
}

}  // namespace

void on_call(CUpti_CallbackId id, const CUpti_CallbackData& call) noexcept try {
  if (!memory::is_wanted() || !call.functionParams) return;
  if (call.callbackSite == CUPTI_API_ENTER) return on_start(id, call);
  const auto* status = static_cast<const CUresult*>(call.functionReturnValue);
  if (status && (*status == CUDA_SUCCESS || *status == CUDA_ERROR_OUT_OF_MEMORY)) {
    on_return(id, call, *status == CUDA_SUCCESS);
  }
} catch (const std::bad_alloc&) {
  // The block goes unseen.
}

void on_context_end(CUcontext context) noexcept {
  if (!memory::is_wanted()) return;
  std::lock_guard lock(handles_mutex);
  for (auto block = contexts.begin(); block != contexts.end();) {
    if (block->second == context) note_free(block->first);
    block = block->second == context ? contexts.erase(block) : std::next(block);
  }
}

void reset() {
  with_handles([](Handles& all) {
    all = {};
    contexts.clear();
  });
}

}  // namespace pynvmlx::tracing::memory_calls
