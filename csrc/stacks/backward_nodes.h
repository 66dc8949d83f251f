#pragma once

#include <vector>

#include "stacks/origins.h"

namespace pynvmlx::stacks {

// The autograd nodes that one thread is running. They nest if a node starts a backward pass.
class BackwardNodes {
 public:
  struct Node {
    const void* handle;
    Id start;   // The thread's own Python stack when the node began.
    Id origin;  // The stack of the forward operation, or else a stack of only the node's name.
    bool has_ended = false;
  };

  void begin(const Node& node);

  // Autograd sums a node's gradients after it has ended. So it owns its thread's launches until
  // another node begins, or the thread leaves the call in which it ran.
  void end(const void* handle, bool owns_later_launches);

  bool empty() const { return nodes_.empty(); }

  // The stack of a launch, from the thread's own and that of the thread which waits for it.
  Id stack(Id waiting, Id own);

 private:
  std::vector<Node> nodes_;
  Memo<5> known_;
  Grafts grafts_;
};

}  // namespace pynvmlx::stacks
