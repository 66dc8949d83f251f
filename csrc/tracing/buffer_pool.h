#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "base/threads.h"

namespace pynvmlx::tracing {

// The buffers that CUPTI writes its records into.
//
// CUPTI puts a record in a buffer when the work is launched, and gives the buffer back only when
// all of that work is done. So numbering the buffers tells when work has finished, without a CUDA
// call that could block or spoil a graph capture.
class BufferPool {
 public:
  static constexpr size_t kBufferBytes = 4 << 20;

  struct Unmap {
    void operator()(uint8_t* data) const;
  };
  using Memory = std::unique_ptr<uint8_t, Unmap>;

  struct Filled {
    Memory memory;
    size_t bytes;
    bool was_forced;  // It may hold records of work that has not finished.
  };

  struct Delivery {
    std::vector<Filled> buffers;
    uint64_t lent;      // How many buffers were ever lent,
    uint64_t returned;  // and how many of the first of them are back.
  };

  // CUPTI's two callbacks. A lent buffer is all zeros; it is null only if the system has no memory.
  uint8_t* lend() noexcept;
  void take_back(uint8_t* data, size_t bytes) noexcept;

  Delivery take_filled();
  uint64_t lent() const;
  void set_forcing(bool forcing);

  // These do the slow work, zeroing and touching pages, so that a launch never has to.
  void recycle(Filled buffer);
  void stock_up();

  void release_spares();

  Flag wants_attention;

 private:
  struct Loan {
    Memory memory;
    uint64_t number;
  };

  mutable std::mutex mutex_;
  std::vector<Memory> spares_;
  std::map<uint8_t*, Loan> loans_;
  std::vector<Filled> filled_;
  uint64_t lent_ = 0;
  bool forcing_ = false;
};

}  // namespace pynvmlx::tracing
