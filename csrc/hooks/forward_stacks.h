#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <unordered_map>

#include "stacks/stack_table.h"

namespace pynvmlx::hooks::pytorch {

// The stacks in which the latest autograd nodes were made. Each thread numbers its own nodes, and
// may have ended by the time that they run.
class ForwardStacks {
 public:
  void add(uint64_t thread, uint64_t number, stacks::Id stack) {
    if (threads_.size() == kMostThreads && !threads_.count(thread)) {
      forget(std::min_element(threads_.begin(), threads_.end(), [](const auto& a, const auto& b) {
        return a.second.last_use < b.second.last_use;
      }));
    }
    Thread& own = threads_[thread];
    own.last_use = ++uses_;
    // Numbers are missing if a library took them before we had seen it, or while we were off.
    if (number - own.first - own.stacks.size() > kLongestGap) {
      size_ -= own.stacks.size();
      own.stacks.clear();
      own.first = number;
    }
    size_ += number + 1 - own.first - own.stacks.size();
    own.stacks.resize(number - own.first, stacks::kNone);
    own.stacks.push_back(stack);
    for (; own.stacks.size() > kMostOfAThread ||
           (size_ > kMostOfAll && own.stacks.size() > kLongestGap);
         --size_) {
      own.stacks.pop_front();
      ++own.first;
    }
  }

  stacks::Id find(uint64_t thread, uint64_t number) const {
    const auto known = threads_.find(thread);
    if (known == threads_.end()) return stacks::kNone;
    const Thread& own = known->second;
    return number - own.first < own.stacks.size() ? own.stacks[number - own.first] : stacks::kNone;
  }

 private:
  static constexpr size_t kMostThreads = 128, kLongestGap = 1 << 14;
  static constexpr size_t kMostOfAThread = 1 << 18, kMostOfAll = 1 << 20;

  struct Thread {
    uint64_t first = 0, last_use = 0;
    std::deque<stacks::Id> stacks;
  };
  using Threads = std::unordered_map<uint64_t, Thread>;

  void forget(Threads::iterator thread) {
    size_ -= thread->second.stacks.size();
    threads_.erase(thread);
  }

  Threads threads_;
  size_t size_ = 0;
  uint64_t uses_ = 0;
};

}  // namespace pynvmlx::hooks::pytorch
