#include "tracing/activity/launch_gate.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <numeric>
#include <utility>

namespace pynvmlx::tracing {
namespace {

constexpr int64_t kSliceNs = 50 * kMicrosecond, kLongestWaitNs = 2 * kSecond;

// While a call takes long, only its own thread is held, and the others are stopped now and then.
constexpr int64_t kClosedNs = 20 * kMillisecond, kAjarNs = 200 * kMillisecond;

std::atomic<int> waiting_threads{0};
std::atomic<uint64_t> subscriptions{1};
thread_local uint64_t entered_under = 0;  // Which subscription, or 0 outside a call.
thread_local int own_gates = 0;

struct alignas(64) Slot {
  bool is_busy() const {
    const uint64_t left = exits;
    return entries > left;
  }

  std::atomic<uint64_t> entries{0}, exits{0}, forgotten{0};
  std::atomic<int> gates{0};
};

constexpr int kSlots = 64;  // Beyond this many, threads share them.
Slot slots[kSlots];
std::atomic<unsigned> threads{0};

int own_slot() {
  thread_local const int slot = threads++ % kSlots;
  return slot;
}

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
  const auto within = [&](int64_t time_ns) { return std::min(deadline, monotonic_ns() + time_ns); };
  for (Slot& slot : slots) ++slot.gates;
  while (!(is_clear_ = wait_until(within(kClosedNs), [] { return !has_calls_in_progress(); })) &&
         monotonic_ns() < deadline) {
    std::array<Slot*, kSlots> order;
    std::iota(order.begin(), order.end(), slots);
    const auto idle = std::partition(order.begin(), order.end(), std::mem_fn(&Slot::is_busy));
    std::for_each(idle, order.end(), [](Slot* slot) { --slot->gates; });
    wait_until(within(kAjarNs),
               [&] { return std::none_of(order.begin(), idle, std::mem_fn(&Slot::is_busy)); });
    std::for_each(idle, order.end(), [](Slot* slot) { ++slot->gates; });
  }
}

// The waiting threads are inside CUPTI's callback, and must go on before it is unsubscribed.
LaunchGate::~LaunchGate() {
  --own_gates;
  for (Slot& slot : slots) --slot.gates;
  wait_until(monotonic_ns() + kAjarNs, [] { return slots[0].gates > 0 || waiting_threads == 0; });
}

void LaunchGate::enter() {
  if (std::exchange(entered_under, subscriptions) == subscriptions) return;
  Slot& slot = slots[own_slot()];
  ++slot.entries;
  if (slot.gates == 0 || own_gates > 0) return;
  ++waiting_threads;
  const int64_t deadline = monotonic_ns() + kLongestWaitNs;
  for (bool is_patient = true; is_patient && slot.gates > 0; ++slot.entries) {
    ++slot.exits;
    is_patient = wait_until(deadline, [&] { return slot.gates == 0; });
  }
  --waiting_threads;
}

void LaunchGate::leave() {
  if (std::exchange(entered_under, 0) == subscriptions) ++slots[own_slot()].exits;
}

void LaunchGate::forget_calls() {
  ++subscriptions;
  for (Slot& slot : slots) slot.exits = slot.forgotten = slot.entries.load();
}

bool LaunchGate::has_seen_this_thread() {
  const Slot& slot = slots[own_slot()];
  return slot.entries > slot.forgotten;
}

uint64_t LaunchGate::arrivals() {
  uint64_t sum = 0;
  for (const Slot& slot : slots) sum += slot.entries;
  return sum;
}

bool LaunchGate::has_calls_in_progress() {
  return std::any_of(std::begin(slots), std::end(slots), std::mem_fn(&Slot::is_busy));
}

void LaunchGate::await_calls(const std::function<bool()>& gives_up) {
  std::array<Calls, kSlots> begun;
  for (int slot = 0; slot < kSlots; ++slot) begun[slot] = Calls{slot}.by_now();
  wait_until(monotonic_ns() + kLongPatienceNs, [&] {
    return std::all_of(begun.begin(), begun.end(), std::mem_fn(&Calls::have_returned)) ||
           gives_up();
  });
}

LaunchGate::Calls LaunchGate::Calls::of_this_thread() { return Calls{own_slot()}.by_now(); }
LaunchGate::Calls LaunchGate::Calls::by_now() const { return {slot, slots[slot].entries}; }
bool LaunchGate::Calls::have_returned() const { return slots[slot].exits >= entries; }

}  // namespace pynvmlx::tracing
