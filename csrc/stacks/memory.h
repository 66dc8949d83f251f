#pragma once

// Two ways to read the interpreter's memory. In each, what `at` returns is good until its next
// call.

#include <cstddef>
#include <vector>

#include "stacks/cpython/layout.h"

namespace pynvmlx::stacks {

// For what the calling thread's own frames keep alive.
struct OwnMemory {
  static constexpr bool kMayChange = false;
  const void* at(Address address, size_t) { return reinterpret_cast<const void*>(address); }
  void forget() {}
};

// For other threads' frames, which may be changed or unmapped at any moment.
class CopiedMemory {
 public:
  static constexpr bool kMayChange = true;

  // What is copied leaves the other thread's cache, so whole pages pay only where much is wanted.
  static constexpr size_t kPageBytes = 4096, kObjectBytes = 256;
  explicit CopiedMemory(size_t block_bytes = kObjectBytes) : block_bytes_(block_bytes) {}

  // Null if nothing is there. It copies whole blocks, and serves from those until forget().
  const void* at(Address address, size_t bytes);
  void forget() { used_ = 0; }

 private:
  struct Window {
    Address start;
    std::vector<char> bytes;
  };

  const size_t block_bytes_;
  std::vector<Window> windows_;
  size_t used_ = 0;
};

struct Span {
  Address start;
  size_t bytes;
};

// Has the kernel copy the spans end to end, so that a bad address is an error and not a fault.
bool copy_safely(const std::vector<Span>& spans, void* target);
bool copy_span_safely(Span span, void* target);  // This one does not allocate.

// Why the system refuses such copies, as an errno; 0 if it does not.
int copying_refusal();

}  // namespace pynvmlx::stacks
