#pragma once

#include <set>

#include "drivers/cupti_api.h"
#include "tracing/activity/buffer_pool.h"
#include "tracing/session/graph_calls.h"

namespace pynvmlx::tracing {

// We are CUPTI's one subscriber. This holds its callbacks, its settings and the activity kinds that
// are on. It knows how to do each step, and the session decides when a step is safe.
class Subscription {
 public:
  // The first subscription initialises CUPTI, and so does the first after finalizing. That waits
  // for the work in flight, and keeps all threads from launching meanwhile. This does only that.
  static void initialise_cupti();

  Subscription();
  ~Subscription();  // Lets go of CUPTI and puts back what another profiler relies on.
  Subscription(const Subscription&) = delete;
  Subscription& operator=(const Subscription&) = delete;

  void enable(CUpti_ActivityKind kind);
  void disable(CUpti_ActivityKind kind);
  void disable_all(bool keeps_kernels = false);
  const std::set<CUpti_ActivityKind>& kinds() const { return kinds_; }

  // Times the driver calls that synchronize, allocate, free, or start or stop the profiler. CUPTI's
  // own filters for single calls record nothing once a trace has disabled that activity kind.
  void watch_default_calls(bool is_on);

  // Tells the traces of the driver's allocations on the GPU.
  void watch_memory(bool is_on);

  // Tells the PC sampler of contexts, and of the modules whose kernels are launched.
  void watch_resources(bool is_on);

  // If a call's callback is switched off between its entry and its exit, CUPTI takes all the later
  // calls of that thread for parts of it, and may crash. Only finalizing mends that.
  static bool has_calls_in_progress();

  // The listener is called on the program's thread, which waits for it.
  void watch_profiler_calls(void (*listener)(bool is_start));

  // Waits for all work on the GPU. Only the destructor may follow.
  void finalize();

  // Once a graph was instantiated for whole tracing, it writes to memory that finalizing frees.
  static bool has_whole_graphs();

  // From 13.5, tracing graphs whole lasts until CUPTI is finalized. If it is merely switched off,
  // graphs get no records at all.
  static bool can_trace_nodes();

  // Then a flush starts new buffers, so that waiting for a trace's work waits for no other.
  // Flushing such buffers is unsafe in some 12.6 releases.
  static bool has_buffer_per_thread() { return cupti::version() >= cupti::kVersion12_8; }

  static BufferPool& pool();
  static void silence_in_forked_child();

 private:
  void configure();
  void restore_settings();
  void watch_calls(std::initializer_list<const char*> prefixes, uint8_t purpose, bool is_on,
                   graph_calls::Call kind = graph_calls::Call::kNone);
  void watch_allocations(bool is_on);

  CUpti_SubscriberHandle subscriber_ = nullptr;
  std::set<CUpti_ActivityKind> kinds_;
  bool watches_default_calls_ = false, watches_memory_ = false;
  CUpti_ActivityThreadIdType previous_thread_ids_ = CUPTI_ACTIVITY_THREAD_ID_TYPE_DEFAULT;
};

}  // namespace pynvmlx::tracing
