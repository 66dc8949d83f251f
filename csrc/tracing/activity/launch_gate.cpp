#include "tracing/activity/launch_gate.h"

#include <algorithm>
#include <atomic>
#include <utility>

namespace pynvmlx::tracing {
namespace {

constexpr int64_t kSliceNs = 50 * kMicrosecond, kLongestWaitNs = 2 * kSecond;

// A call in progress may be waiting for a launch that is held back, so the gate opens now and then.
constexpr int64_t kClosedNs = 250 * kMillisecond, kAjarNs = 10 * kMillisecond;

std::atomic<int> gates{0}, waiting_threads{0};
std::atomic<uint64_t> subscriptions{1};

// Beyond this many, threads share their counts.
struct alignas(64) Counts {
  std::atomic<uint64_t> entries{0}, exits{0};
} slots[64];
std::atomic<unsigned> threads{0};

int own_slot() {
  thread_local const int slot = threads++ % std::size(slots);
  return slot;
}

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
  auto& [entries, exits] = slots[own_slot()];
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
  if (std::exchange(entered_under, 0) == subscriptions) ++slots[own_slot()].exits;
}

void LaunchGate::forget_calls() {
  ++subscriptions;
  for (Counts& counts : slots) counts.exits = counts.entries.load();
}

uint64_t LaunchGate::arrivals() {
  uint64_t sum = 0;
  for (const Counts& counts : slots) sum += counts.entries;
  return sum;
}

bool LaunchGate::has_calls_in_progress() {
  return std::any_of(std::begin(slots), std::end(slots), [](const Counts& counts) {
    const uint64_t left = counts.exits;
    return counts.entries > left;
  });
}

LaunchGate::Calls LaunchGate::Calls::of_this_thread() { return Calls{own_slot()}.by_now(); }
LaunchGate::Calls LaunchGate::Calls::by_now() const { return {slot, slots[slot].entries}; }
bool LaunchGate::Calls::have_returned() const { return slots[slot].exits >= entries; }

}  // namespace pynvmlx::tracing
