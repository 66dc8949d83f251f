#include "tracing/session/untraced_streams.h"

#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <thread>
#include <tuple>

#include "base/fork_lock.h"
#include "tracing/session/graph_calls.h"

namespace pynvmlx::tracing::untraced_streams {
namespace {

constexpr size_t kMostStreams = 1 << 12;

// One handle stands for the default stream of each thread.
using Key = std::tuple<CUcontext, CUstream, std::thread::id>;

std::mutex mutex;
[[maybe_unused]] const bool fork_handler = lock_during_forks<mutex>();
auto& last_launches = *new std::map<Key, uint64_t>;
uint64_t launches = 0;
bool has_unlisted = false;
std::atomic<bool> is_watching{false}, is_tracing{false}, has_listed{false};
thread_local uint64_t launches_before_wait = 0;

using cupti::arguments_of;

std::optional<CUstream> stream_of(CUpti_CallbackId id, const CUpti_CallbackData& call) {
  const auto per_thread = [](CUstream stream) { return stream ? stream : CU_STREAM_PER_THREAD; };
  switch (call.functionParams ? id : 0) {
    case CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel:
      return arguments_of<cuLaunchKernel_params>(call).hStream;
    case CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel_ptsz:
      return per_thread(arguments_of<cuLaunchKernel_params>(call).hStream);
    case CUPTI_DRIVER_TRACE_CBID_cuLaunchCooperativeKernel:
      return arguments_of<cuLaunchCooperativeKernel_params>(call).hStream;
    case CUPTI_DRIVER_TRACE_CBID_cuLaunchCooperativeKernel_ptsz:
      return per_thread(arguments_of<cuLaunchCooperativeKernel_params>(call).hStream);
    case CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch:
      return arguments_of<cuGraphLaunch_params>(call).hStream;
    case CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch_ptsz:
      return per_thread(arguments_of<cuGraphLaunch_params>(call).hStream);
    case CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx:
    case CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx_ptsz:
      if (const CUlaunchConfig* config = arguments_of<cuLaunchKernelEx_params>(call).config) {
        const bool is_legacy = id == CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx;
        return is_legacy ? config->hStream : per_thread(config->hStream);
      }
  }
  return std::nullopt;
}

void note_launch(CUcontext context, CUstream stream) {
  const Key key{context, stream,
                stream == CU_STREAM_PER_THREAD ? std::this_thread::get_id() : std::thread::id()};
  std::lock_guard lock(mutex);
  try {
    if (is_tracing) {
      last_launches.erase(key);
    } else if (last_launches.size() < kMostStreams) {
      last_launches[key] = ++launches;
    } else {
      has_unlisted = true;
    }
  } catch (const std::bad_alloc&) {
    has_unlisted = true;
  }
  has_listed = !last_launches.empty();
}

void note_wait(const CUpti_CallbackData& call) {
  std::lock_guard lock(mutex);
  if (call.callbackSite == CUPTI_API_ENTER) {
    launches_before_wait = launches;
    return;
  }
  const auto* status = static_cast<const CUresult*>(call.functionReturnValue);
  if (status && *status != CUDA_SUCCESS) return;
  for (auto entry = last_launches.begin(); entry != last_launches.end();) {
    const bool is_done =
        std::get<CUcontext>(entry->first) == call.context && entry->second <= launches_before_wait;
    entry = is_done ? last_launches.erase(entry) : std::next(entry);
  }
  has_listed = !last_launches.empty();
}

}  // namespace

void watch() { is_watching = true; }

void set_tracing(bool is_on) { is_tracing = is_on; }

void on_call(CUpti_CallbackId id, const CUpti_CallbackData& call) noexcept {
  if (!is_watching || (is_tracing && !has_listed)) return;
  if (id == CUPTI_DRIVER_TRACE_CBID_cuCtxSynchronize ||
      id == CUPTI_DRIVER_TRACE_CBID_cuCtxSynchronize_v2) {
    return note_wait(call);
  }
  // A launch that is captured into a graph does not run.
  if (call.callbackSite != CUPTI_API_ENTER || graph_calls::may_be_capturing()) return;
  if (const auto stream = stream_of(id, call)) note_launch(call.context, *stream);
}

void reset() {
  std::lock_guard lock(mutex);
  last_launches.clear();
  is_tracing = has_listed = has_unlisted = false;
}

bool any() {
  std::lock_guard lock(mutex);
  return has_listed || has_unlisted;
}

}  // namespace pynvmlx::tracing::untraced_streams
