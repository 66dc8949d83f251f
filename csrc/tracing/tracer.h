#pragma once

#include <sys/types.h>

#include <memory>

#include "tracing/trace_data.h"

namespace pynvmlx::tracing {

class MemorySink;

// One trace, from construction until finish(). Stopping comes in steps, so that the caller can
// wait in short slices and stay interruptible. Any thread may call any method.
class Tracer {
 public:
  explicit Tracer(const TraceOptions& options);
  ~Tracer();

  // Work launched from now on is not part of the trace.
  void close();

  // After close(): true once all the trace's work has been delivered, false after the timeout.
  bool wait(int64_t timeout_ns);

  // Counts what is left as unfinished, and lets go of CUPTI if this was the last trace.
  Detachment finish(bool detach) { return finish(detach, true); }

  // What finished since the last call.
  TraceData read();

  // In a forked child nothing but the destructor may be called.
  bool is_inherited() const;

 private:
  Detachment finish(bool detach, bool wants_rows);

  const pid_t owner_;
  // The session's lock guards the rest.
  std::shared_ptr<MemorySink> sink_;
  uint64_t first_buffer_ = 0, end_buffer_ = 0;  // Those that may hold its records.
  bool is_closed_ = false, is_finished_ = false;
};

}  // namespace pynvmlx::tracing
