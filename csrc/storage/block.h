#pragma once

#include <cstddef>
#include <cstdlib>
#include <memory>
#include <new>
#include <utility>

namespace pynvmlx {

// Bytes from malloc, on their way to becoming an array that the caller owns.
class Block {
 public:
  Block() = default;
  explicit Block(size_t size) {
    if (!resize(size)) throw std::bad_alloc();
  }
  Block(Block&& other) noexcept { *this = std::move(other); }
  Block& operator=(Block&& other) noexcept {
    data_ = std::move(other.data_);
    size_ = std::exchange(other.size_, 0);
    return *this;
  }

  char* data() const { return data_.get(); }
  size_t size() const { return size_; }

  // realloc moves a large block by remapping its pages, so growing never holds two copies.
  bool resize(size_t size) {
    char* moved = static_cast<char*>(std::realloc(data_.get(), size ? size : 1));
    if (!moved) return false;
    (void)data_.release();
    data_.reset(moved);
    size_ = size;
    return true;
  }

 private:
  struct Free {
    void operator()(char* data) const { std::free(data); }
  };
  std::unique_ptr<char, Free> data_;
  size_t size_ = 0;
};

}  // namespace pynvmlx
