#pragma once

#include "stacks/other_stacks.h"
#include "stacks/routine.h"

namespace pynvmlx::stacks {

// Finds the Python line that waits for the calling thread, which works for it.
class Waiter {
 public:
  explicit Waiter(const Interpreter& interpreter) : others_(interpreter, Need::kLaunch) {}

  // Each launch from Python is to be told, as its thread is the likeliest to wait next.
  static void note_launch(Address thread, Id stack);

  // That line's stack with the mark of inference below it, or kNone.
  Id find(Address own_thread);

  // Where other threads cannot be read: the last launch's, if that came from where a thread waits.
  static Id guess();

 private:
  bool still_waits(int64_t now_ns);
  void look_again(Address own_thread);
  Id search(Address own_thread);

  OtherStacks others_;
  Routine routine_;
  Chain chain_;
  Address thread_ = 0;
  Id stack_ = kNone;
  uint64_t launches_ = 0;
  int64_t searched_ns_ = 0, checked_ns_ = 0, read_ns_ = 0, switches_ = 0;
};

}  // namespace pynvmlx::stacks
