#include "tracing/session/launch_gate.h"

#include <algorithm>
#include <atomic>
#include <utility>

namespace pynvmlx::tracing {
namespace {

constexpr int64_t kSliceNs = 50 * kMicrosecond, kLongestWaitNs = 2 * kSecond;

// A call in progress may be waiting for a launch that is held back, so the gate opens now and then.
constexpr int64_t kClosedNs = 250 * kMillisecond, kAjarNs = 10 * kMillisecond;

std::atomic<int> gates{0}, waiting_threads{0};
std::atomic<uint64_t> entries{0}, exits{0}, subscriptions{1};
thread_local uint64_t entered_under = 0;  // Which subscription, or 0 outside a call.
thread_local int own_gates = 0;

template <class Condition>
bool wait_until(int64_t deadline_ns, Condition is_met) {
  for (; !is_met(); sleep_for(kSliceNs)) {
    if (monotonic_ns() >= deadline_ns) return false;
  }
  return true;
}

}  // namespace

LaunchGate::LaunchGate(int64_t patience_ns) {
  // A gate inside another has nothing to add to it.
  const int64_t deadline = monotonic_ns() + (own_gates++ == 0 ? patience_ns : 0);
  for (++gates;; ++gates) {
    is_clear_ = wait_until(std::min(deadline, monotonic_ns() + kClosedNs),
                           [] { return !has_calls_in_progress(); });
    if (is_clear_ || monotonic_ns() >= deadline) return;
    --gates;
    sleep_for(kAjarNs);
  }
}

// The waiting threads are inside CUPTI's callback, and must go on before it is unsubscribed.
LaunchGate::~LaunchGate() {
  --own_gates;
  --gates;
  wait_until(monotonic_ns() + kClosedNs, [] { return gates > 0 || waiting_threads == 0; });
}

void LaunchGate::enter() {
  if (std::exchange(entered_under, subscriptions) == subscriptions) return;
  ++entries;
  if (gates == 0 || own_gates > 0) return;
  ++waiting_threads;
  const int64_t deadline = monotonic_ns() + kLongestWaitNs;
  for (bool is_patient = true; is_patient && gates > 0; ++entries) {
    ++exits;
    is_patient = wait_until(deadline, [] { return gates == 0; });
  }
  --waiting_threads;
}

void LaunchGate::leave() {
  if (std::exchange(entered_under, 0) == subscriptions) ++exits;
}

void LaunchGate::forget_calls() {
  ++subscriptions;
  exits = entries.load();
}

uint64_t LaunchGate::arrivals() { return entries; }

bool LaunchGate::has_calls_in_progress() {
  const uint64_t left = exits;
  return entries > left;
}

}  // namespace pynvmlx::tracing
