#pragma once

#include <algorithm>
#include <string_view>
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

  RowVector() = default;
  RowVector(RowVector&& other) noexcept { *this = std::move(other); }
  RowVector& operator=(RowVector&& other) noexcept {
    block_ = std::move(other.block_);
    count_ = std::exchange(other.count_, 0);
    return *this;
  }

  size_t size() const { return count_; }
  void truncate(const Row* new_end) { count_ = new_end - begin(); }
  std::string_view bytes() const { return {block_.data(), count_ * sizeof(Row)}; }

  Row* begin() const { return reinterpret_cast<Row*>(block_.data()); }
  Row* end() const { return begin() + count_; }

  template <class Key>
  void sort_by(Key key) {
    sort(begin(), end(), [&](const Row& a, const Row& b) { return key(a) < key(b); });
  }

  Block release() {
    block_.resize(std::exchange(count_, 0) * sizeof(Row));
    return std::move(block_);
  }

 private:
  // Rows arrive nearly in order. Merging only where two halves overlap then takes linear time, and
  // little memory.
  template <class Before>
  static void sort(Row* first, Row* last, const Before& before) {
    if (last - first <= 64) {
      if (!std::is_sorted(first, last, before)) std::sort(first, last, before);
      return;
    }
    Row* middle = first + (last - first) / 2;
    sort(first, middle, before);
    sort(middle, last, before);
    if (!before(*middle, middle[-1])) return;
    std::inplace_merge(std::upper_bound(first, middle, *middle, before), middle,
                       std::lower_bound(middle, last, middle[-1], before), before);
  }

  Block block_;
  size_t count_ = 0;
};

}  // namespace pynvmlx
