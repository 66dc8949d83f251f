#pragma once

#include <unordered_map>

#include "base/descriptor.h"
#include "stacks/path.h"
#include "stacks/sampled_threads.h"
#include "stacks/wall_sampler.h"

namespace pynvmlx::stacks {

// Samples the native stacks of other threads. A blocked thread is read from outside, so its system
// call goes on. A running one shows no registers, and is asked to unwind its own stack.
class NativeSampler {
 public:
  // False if nothing can be sampled. `problem` gets a sentence on what cannot be and why.
  static bool prepare(std::string& problem);

  NativeSampler(WallSampler::Receiver receiver, int64_t start_ns);

  // A pause about a third longer than that, which ends just before a kernel tick. Running threads
  // answer at a tick, so they are then seen at nearly the time that their sample states.
  int64_t adjust_pause(int64_t pause_ns) const;

  // Always true, since there are threads to sample until the process ends.
  bool sample(int64_t time_ns);

 private:
  struct Thread {
    Thread(int32_t id, int64_t start_ns) : id(id), reported_until_ns(start_ns) {}

    const int32_t id;
    int64_t reported_until_ns;
    int64_t asked_ns = 0;  // When it was found running, if it has yet to answer.
    Descriptor system_call;
    std::optional<sampled_threads::CpuTimer> timer;
    Path path{Need::kSample};
  };

  // Returns whether the thread should now be signalled.
  bool sample_thread(sampled_threads::Slot& slot, Thread& thread, bool has_answer, int64_t time_ns);
  void report(Thread& thread, Id stack, int64_t end_ns);
  Id intern(Thread& thread, const Unwinder& unwinder);

  const WallSampler::Receiver receiver_;
  int64_t last_ns_, tick_ns_ = 0, tick_phase_ns_ = 0;
  std::array<std::optional<Thread>, std::tuple_size_v<sampled_threads::Slots>> threads_;
  std::shared_ptr<const modules::UnwindIndex> index_;
  Unwinder unwinder_;
  std::unordered_map<Address, Id> known_frames_;
  std::vector<Id> frames_;
};

}  // namespace pynvmlx::stacks
