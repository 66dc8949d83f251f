#include "tracing/session/python_hold.h"

#include <unistd.h>

#include <atomic>

#include "base/clock.h"
#include "base/python_host.h"
#include "tracing/activity/launch_gate.h"
#include "tracing/session/graph_calls.h"

namespace pynvmlx::tracing {
namespace {

constexpr int64_t kSliceNs = 50 * kMicrosecond;

enum class State { kFree, kWanted, kHeld };
std::atomic<State> state{State::kFree};
std::atomic<bool> is_asked{false};  // Python's queue of such calls is short.
std::atomic<pid_t> asker{0};
std::atomic<int64_t> answered_ns{0};
std::atomic<CUcontext> held_context{nullptr};

int answer(void*) {
  is_asked = false;
  if (asker != getpid()) return 0;
  CUcontext context = nullptr;
  cuda::api.CtxGetCurrent(&context);
  // A capture that this thread began before we subscribed shows only with its next launch.
  if (context && !LaunchGate::has_seen_this_thread()) return 0;
  answered_ns = monotonic_ns();
  if (graph_calls::may_be_capturing()) return 0;
  held_context = context;
  if (State wanted = State::kWanted; state.compare_exchange_strong(wanted, State::kHeld)) {
    while (state == State::kHeld) sleep_for(kSliceNs);
  }
  return 0;
}

}  // namespace

PythonHold::PythonHold(int64_t patience_ns) {
  asker = getpid();
  state = State::kWanted;
  const int64_t deadline = monotonic_ns() + patience_ns;
  for (; state == State::kWanted && monotonic_ns() < deadline; sleep_for(kMillisecond)) {
    if (!is_asked.exchange(true) && !python_host::call_soon(answer, nullptr)) is_asked = false;
  }
  State wanted = State::kWanted;
  is_held_ = !state.compare_exchange_strong(wanted, State::kFree);
}

PythonHold::~PythonHold() { state = State::kFree; }

CUcontext PythonHold::context() const { return held_context; }

int64_t PythonHold::last_answer_ns() { return answered_ns; }

}  // namespace pynvmlx::tracing
