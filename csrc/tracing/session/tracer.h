#pragma once

#include <sys/types.h>

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "tracing/session/trace_data.h"

namespace pynvmlx::tracing {

class Collector;
class MemorySink;

// One trace, from construction until finish(). Stopping comes in steps, so that the caller can
// wait in short slices and stay interruptible. Any thread may call any method.
class Tracer {
 public:
  explicit Tracer(const TraceOptions& options);
  ~Tracer();

  // Work launched from now on is not part of the trace.
  void close();

  // For a trace with windows, in turn. The first two return the window's start and end. Between the
  // last two comes wait().
  int64_t resume();
  int64_t close_window();
  void await_launches(const std::function<bool()>& gives_up);
  DetachOutcome pause(bool detach);
  DetachOutcome finalize_postponed();
  bool is_paused() const;

  // After close(): true once all the trace's work has been delivered, false after the timeout.
  bool wait(int64_t timeout_ns);

  // Counts what is left as unfinished, which the other traces then lose too, and lets go of CUPTI
  // if this was the last trace. CUPTI stays if one of the program's `other_threads` has launched
  // work.
  DetachOutcome finish(bool detach, const std::vector<int32_t>& other_threads = {});

  // The same, but CUPTI goes on as it is, and its records are thrown away.
  void finish_leaving_cupti_on();

  // Adds the latest state of the memory to the rows. Stopping and read() do so too.
  void snapshot_memory();

  // The same, with all that is held, so that the earlier rows are no longer needed.
  void restate_memory();

  // What finished since the last call.
  TraceData read();

  // The same, with what CUPTI holds back behind unfinished work since before the last call.
  // Unfinished work is given up only if CUPTI or the host has no room for more of what it hides.
  TraceData read_even_held();

  // What CUPTI has delivered by itself, if that is at least so many bytes of rows.
  std::optional<TraceData> take_if_at_least(size_t bytes);

  // For a reader that keeps no names, and can take one name under several numbers.
  void forget_names_beyond(size_t bytes);

  int64_t start_ns() const;

  // In a forked child nothing but the destructor may be called.
  bool is_inherited() const;

 private:
  // False if it had left before.
  bool leave_session(bool wants_rows, bool may_stop_cupti);
  TraceData take(std::unique_lock<std::mutex>& lock);
  std::unique_lock<std::mutex> lock_to_read() const;

  const pid_t owner_;
  // The session's lock guards the rest.
  std::shared_ptr<MemorySink> sink_;
  Collector* collector_ = nullptr;              // It lasts until the trace is finished.
  uint64_t first_buffer_ = 0, end_buffer_ = 0;  // Those that may hold its records.
  uint64_t lent_at_last_read_ = 0;
  bool is_finished_ = false;
  std::atomic<bool> is_closed_{false};
};

}  // namespace pynvmlx::tracing
