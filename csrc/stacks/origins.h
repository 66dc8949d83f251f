#pragma once

// An origin is the stack of the code that defined some work before it was launched: a graph's
// capture, a forward operation, or what XLA traced. It is grafted below the launching stack.

#include <array>
#include <unordered_map>
#include <vector>

#include "stacks/stack_table.h"

namespace pynvmlx::stacks {

// The stacks that were made from N others. It belongs to one thread, and forgets when it is full.
template <size_t N>
class Memo {
 public:
  using Key = std::array<Id, N>;

  template <class Make>
  Id find_or(const Key& key, Make make) {
    if (const auto known = stacks_.find(key); known != stacks_.end()) return known->second;
    if (stacks_.size() == kMostStacks) stacks_.clear();
    return stacks_.emplace(key, make()).first->second;
  }

 private:
  static constexpr size_t kMostStacks = 1 << 17;

  struct Hash {
    size_t operator()(const Key& key) const noexcept {
      uint64_t hash = 0;
      for (const Id id : key) hash = (hash + id) * 0x9E3779B97F4A7C15;
      return hash ^ hash >> 32;
    }
  };

  std::unordered_map<Key, Id, Hash> stacks_;
};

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
