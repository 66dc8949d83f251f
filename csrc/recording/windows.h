#pragma once

#include <atomic>
#include <functional>
#include <utility>

#include "base/threads.h"
#include "recording/capture_requests.h"
#include "recording/window_length.h"
#include "recording/window_pacing.h"
#include "tracing/session/tracer.h"

namespace pynvmlx::recording {

// Opens and closes a recording's windows of tracing. It has a thread of its own, because attaching
// CUPTI waits for the GPU, and the samples must go on even if that hangs. It is never destroyed.
class Windows {
 public:
  // Each of these takes the recorder's lock.
  class Owner {
   public:
    virtual int64_t rank() const = 0;
    virtual void add_note(const std::string& sentence) = 0;
    // Rows that are saved between these two are added to the interval, and both write it down.
    virtual void begin_interval(Interval& interval) = 0;
    virtual void end_interval(Interval& interval) = 0;
    // Saves what has finished, and then calls `look`.
    virtual void collect(const std::function<void()>& look) = 0;

   protected:
    ~Owner() = default;
  };

  // If the tracer is not paused, its first window lasts until `first_until_ns`.
  Windows(const Settings& settings, tracing::Tracer& tracer, Owner& owner, int64_t first_until_ns);

  // False if the thread has not ended in time. A window that is open is left to the caller.
  bool stop(int64_t timeout_ns);

  // For TraceOptions.
  static void on_profiler_call(bool is_start);

 private:
  void run(int64_t first_until_ns);
  void follow_profiler_calls();
  void follow_requests();
  std::optional<CaptureRequest> new_request();
  bool sleep_until(int64_t deadline_ns, const std::function<bool()>& is_over);
  void trace(int64_t capture, const std::function<void()>& last);
  void last_for_whole_steps();
  std::pair<int64_t, bool> let_go(const std::function<tracing::DetachOutcome()>& detach);

  const Settings& settings_;
  tracing::Tracer& tracer_;
  Owner& owner_;
  WindowPacing pacing_;
  WindowLength length_;
  Interval interval_;
  int64_t intervals_ = 0, last_capture_ = 0;
  bool is_postponed_ = false;  // CUPTI is to be finalized once the job can be held.
  Flag is_stopping_, has_stopped_, wants_attention_;

  // How often the program has started or stopped the profiler, and how much of that is done.
  std::atomic<int64_t> switches_{0}, switches_done_{0};
};

}  // namespace pynvmlx::recording
