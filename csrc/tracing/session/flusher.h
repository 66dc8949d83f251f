#pragma once

#include <memory>

#include "drivers/cupti_api.h"
#include "tracing/activity/buffer_pool.h"

namespace pynvmlx::tracing {

// Flushes CUPTI's buffers on a thread of its own.
//
// A flush does not usually wait for the GPU. But it does once the program has freed memory, or
// loaded a kernel, behind one that is running, and that one may never end.
class Flusher {
 public:
  // The status of a flush that CUPTI has not answered in time. It goes on in the background.
  static constexpr CUptiResult kStuck = CUPTI_ERROR_NOT_READY;

  explicit Flusher(BufferPool& pool);
  ~Flusher();  // It waits for a flush that is stuck.

  // One thread at a time may call it. While an earlier flush is stuck, it returns at once.
  // CUPTI gets more time for the records that it is known to hold back.
  CUptiResult flush(bool is_forced, int64_t held_records);

 private:
  struct State;
  const std::shared_ptr<State> state_;
  int64_t deadline_ns_ = 0;
};

}  // namespace pynvmlx::tracing
