#pragma once

#include "stacks/launch_pattern.h"
#include "stacks/other_stacks.h"

namespace pynvmlx::stacks {

// Some threads, such as PyTorch's autograd thread, launch work on behalf of a Python thread that
// waits for them. This finds that Python thread's stack.
class CallingThreadLookup {
 public:
  explicit CallingThreadLookup(const Interpreter& interpreter)
      : others_(interpreter, Need::kLaunch) {}

  // Call this at each launch from Python, since its thread is the likeliest to wait next.
  static void note_launch(Address thread, Id stack);

  // The waiting thread's stack, with a marker frame that says it is inferred, or kNone.
  Id find(Address own_thread);

  // For systems on which other threads cannot be read: the stack of the last launch from Python, if
  // that was inside a call that is known to wait.
  static Id guess();

 private:
  bool still_waits(int64_t now_ns);
  void look_again(Address own_thread);
  Id search(Address own_thread);

  OtherStacks others_;
  LaunchPattern pattern_;
  Chain chain_;
  Address thread_ = 0;
  Id stack_ = kNone;
  uint64_t launches_ = 0;
  int64_t searched_ns_ = 0, checked_ns_ = 0, read_ns_ = 0, switches_ = 0;
};

}  // namespace pynvmlx::stacks
