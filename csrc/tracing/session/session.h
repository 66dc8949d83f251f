#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "drivers/cuda_contexts.h"
#include "tracing/session/collector.h"
#include "tracing/session/subscription.h"

namespace pynvmlx::tracing {

// In CUPTI 12, switching a kind off waits for the GPU, and hangs or crashes if another thread
// launches meanwhile. The first release of 13.0 can deadlock in it.
bool disabling_is_risky();

// Another thread counts as launching unless it has been silent for this long.
constexpr int64_t kQuietNs = 20 * kMillisecond;

// After a window, finalizing is postponed if the program cannot be held within this time.
constexpr int64_t kHoldPatienceNs = 100 * kMillisecond;

// The process's one use of CUPTI, shared by counted consumers: any number of traces, or else the
// low-level bindings. It decides when attaching, switching kinds off and finalizing are safe.
//
// Every method but get() needs lock() to be held. No CUPTI callback takes that lock.
class Session {
 public:
  static Session& get();

  // Throws in a child that was forked while CUPTI was in use.
  std::unique_lock<std::mutex> lock();
  std::unique_lock<std::mutex> try_lock();

  std::shared_ptr<MemorySink> add_trace(const TraceOptions& options);

  // For a trace that will start while the program launches. Initialising CUPTI then would hang a
  // kernel that waits for a later launch. So it is done now, and at once after each finalization.
  void keep_initialised(bool is_wanted);

  // For a trace with windows. The first returns when the window opened. The second follows the
  // arrival of the window's work.
  int64_t resume(MemorySink& sink);
  DetachOutcome pause(MemorySink& sink, bool detach);

  // Tries again after kPostponed.
  DetachOutcome finalize_postponed();

  // The number of the first buffer that can hold work which is launched after this call.
  uint64_t start_new_buffers();

  void remove_trace(const std::shared_ptr<MemorySink>& sink);

  // Precedes remove_trace(), and gets a trace the last of its PC samples.
  void finish_pc_sampling(const MemorySink& sink, bool may_stop);

  // Follows remove_trace(), and lets go of as much of CUPTI as is safe and no longer needed.
  // `expects_launches` says that another thread may launch at any moment, however quiet it is now.
  DetachOutcome release_unused(bool detach, bool expects_launches = false);

  // The low-level bindings are a consumer that chooses the kinds itself, until it finalizes.
  void add_low_level(std::shared_ptr<MemorySink> sink);
  bool has_low_level() const { return low_level_ != nullptr; }
  void refuse_if_tracing() const;

  // Both need a consumer. The second is on the caller's word that no other thread is in CUDA.
  void start_pc_sampling(uint32_t period, const TraceOptions& options);
  void stop_pc_sampling();

  // The counters use CUPTI's profiler interface, and no subscription.
  void add_profiler_user();
  void remove_profiler_user();

  // Finalizes CUPTI on the caller's word that no other thread is in CUDA. If that would break a
  // graph, it only lets go of CUPTI, and returns false.
  bool finalize_by_request();

  // Only while there is a consumer.
  Collector& collector() { return *collector_; }
  Subscription& subscription() { return *subscription_; }

 private:
  Session();

  static void halt_at_exit();
  void start_collector();
  void attach();
  void switch_on(MemorySink& sink);
  std::shared_ptr<MemorySink> add_paused_trace(const TraceOptions& options);
  bool is_tracing() const;
  bool is_wanted(bool TraceOptions::* option) const;  // By a trace that is not paused.
  std::string choose_stacks(const TraceOptions& also);
  void choose_pools();
  bool choose_graph_level(const TraceOptions& options);
  void release_kinds();
  void check_pc_sampling();
  void stop_pc_sampling_if_safe();
  DetachOutcome why_pc_sampling_stays();
  bool others_are_launching() const;
  bool is_idle();
  DetachOutcome lasting_obstacle(bool detach) const;
  DetachOutcome end_last_trace(bool detach, bool expects_launches);
  bool watches_profiler_calls() const;
  bool can_see_work_end();
  std::unique_ptr<cuda::QueuedWork> queued_work(CUcontext also);
  bool has_earlier_work_ended();
  DetachOutcome stand_by(bool detach);
  DetachOutcome finalize_while_held();
  enum class Others { kUnknown, kLaunching, kAbsent };  // What is known of the other threads.
  bool release_cupti(bool finalize, Others others = Others::kUnknown);

  std::mutex mutex_;
  bool is_inherited_ = false, keeps_initialised_ = false;
  bool follows_unseen_work_ = false;  // Subscribing did not wait for the GPU.
  int64_t attached_ns_ = 0;
  int profiler_users_ = 0;
  int holds_ = 0;          // How often the program was held since the last window.
  int64_t paused_ns_ = 0;  // On the monotonic clock.
  StalledStreams stalled_;
  std::optional<Subscription> subscription_;
  std::optional<Collector> collector_;
  std::vector<std::shared_ptr<MemorySink>> traces_;
  std::shared_ptr<MemorySink> low_level_;
};

}  // namespace pynvmlx::tracing
