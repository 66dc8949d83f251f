#pragma once

#include <memory>

#include "stacks/modules.h"
#include "stacks/unwind_rules.h"

namespace pynvmlx::stacks {

// Unwinds an x86-64 stack from given registers. libgcc's unwinder can start only from its caller,
// takes the loader's lock, and faults on a bad stack. This one does none of that and does not
// allocate, so it serves both a signal handler and a thread that reads another's stack.
class Unwinder {
 public:
  struct Registers {
    Address pc, sp;
    std::optional<Address> fp;  // The kernel does not show that of a blocked thread.
  };

  // Call this first, and not in a signal handler.
  void use(const std::shared_ptr<const modules::UnwindIndex>& index);

  void unwind(Registers registers);

  // The result: an address inside each frame's current instruction, innermost first.
  std::array<Address, 2048> addresses;
  size_t depth = 0;
  bool is_complete = false;  // Whether it reached the thread's first frame.

 private:
  enum class End { kComplete, kLost, kNeedsFramePointer };

  struct CachedRule {
    Address pc = 0;
    std::optional<UnwindRule> rule;
  };

  std::optional<UnwindRule> rule_at(Address pc);
  End follow(Registers& registers);
  bool search_frame_pointer(const Registers& registers);
  Address fixed_frame_bytes(const UnwindRule& rule, Address pc);
  bool may_return_from(Address function, Address return_address, bool is_expected);

  std::shared_ptr<const modules::UnwindIndex> index_;
  std::array<CachedRule, 509> rules_;
  CheckedReader stack_, code_;
};

}  // namespace pynvmlx::stacks
