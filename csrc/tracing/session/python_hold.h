#pragma once

#include "drivers/cuda_api.h"

namespace pynvmlx::tracing {

// Holds Python's main thread between two instructions, and through the GIL its other threads too.
// A launch's callback would be no place to hold a thread: CUPTI frees what that thread still needs
// when it is finalized, and uses it again if it has been initialised by the time the thread
// returns.
class PythonHold {
 public:
  // Waits at most so long for the main thread. That declines while a graph may be being captured.
  explicit PythonHold(int64_t patience_ns);
  ~PythonHold();
  PythonHold(const PythonHold&) = delete;

  bool is_held() const { return is_held_; }
  CUcontext context() const;  // The main thread's current one, or null.

  // When the main thread could last have been held, but for a known capture, on the monotonic
  // clock, even if that was too late.
  static int64_t last_answer_ns();

 private:
  bool is_held_ = false;
};

}  // namespace pynvmlx::tracing
