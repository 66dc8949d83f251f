#include "tracing/session/session.h"

#include <pthread.h>

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "drivers/cuda_api.h"
#include "drivers/gpus.h"
#include "hooks/pools.h"
#include "hooks/pytorch.h"
#include "stacks/capture.h"
#include "tracing/activity/launch_gate.h"
#include "tracing/session/traced_graphs.h"

namespace pynvmlx::tracing {
namespace {

constexpr int64_t kSamplePeriodNs = 10 * kMillisecond, kPausedSamplePeriodNs = kSecond;

constexpr char kOnlyWholeGraphs[] =
    "Each replay of a CUDA graph is one row, not a row for each node. This CUPTI cannot go back to "
    "nodes once it has traced graphs whole, as it has in this process.";

// Up to 13.2 they slow the launch of every graph's node. From 12.9 to 13.1 they also make a graph
// that has a copy and a memset fail. CUPTI reports peer copies without them too.
bool wants_peer_records() {
  if (cupti::version() >= cupti::kVersion12_9 && cupti::version() < cupti::kVersion13_2) {
    return false;
  }
  static const bool may_have_peers = may_have_peer_gpus();
  return may_have_peers;
}

// The kernels are worth having without the calls.
void watch_calls(Subscription& subscription, void (Subscription::*watch)(bool), MemorySink& sink,
                 const char* what) try {
  (subscription.*watch)(true);
} catch (const Error& error) {
  sink.add_note(std::string(what) + " are missing. " + error.what());
}

}  // namespace

bool disabling_is_risky() { return cupti::version() < cupti::kVersion13_0_1; }

Session& Session::get() {
  static auto* session = new Session;
  return *session;
}

Session::Session() {
  pthread_atfork(nullptr, nullptr, [] {
    Session& session = get();
    host_events::close_in_forked_child();
    const bool was_free = session.mutex_.try_lock();
    if (was_free) session.mutex_.unlock();
    if (was_free && !session.subscription_ && !session.collector_ && session.profiler_users_ == 0)
      return;
    session.is_inherited_ = true;
    Subscription::silence_in_forked_child();
  });
}

std::unique_lock<std::mutex> Session::lock() {
  if (is_inherited_) {
    throw Error(ErrorKind::kOther,
                "This process was forked while its parent was tracing or sampling counters, and "
                "CUPTI does not work in "
                "such a child. Start it with multiprocessing's \"spawn\" method instead.");
  }
  return std::unique_lock(mutex_);
}

std::unique_lock<std::mutex> Session::try_lock() { return {mutex_, std::try_to_lock}; }

void Session::halt_at_exit() {
  Session& session = get();
  const auto lock = session.try_lock();
  if (!lock || session.is_inherited_ || !session.collector_) return;
  // If a signal handler called exit(), its thread may hold a lock that the collector waits for.
  session.collector_->halt(monotonic_ns() + kSecond);
}

void Session::start_collector() {
  [[maybe_unused]] static const int exit_handler = std::atexit(halt_at_exit);
  if (!collector_) collector_.emplace(Subscription::pool(), stalled_);
}

void Session::attach() {
  cupti::load();
  if (!subscription_) {
    subscription_.emplace();
    attached_ns_ = now_ns();
    follows_unseen_work_ = keeps_initialised_;
  }
  // Registered after CUPTI has started, so that it runs before CUPTI's own clean-up.
  [[maybe_unused]] static const int exit_handler = std::atexit(halt_at_exit);
  try {
    start_collector();
  } catch (...) {
    if (!Subscription::has_whole_graphs()) subscription_.reset();
    throw;
  }
  collector_->attach();
}

// Attaches, and returns whether CUPTI is to report each graph's replay whole.
bool Session::choose_graph_level(const TraceOptions& options) {
  // CUPTI traces a graph whole only if it was doing so when the graph was instantiated, and before
  // 13.2 crashes on any other. So it may only do so if no graph can exist yet; otherwise the router
  // puts replays together from their nodes.
  const bool is_before_cuda = traces_.empty() && !cuda::is_initialised();
  attach();
  const bool is_on = subscription_->kinds().count(CUPTI_ACTIVITY_KIND_GRAPH_TRACE);
  if (!options.whole_graphs && is_on && is_wanted(&TraceOptions::whole_graphs)) {
    throw Error(ErrorKind::kProfilerBusy,
                "A trace with graphs=\"whole\" is running, so CUPTI reports no graph's nodes. "
                "Stop it, or use graphs=\"whole\" in this trace too.");
  }
  if (!Subscription::can_trace_nodes()) return true;
  if (!options.whole_graphs) subscription_->disable(CUPTI_ACTIVITY_KIND_GRAPH_TRACE);
  // CUPTI 12 completes a whole graph's record only when the program synchronises.
  return options.whole_graphs && is_before_cuda && cupti::version() >= cupti::kVersion13_0;
}

void Session::switch_on(MemorySink& sink) {
  const TraceOptions& options = sink.options;
  collector_->set_wants_work(true);
  for (const auto kind : {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
                          CUPTI_ACTIVITY_KIND_MEMSET}) {
    subscription_->enable(kind);
  }
  if (wants_peer_records()) subscription_->enable(CUPTI_ACTIVITY_KIND_MEMCPY2);
  if (options.api) subscription_->enable(CUPTI_ACTIVITY_KIND_RUNTIME);
  if (options.api) subscription_->enable(CUPTI_ACTIVITY_KIND_DRIVER);
  if (options.default_calls) {
    watch_calls(*subscription_, &Subscription::watch_default_calls, sink,
                "Calls that synchronize, allocate or free");
  }
  if (options.memory && !options.has_windows) {
    watch_calls(*subscription_, &Subscription::watch_memory, sink, "The driver's own allocations");
  }
  if (options.allocations) subscription_->enable(CUPTI_ACTIVITY_KIND_MEMORY2);
  if (options.on_profiler_call) subscription_->watch_profiler_calls(options.on_profiler_call);
}

std::shared_ptr<MemorySink> Session::add_trace(const TraceOptions& options) {
  if (low_level_) {
    throw Error(
        ErrorKind::kProfilerBusy,
        "pynvmlx.cupti is collecting activity records. Call pynvmlx.cupti.finalize() first.");
  }
  if (options.starts_paused) return add_paused_trace(options);
  const bool traces_whole = choose_graph_level(options);
  std::string stacks_problem;
  try {
    stacks_problem = choose_stacks(options);
  } catch (...) {
    release_unused(true);
    throw;
  }
  if (options.pc_sampling && PcSampler::get().is_on()) PcSampler::get().collect_last();
  auto sink = std::make_shared<MemorySink>(options, now_ns());
  if (options.stacks && !stacks_problem.empty()) sink->add_note(stacks_problem);
  traces_.push_back(sink);
  try {
    collector_->add(sink);
    choose_pools();
    switch_on(*sink);
    if (traces_whole) subscription_->enable(CUPTI_ACTIVITY_KIND_GRAPH_TRACE);
    if (traces_whole && !options.whole_graphs) sink->add_note(kOnlyWholeGraphs);
    if (options.pc_sampling) start_pc_sampling(PcSampler::kUsualPeriod, options);
  } catch (...) {
    remove_trace(sink);
    release_unused(true);
    throw;
  }
  return sink;
}

uint64_t Session::start_new_buffers() {
  if (!subscription_ || !collector_ || !Subscription::has_buffer_per_thread()) return 0;
  const uint64_t lent = Subscription::pool().lent();
  return collector_->flush() == Flusher::kStuck ? 0 : lent;
}

void Session::remove_trace(const std::shared_ptr<MemorySink>& sink) {
  traces_.erase(std::find(traces_.begin(), traces_.end(), sink));
  collector_->remove(sink);
  choose_stacks({});
  choose_pools();
}

void Session::choose_pools() {
  bool wants_memory = false, wants_small_arrays = false;
  for (const auto& trace : traces_) {
    const TraceOptions& options = trace->options;
    wants_memory |= options.memory;
    wants_small_arrays |= options.small_arrays;
    if (options.small_arrays || (options.memory && !options.has_windows))
      memory::follow_small_blocks();
  }
  hooks::pools::choose(wants_memory, wants_small_arrays);
}

bool Session::is_tracing() const {
  return std::any_of(traces_.begin(), traces_.end(),
                     [](const auto& trace) { return !trace->is_paused; });
}

bool Session::is_wanted(bool TraceOptions::* option) const {
  return std::any_of(traces_.begin(), traces_.end(), [&](const auto& trace) {
    return !trace->is_paused && trace->options.*option;
  });
}

std::string Session::choose_stacks(const TraceOptions& also) {
  const bool wants_origins = also.stacks || is_wanted(&TraceOptions::stacks);
  hooks::pytorch::choose(wants_origins, also.operators || is_wanted(&TraceOptions::operators));
  // A paused trace keeps its stacks, and takes none but slow samples and those of large blocks.
  TraceOptions wanted = also;
  for (const auto& trace : traces_) {
    wanted.stacks |= trace->options.stacks;
    wanted.native_stacks |= trace->options.native_stacks;
    wanted.native_call_stacks |= trace->options.native_call_stacks;
  }
  return stacks::choose(wanted.stacks, wanted.native_stacks, wanted.native_call_stacks,
                        host_events::note_sample,
                        wants_origins ? kSamplePeriodNs : kPausedSamplePeriodNs);
}

DetachOutcome Session::release_unused(bool detach, bool expects_launches) {
  if (!is_wanted(&TraceOptions::pc_sampling)) {
    stop_pc_sampling_if_safe();
    // Then everything stays on, until a later trace ends while the GPU is quiet.
    if (PcSampler::get().is_on()) return why_pc_sampling_stays();
  }
  if (traces_.empty()) return end_last_trace(detach, expects_launches);
  if (!is_tracing()) {  // A program's own trace ends as it would if the job were not recorded.
    if (watches_profiler_calls()) return stand_by(detach);
    collector_->set_wants_work(false);
    return end_last_trace(detach, expects_launches);
  }
  release_kinds();
  return DetachOutcome::kShared;
}

// Switches off the costly kinds that only a trace that has ended wanted.
void Session::release_kinds() {
  if (disabling_is_risky()) return;
  if (!is_wanted(&TraceOptions::api)) {
    subscription_->disable(CUPTI_ACTIVITY_KIND_RUNTIME);
    subscription_->disable(CUPTI_ACTIVITY_KIND_DRIVER);
  }
  if (!is_wanted(&TraceOptions::default_calls)) subscription_->watch_default_calls(false);
  if (!is_wanted(&TraceOptions::memory)) subscription_->watch_memory(false);
  if (!is_wanted(&TraceOptions::allocations)) subscription_->disable(CUPTI_ACTIVITY_KIND_MEMORY2);
}

bool Session::others_are_launching() const {
  const int64_t last = host_events::last_launch_by_others_ns();
  // After a very short trace, a launching thread may simply not have been seen yet.
  const int64_t quiet_at = std::max(last, disabling_is_risky() ? attached_ns_ : 0) + kQuietNs;
  while (now_ns() < quiet_at && host_events::last_launch_by_others_ns() == last) {
    sleep_for(kMillisecond / 2);
  }
  return host_events::last_launch_by_others_ns() != last;
}

bool Session::is_idle() {
  collector_->flush();
  return collector_->has_routed(0, Subscription::pool().lent()) &&
         !collector_->has_stalled_streams();
}

// What keeps CUPTI from being finalized, however quiet the GPU is.
DetachOutcome Session::lasting_obstacle(bool detach) const {
  if (!detach) return DetachOutcome::kDeclined;
  if (Subscription::has_whole_graphs()) return DetachOutcome::kWholeGraphs;
  if (traced_graphs::would_break()) return DetachOutcome::kUntracedReplays;
  if (cupti::version() < cupti::kVersion12_6) return DetachOutcome::kOldCupti;
  return profiler_users_ > 0 ? DetachOutcome::kCounters : DetachOutcome::kFinalized;
}

DetachOutcome Session::end_last_trace(bool detach, bool expects_launches) {
  if (!subscription_) {
    if (traces_.empty()) collector_.reset();
    return DetachOutcome::kDeclined;
  }
  const bool is_crowded =
      expects_launches || ((detach || disabling_is_risky()) && others_are_launching());
  // CUPTI would answer no other call either.
  if (collector_->flush() == Flusher::kStuck)
    return detach ? DetachOutcome::kWorkInFlight : DetachOutcome::kDeclined;
  const bool is_idle = this->is_idle();
  DetachOutcome outcome = lasting_obstacle(detach);
  if (outcome == DetachOutcome::kFinalized && !is_idle) outcome = DetachOutcome::kWorkInFlight;
  if (outcome <= DetachOutcome::kWorkInFlight && detach && is_crowded) {
    outcome = DetachOutcome::kOtherThreads;
  }
  if (outcome == DetachOutcome::kFinalized && !has_earlier_work_ended()) {
    outcome = DetachOutcome::kWorkInFlight;
  }
  // Then everything stays on, and the records are thrown away, until a later trace ends while the
  // GPU is quiet.
  if (disabling_is_risky() && (is_crowded || !is_idle)) return outcome;
  const bool is_stuck = !release_cupti(outcome == DetachOutcome::kFinalized,
                                       is_crowded ? Others::kLaunching : Others::kUnknown);
  return is_stuck && detach ? DetachOutcome::kWorkInFlight : outcome;
}

// False if CUPTI has to stay, because it does not answer or another thread is in a launch.
bool Session::release_cupti(bool finalize, Others others) {
  const uint64_t arrivals = LaunchGate::arrivals();
  {
    const LaunchGate gate;
    if (!gate.is_clear()) return false;
    // Another thread may yet replay a graph, which must then be traced. See traced_graphs.h.
    subscription_->disable_all(finalize && !Subscription::has_whole_graphs());
    // No buffer of ours may stay behind, or the next profiler would be handed it.
    if (collector_->flush_by_force() == Flusher::kStuck) return false;
    if (finalize && others != Others::kAbsent && LaunchGate::arrivals() != arrivals) {
      subscription_->disable_all();
      return false;
    }
  }
  traces_.empty() ? collector_.reset() : collector_->detach();
  // Staying subscribed stops any other profiler from finalizing CUPTI under those graphs.
  if (Subscription::has_whole_graphs()) return true;
  // Unsubscribing frees what a thread in a callback is still using.
  const bool is_in_use = others == Others::kLaunching || LaunchGate::arrivals() != arrivals ||
                         LaunchGate::has_calls_in_progress() ||
                         Subscription::has_calls_in_progress();
  if (!finalize && is_in_use) return true;
  if (finalize) {
    subscription_->finalize();
    stalled_.clear();
  }
  subscription_.reset();
  if (finalize && keeps_initialised_) Subscription::initialise_cupti();
  return true;
}

void Session::refuse_if_tracing() const {
  if (traces_.empty()) return;
  throw Error(ErrorKind::kProfilerBusy,
              "A trace is running, and this would change what it records. Stop the trace first.");
}

void Session::add_low_level(std::shared_ptr<MemorySink> sink) {
  refuse_if_tracing();
  if (low_level_) return;
  attach();
  subscription_->disable_all();
  collector_->flush();
  collector_->add(sink);
  low_level_ = std::move(sink);
}

bool Session::finalize_by_request() {
  refuse_if_tracing();
  if (profiler_users_ > 0) {
    throw Error(ErrorKind::kProfilerBusy,
                "Hardware counters are being sampled, which this would end. Stop that first.");
  }
  attach();  // Also makes sure that the CUPTI we are about to finalize is no other profiler's.
  stop_pc_sampling();
  const bool is_safe = !traced_graphs::would_break();
  while (!release_cupti(is_safe, Others::kAbsent)) sleep_for(kMillisecond);
  low_level_.reset();
  return is_safe;
}

}  // namespace pynvmlx::tracing
