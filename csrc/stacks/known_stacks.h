#pragma once

#include <deque>
#include <string>
#include <string_view>
#include <unordered_map>

#include "stacks/cpython/layout.h"
#include "stacks/stack_table.h"

namespace pynvmlx::stacks {

// The Python stacks that one thread has had, by their fingerprints. The driver leaves the caches
// cold between launches, so this touches as little as it can.
class KnownStacks {
 public:
  // The present stack of the calling thread, whose state that is. kNone if it is not known.
  Id find(const Layout& layout, Address thread) {
    const ptrdiff_t count = thread ? layout.fingerprint(thread, words_, std::size(words_)) : -1;
    asked_ = {reinterpret_cast<const char*>(words_), count > 0 ? count * sizeof *words_ : 0};
    if (asked_.empty()) return kNone;
    if (asked_ == last_.first) return last_.second;
    const auto known = stacks_.find(asked_);
    if (known == stacks_.end()) return kNone;
    last_ = *known;
    return last_.second;
  }

  // Remembers the stack that the last call to `find` did not know.
  void remember(Id stack) {
    if (asked_.empty() || stack < 0) return;
    if (bytes_ > kMostBytes) {
      last_ = {};
      stacks_.clear();
      fingerprints_.clear();
      bytes_ = 0;
    }
    last_ = *stacks_.emplace(fingerprints_.emplace_back(asked_), stack).first;
    bytes_ += asked_.size() + 96;
  }

 private:
  static constexpr size_t kMostBytes = 2 << 20;

  std::string_view asked_;
  std::pair<std::string_view, Id> last_;
  uint64_t words_[256];
  std::unordered_map<std::string_view, Id> stacks_;
  std::deque<std::string> fingerprints_;
  size_t bytes_ = 0;
};

}  // namespace pynvmlx::stacks
