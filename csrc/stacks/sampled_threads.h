#pragma once

// The threads whose native stacks are sampled, and the signal that makes a running one unwind its
// own stack.

#include <atomic>
#include <string>

#include "stacks/unwinder.h"

namespace pynvmlx::stacks::sampled_threads {

// Slots are reused and never freed, since a signal may arrive at any later time.
struct Slot {
  // Whoever changes it to kBusy may use the members that are not atomic.
  enum State { kIdle, kWanted, kBusy, kDone };

  std::atomic<int32_t> thread{0};  // 0 if the slot is free.
  // Whether the thread has an alternate signal stack with room for the handler.
  std::atomic<bool> can_signal{false};
  std::atomic<State> state{kIdle};
  Unwinder* unwinder = nullptr;
  int64_t signalled_ns = 0;  // By the monotonic clock.
};

// The first is the main thread's.
using Slots = std::array<Slot, 64>;
Slots& slots();

// Gives the calling thread a slot, if it has none and one is free.
void add_this_thread();

// Installs the handler. Returns why no signal is safe on this system, or nothing.
std::string prepare_signal();

// Has a slot's thread answer kWanted at the next kernel tick that finds it on a processor.
class CpuTimer {
 public:
  CpuTimer(Slot& slot, int32_t thread);
  ~CpuTimer();
  CpuTimer(const CpuTimer&) = delete;
  CpuTimer& operator=(const CpuTimer&) = delete;

  bool start();  // False if the system gave no timer.

 private:
  int id_ = -1;
};

}  // namespace pynvmlx::stacks::sampled_threads
