#include "tracing/session/device_buffers.h"

#include <atomic>
#include <string_view>
#include <thread>
#include <utility>

#include "base/clock.h"
#include "drivers/cuda_api.h"
#include "tracing/activity/buffer_pool.h"
#include "tracing/activity/decoder.h"
#include "tracing/session/graph_calls.h"

namespace pynvmlx::tracing::device_buffers {
namespace {

// In kernels, copies and memsets. The margin is for the last two, whose records are smaller.
constexpr int64_t kRoomInOne = 100'000, kSafeUse = 3 * kRoomInOne - 25'000;
constexpr int64_t kKernelsInLoan = BufferPool::kBufferBytes / sizeof(CUpti_ActivityKernel9);

// The stream's work may itself be waiting for this thread.
constexpr int64_t kPatienceNs = kSecond;

bool is_placed = false;
std::atomic<bool> is_at_risk{false}, has_waited{false};
std::atomic<int64_t> used{0};  // A buffer that CUPTI still holds counts as full.

}  // namespace

// The attribute stays set for the next profiler, which has the same need.
void place() {
  if (!are_faulty_on_gpu() || std::exchange(is_placed, true)) return;
  cupti::set_flag(CUPTI_ACTIVITY_ATTR_MEM_ALLOCATION_TYPE_HOST_PINNED, 1);
  used = 0;
  is_at_risk = !cuda::known_contexts().empty();
}

void note_finalizing() { is_placed = is_at_risk = false; }

void note_lent() noexcept {
  if (is_at_risk) used += kKernelsInLoan;
}

void note_filled(uint8_t* records, size_t bytes) noexcept {
  if (!is_at_risk) return;
  int64_t count = 0;
  for_each_record(records, bytes,
                  [&](size_t, const auto& record) { count += work_of(record).has_value(); });
  used += count - kKernelsInLoan;
}

// CUPTI goes on with its next buffer afterwards.
void note_disabling() { used += kRoomInOne; }

void await_safe_launch(const CUpti_CallbackData& call) noexcept {
  // Asking about a stream would spoil a capture.
  if (!is_at_risk || used < kSafeUse || graph_calls::may_be_capturing()) return;
  CUstream stream = cupti::arguments_of<cuGraphLaunch_params>(call).hStream;
  if (!stream && std::string_view(call.functionName).find("_ptsz") != std::string_view::npos) {
    stream = CU_STREAM_PER_THREAD;
  }
  const int64_t deadline_ns = monotonic_ns() + kPatienceNs;
  while (cuda::api.StreamQuery(stream) == CUDA_ERROR_NOT_READY && monotonic_ns() < deadline_ns) {
    has_waited = true;
    std::this_thread::yield();
  }
}

bool take_waited() { return has_waited.exchange(false); }

}  // namespace pynvmlx::tracing::device_buffers
