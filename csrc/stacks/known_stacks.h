#pragma once

#include "stacks/cpython/layout.h"
#include "stacks/memo.h"
#include "stacks/module_names.h"

namespace pynvmlx::stacks {

// The Python stacks that one thread has had, by their fingerprints.
class KnownStacks {
 public:
  // The present stack of the calling thread, whose state that is. `module_call` is the code through
  // which PyTorch's modules are called, or 0.
  std::optional<Id> find(const Layout& layout, Address thread, Address module_call) {
    asked_ = layout.fingerprint(thread, module_call, module_names::version_of);
    if (!asked_) return std::nullopt;
    if (*asked_ == last_.first) return last_.second;
    const std::optional<Id> known = stacks_.find(key());
    if (known) last_ = {*asked_, *known};
    return known;
  }

  // Remembers the stack that the last call to `find` did not know.
  void remember(Id stack) {
    if (!asked_ || stack < kNone) return;
    stacks_.add(key(), stack);
    last_ = {*asked_, stack};
  }

 private:
  Memo<2>::Key key() const { return {Id(asked_->first), Id(asked_->second)}; }

  std::optional<Fingerprint> asked_;
  std::pair<Fingerprint, Id> last_{{0, 0}, kNone};  // That is the fingerprint of no frames.
  Memo<2> stacks_;
};

}  // namespace pynvmlx::stacks
