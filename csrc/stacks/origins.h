#pragma once

// An origin is the stack of the code that defined some work before it was launched: a graph's
// capture, a forward operation, or what XLA traced. It is grafted below the launching stack.

#include <vector>

#include "stacks/memo.h"

namespace pynvmlx::stacks {

// The frames of `inner` that follow those which it shares with `outer`.
std::vector<Id> frames_beyond(const std::vector<Id>& inner, const std::vector<Id>& outer);

// The stack of these frames. It is kNone if there are none.
Id stack_of(std::vector<Id> frames);

// An origin with these frames below a marker.
Id origin_of(const Frame& marker, std::vector<Id> frames);

class Grafts {
 public:
  // A stack that was lost stays lost, and one that has no origin stays as it is.
  Id graft(Id stack, Id origin);

 private:
  Memo<2> known_;
};

}  // namespace pynvmlx::stacks
