#pragma once

#include <unordered_map>

#include "stacks/cpython/layout.h"
#include "stacks/module_names.h"
#include "stacks/stack_table.h"

namespace pynvmlx::stacks {

// The Python stacks that one thread has had, by their fingerprints. The driver leaves the caches
// cold between launches, so this touches as little as it can.
class KnownStacks {
 public:
  // The present stack of the calling thread, whose state that is. `module_call` is the code through
  // which PyTorch's modules are called, or 0.
  std::optional<Id> find(const Layout& layout, Address thread, Address module_call) {
    asked_ = layout.fingerprint(thread, module_call, module_names::version_of);
    if (!asked_) return std::nullopt;
    if (*asked_ == last_.first) return last_.second;
    const auto known = stacks_.find(*asked_);
    if (known == stacks_.end()) return std::nullopt;
    last_ = *known;
    return last_.second;
  }

  // Remembers the stack that the last call to `find` did not know.
  void remember(Id stack) {
    if (!asked_ || stack < kNone) return;
    if (stacks_.size() == kMostStacks) stacks_.clear();
    last_ = *stacks_.emplace(*asked_, stack).first;
  }

 private:
  static constexpr size_t kMostStacks = 1 << 16;

  struct Hash {
    size_t operator()(const Fingerprint& fingerprint) const noexcept { return fingerprint.first; }
  };

  std::optional<Fingerprint> asked_;
  std::pair<Fingerprint, Id> last_{{0, 0}, kNone};  // That is the fingerprint of no frames.
  std::unordered_map<Fingerprint, Id, Hash> stacks_;
};

}  // namespace pynvmlx::stacks
