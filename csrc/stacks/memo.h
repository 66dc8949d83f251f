#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "stacks/stack_table.h"

namespace pynvmlx::stacks {

// Stacks by keys of N words. It belongs to one thread, and forgets when it is full. The driver
// leaves the caches cold between launches, so a lookup mostly touches one line.
template <size_t N>
class Memo {
 public:
  using Key = std::array<Id, N>;

  std::optional<Id> find(const Key& key) {
    const Id stack = slot_of(key).stack;
    return stack == kFree ? std::nullopt : std::optional(stack);
  }

  // The key must be new.
  void add(const Key& key, Id stack) {
    if (2 * (size_ + 1) > slots_.size()) make_room();
    slot_of(key) = {key, stack};
    ++size_;
  }

  template <class Make>
  Id find_or(const Key& key, Make make) {
    if (const auto known = find(key)) return *known;
    const Id stack = make();
    add(key, stack);
    return stack;
  }

 private:
  static constexpr size_t kMostStacks = 1 << 17;
  static constexpr Id kFree = INT64_MIN;

  struct Slot {
    Key key;
    Id stack = kFree;
  };

  Slot& slot_of(const Key& key) {
    uint64_t hash = 0;
    for (const Id word : key) hash = (hash + word) * 0x9E3779B97F4A7C15;
    for (size_t place = hash >> 32;; ++place) {
      Slot& slot = slots_[place & (slots_.size() - 1)];
      Id difference = 0;  // Comparing the arrays would call memcmp.
      for (size_t i = 0; i < N; ++i) difference |= slot.key[i] ^ key[i];
      if (slot.stack == kFree || difference == 0) return slot;
    }
  }

  void make_room() {
    if (size_ == kMostStacks) {
      std::fill(slots_.begin(), slots_.end(), Slot{});
      size_ = 0;
      return;
    }
    std::vector<Slot> earlier(2 * slots_.size());
    earlier.swap(slots_);
    for (const Slot& slot : earlier) {
      if (slot.stack != kFree) slot_of(slot.key) = slot;
    }
  }

  std::vector<Slot> slots_ = std::vector<Slot>(16);
  size_t size_ = 0;
};

}  // namespace pynvmlx::stacks
