#pragma once

#include <algorithm>
#include <type_traits>

#include "storage/block.h"

namespace pynvmlx {

// A growing table whose memory is handed to NumPy as it is, without a copy.
template <class Row>
class RowVector {
  static_assert(std::is_trivially_copyable_v<Row>);

 public:
  // False when the system has no more memory.
  bool append(const Row& row) {
    const size_t needed = (count_ + 1) * sizeof(Row);
    if (needed > block_.size() && !block_.resize(std::max<size_t>(needed + needed / 2, 16384))) {
      return false;
    }
    begin()[count_++] = row;
    return true;
  }

  Row* begin() { return reinterpret_cast<Row*>(block_.data()); }
  Row* end() { return begin() + count_; }

  template <class Key>
  void sort_by(Key key) {
    const auto before = [&](const Row& a, const Row& b) { return key(a) < key(b); };
    if (!std::is_sorted(begin(), end(), before)) std::sort(begin(), end(), before);
  }

  Block release() {
    block_.resize(std::exchange(count_, 0) * sizeof(Row));
    return std::move(block_);
  }

 private:
  Block block_;
  size_t count_ = 0;
};

}  // namespace pynvmlx
