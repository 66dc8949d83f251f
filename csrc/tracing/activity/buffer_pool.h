#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/threads.h"
#include "tracing/activity/launch_gate.h"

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
    uint64_t number;
    bool was_forced;     // It may hold records of work that has not finished.
    size_t dropped = 0;  // If there was no room for it, how many records it had. It is then empty.
    LaunchGate::Calls of_writer;  // As they were when it came back.
    size_t read_bytes = 0;        // Where its last complete record ends, once it has been read.
  };

  struct Held {
    uint8_t* data;
    uint64_t number;
  };

  struct Delivery {
    std::vector<Filled> buffers;
    uint64_t lent;                  // How many buffers were ever lent,
    std::vector<uint64_t> awaited;  // and the numbers of those still to come, in order.

    // How many of the first buffers are all back.
    uint64_t returned() const { return awaited.empty() ? lent : awaited.front(); }
  };

  // CUPTI's two callbacks. A lent buffer is all zeros; it is null only if the system has no memory.
  uint8_t* lend() noexcept;
  void take_back(uint8_t* data, size_t bytes) noexcept;

  // Filled buffers may take this much until they are recycled. Later ones are emptied at once.
  void limit_filled_bytes(size_t bytes);

  Delivery take_filled();
  std::vector<Held> held_before(uint64_t number) const;  // Those not yet taken, oldest first.
  uint64_t lent() const;
  void set_forcing(bool forcing);

  // These do the slow work, zeroing and touching pages, so that a launch never has to.
  void recycle(Filled buffer) noexcept;
  void preallocate();

  // A flush can take a buffer from under a thread that is just adding a record. So a recycled
  // buffer rests until that thread's call has returned. This returns how many records were lost
  // that way.
  int64_t reuse_rested() noexcept;

  // Stops waiting for any of the first `count` buffers that CUPTI still holds. Returns whether
  // there was one.
  bool write_off(uint64_t count);

  // Ends a session. Buffers that are still out are never touched again.
  void clear();

  // For a forked child, in which the pool's lock may be taken for ever.
  static Memory map_buffer() noexcept;

  Flag wants_attention;

 private:
  bool has_room_for(uint64_t number, size_t bytes) const;
  std::optional<Filled> take_rested();

  struct Loan {
    Memory memory;
    uint64_t number;
    bool is_awaited;
    LaunchGate::Calls of_writer;
  };

  mutable std::mutex mutex_;
  std::vector<Memory> spares_;
  std::map<uint8_t*, Loan> loans_;
  std::vector<Filled> filled_, resting_;
  uint64_t lent_ = 0, lent_before_filled_ = 0;
  size_t filled_bytes_ = 0, most_filled_bytes_ = SIZE_MAX;
  bool forcing_ = false;
};

}  // namespace pynvmlx::tracing
