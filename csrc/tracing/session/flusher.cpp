#include "tracing/session/flusher.h"

#include "base/clock.h"
#include "base/threads.h"

namespace pynvmlx::tracing {
namespace {

constexpr int64_t kPatienceNs = kSecond, kPatienceForARecordNs = 500;

}  // namespace

struct Flusher::State {
  Flag is_asked, is_idle;
  std::atomic<bool> is_forced{false}, is_ending{false};
  std::atomic<CUptiResult> status{CUPTI_SUCCESS};
};

Flusher::Flusher(BufferPool& pool) : state_(std::make_shared<State>()) {
  state_->is_idle.set();
  spawn("pynvmlx-flush", [state = state_, &pool] {
    while (state->is_asked.wait_until(kNever) && !state->is_ending) {
      state->is_asked.clear();
      pool.set_forcing(state->is_forced);
      state->status =
          cupti::api.ActivityFlushAll(state->is_forced ? CUPTI_ACTIVITY_FLAG_FLUSH_FORCED : 0);
      pool.set_forcing(false);
      state->is_idle.set();
    }
  });
}

Flusher::~Flusher() {
  state_->is_idle.wait_until(kNever);
  state_->is_ending = true;
  state_->is_asked.set();
}

CUptiResult Flusher::flush(bool is_forced, int64_t held_records) {
  if (!state_->is_idle.wait_until(deadline_ns_)) return kStuck;
  state_->is_idle.clear();
  state_->is_forced = is_forced;
  deadline_ns_ = monotonic_ns() + kPatienceNs + held_records * kPatienceForARecordNs;
  state_->is_asked.set();
  return state_->is_idle.wait_until(deadline_ns_) ? state_->status.load() : kStuck;
}

}  // namespace pynvmlx::tracing
