#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

#include "stacks/memory.h"

namespace pynvmlx::stacks {

// Reads memory that may be unmapped, through a few cached blocks. Unlike CopiedMemory it never
// allocates, so a signal handler may use it.
class CheckedReader {
 public:
  // Drops the cached blocks, and clears the failure.
  void forget() {
    starts_.fill(0);
    has_failed = false;
  }

  // Zero if nothing is there, and then `has_failed` is set.
  template <class Value>
  Value at(Address address) {
    Value value{};
    for (size_t done = 0; done < sizeof value;) {
      const size_t offset = (address + done) % kBlockBytes;
      const char* block = block_at(address + done - offset);
      has_failed |= !block;
      if (!block) return {};
      const size_t bytes = std::min(sizeof value - done, kBlockBytes - offset);
      std::memcpy(reinterpret_cast<char*>(&value) + done, block + offset, bytes);
      done += bytes;
    }
    return value;
  }

  bool has_failed = false;

 private:
  static constexpr size_t kBlocks = 8, kBlockBytes = 1024;

  const char* block_at(Address start) {
    if (start == 0) return nullptr;
    for (size_t i = 0; i < kBlocks; ++i) {
      if (starts_[i] == start) return blocks_[i];
    }
    const size_t oldest = copies_++ % kBlocks;
    starts_[oldest] = copy_span_safely({start, kBlockBytes}, blocks_[oldest]) ? start : 0;
    return starts_[oldest] ? blocks_[oldest] : nullptr;
  }

  std::array<Address, kBlocks> starts_{};
  char blocks_[kBlocks][kBlockBytes];
  size_t copies_ = 0;
};

}  // namespace pynvmlx::stacks
