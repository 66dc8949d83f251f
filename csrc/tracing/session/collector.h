#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "base/clock.h"
#include "base/threads.h"
#include "drivers/cupti_api.h"
#include "tracing/session/flusher.h"
#include "tracing/session/router.h"

namespace pynvmlx::tracing {

// Moves records from CUPTI's buffers to the sinks, on a thread of its own and on demand.
// No CUPTI callback takes its lock, so a launch never waits for decoding or for a sink.
class Collector {
 public:
  Collector(BufferPool& pool, StalledStreams& stalled);
  ~Collector();

  // It calls CUPTI only between these two. Records point to CUPTI's names, so the second must come
  // before finalizing.
  void attach();
  void detach();

  // With false, the open ranges are forgotten, since their ends will not be seen.
  void set_wants_work(bool is_wanted);

  void add(std::shared_ptr<MemorySink> sink);
  void pause(MemorySink& sink);

  // Calls it under the lock that guards the sinks.
  template <class Use>
  void with_lock(Use use) {
    std::lock_guard lock(mutex_);
    use();
  }

  void remove(const std::shared_ptr<MemorySink>& sink);
  TraceData take(MemorySink& sink);
  void snapshot_memory(MemorySink& sink);
  size_t row_bytes(const MemorySink& sink);
  void forget_names_beyond(size_t bytes, MemorySink& sink);

  // Routes the finished records of the buffers before number `end` that CUPTI still holds, and
  // tells the sink of the kernels in them that are waiting, and how many records are hidden.
  Backlog look_into_held(uint64_t end, MemorySink& sink, bool is_flushed);

  // Asks CUPTI for every buffer whose work is done, and routes them. See Flusher::kStuck.
  CUptiResult flush();
  // The same for all buffers; work that is not done is reported as unfinished.
  CUptiResult flush_by_force();

  // Whether the buffers with numbers from `first` up to `end` have all been routed.
  bool has_routed(uint64_t first, uint64_t end);
  bool has_stalled_streams();

  // Ends the thread, so that it makes no more calls to CUPTI.
  void halt(int64_t deadline_ns = kNever);

 private:
  struct Signals {
    Flag stop, stopped;
  };

  void run();
  void pump(bool is_after_force = false);

  BufferPool& pool_;
  StalledStreams& stalled_;
  ClockHold clock_;
  const std::shared_ptr<Signals> signals_ = std::make_shared<Signals>();

  std::mutex flush_mutex_;  // Keeps a plain flush out of a forced one.
  std::optional<Flusher> flusher_;
  std::atomic<int64_t> hidden_records_{0};  // As of the last look.
  std::atomic<bool> is_attached_{false};    // It changes under both locks.
  std::mutex mutex_;
  Router router_;
  BufferPool::Delivery routed_{};  // The last one, without its buffers.
};

}  // namespace pynvmlx::tracing
