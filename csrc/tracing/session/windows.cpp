// The part of the session that pauses and resumes a trace while the program goes on launching.

#include <algorithm>
#include <utility>

#include "base/python_host.h"
#include "tracing/activity/launch_gate.h"
#include "tracing/session/device_buffers.h"
#include "tracing/session/python_hold.h"
#include "tracing/session/session.h"

namespace pynvmlx::tracing {
namespace {

constexpr int64_t kGatePatienceNs = 20 * kMillisecond;

// A job whose work takes longer than this to drain is GPU-bound, and gains little by finalizing.
constexpr int64_t kLongestHoldNs = 250 * kMillisecond;
constexpr int kMostHolds = 3;

// A job that launches while its main thread has run no Python for this long cannot be held.
constexpr int64_t kLongestSilenceNs = 5 * kSecond;

}  // namespace

void Session::keep_initialised(bool is_wanted) {
  if (is_wanted) cupti::load();
  keeps_initialised_ = is_wanted;
  if (is_wanted && !subscription_) Subscription::initialise_cupti();
}

std::shared_ptr<MemorySink> Session::add_paused_trace(const TraceOptions& options) {
  cupti::load();
  if (options.on_profiler_call) {
    attach();
    subscription_->watch_profiler_calls(options.on_profiler_call);
  }
  start_collector();
  auto sink = traces_.emplace_back(std::make_shared<MemorySink>(options, now_ns()));
  const std::string stacks_problem = choose_stacks({});
  if (options.stacks && !stacks_problem.empty()) sink->add_note(stacks_problem);
  collector_->add(sink);
  collector_->set_wants_work(is_tracing());
  choose_pools();
  return sink;
}

int64_t Session::resume(MemorySink& sink) {
  attach();
  const LaunchGate gate(kGatePatienceNs);
  sink.is_paused = false;
  holds_ = 0;
  try {
    choose_stacks({});
    switch_on(sink);
  } catch (...) {
    pause(sink, false);
    throw;
  }
  int64_t time_ns;
  collector_->with_lock([&] { sink.open_window(time_ns = now_ns()); });
  return time_ns;
}

DetachOutcome Session::pause(MemorySink& sink, bool detach) {
  collector_->pause(sink);
  paused_ns_ = monotonic_ns();
  choose_stacks({});
  return is_tracing() ? release_unused(detach) : stand_by(detach);
}

DetachOutcome Session::finalize_postponed() {
  if (!subscription_) return DetachOutcome::kShared;  // A trace of the program's has let go of it.
  return is_tracing() ? DetachOutcome::kPostponed : stand_by(true);
}

// Work from before the subscription has no record, and may be a kernel that never ends. Null if the
// driver cannot be asked about it now: that would spoil a capture, or wait for another thread.
std::unique_ptr<cuda::QueuedWork> Session::queued_work(CUcontext also) {
  if (collector_->flush() == Flusher::kStuck) return nullptr;
  std::vector<CUcontext> contexts = cuda::known_contexts();
  if (also && !std::count(contexts.begin(), contexts.end(), also)) contexts.push_back(also);
  const LaunchGate gate(kGatePatienceNs);
  if (!gate.is_clear() || graph_calls::may_be_capturing()) return nullptr;
  return std::make_unique<cuda::QueuedWork>(contexts);
}

bool Session::has_earlier_work_ended() {
  if (!follows_unseen_work_) return true;
  const std::unique_ptr<cuda::QueuedWork> work = queued_work(nullptr);
  for (const int64_t until_ns = monotonic_ns() + kQuietNs; work && monotonic_ns() < until_ns;) {
    if (work->has_finished()) return true;
    sleep_for(kMillisecond / 2);
  }
  return false;
}

// Finalizing waits for the GPU, though the work in flight may depend on a launch that is still to
// come. So Python's threads are held first, which can be undone. All others must fall silent, since
// CUPTI does not wait for their callbacks before it frees what they use.
DetachOutcome Session::finalize_while_held() {
  if (!python_host::is_running()) return DetachOutcome::kNoHold;
  const uint64_t arrivals_before = LaunchGate::arrivals();
  const PythonHold hold(kHoldPatienceNs);
  if (!hold.is_held()) {
    const int64_t silence_ns = monotonic_ns() - std::max(paused_ns_, PythonHold::last_answer_ns());
    const bool is_hopeless =
        silence_ns > kLongestSilenceNs && LaunchGate::arrivals() != arrivals_before;
    return is_hopeless ? DetachOutcome::kNoHold : DetachOutcome::kPostponed;
  }
  ++holds_;
  std::unique_ptr<cuda::QueuedWork> earlier = queued_work(hold.context());
  if (!earlier) {
    return graph_calls::may_be_capturing() ? DetachOutcome::kCapturing
                                           : DetachOutcome::kOtherThreads;
  }
  const int64_t held_ns = monotonic_ns();
  int64_t busy_ns = held_ns;
  for (uint64_t arrivals = LaunchGate::arrivals();; sleep_for(kMillisecond)) {
    const uint64_t lent = Subscription::pool().lent();
    const bool is_drained = collector_->flush() != Flusher::kStuck &&
                            collector_->has_routed(0, lent) && earlier->has_finished();
    const int64_t now = monotonic_ns();
    if (const uint64_t latest = LaunchGate::arrivals(); std::exchange(arrivals, latest) != latest) {
      if (busy_ns > held_ns + kQuietNs) return DetachOutcome::kOtherThreads;
      busy_ns = now;
    }
    const bool is_in_a_call =
        LaunchGate::has_calls_in_progress() || Subscription::has_calls_in_progress();
    if (is_drained && !is_in_a_call && now >= busy_ns + kQuietNs) break;
    if (now > held_ns + kLongestHoldNs) return DetachOutcome::kWorkInFlight;
  }
  earlier.reset();
  if (graph_calls::may_be_capturing()) return DetachOutcome::kCapturing;
  const uint64_t arrivals = LaunchGate::arrivals();
  if (release_cupti(true)) return DetachOutcome::kFinalized;
  return LaunchGate::arrivals() == arrivals ? DetachOutcome::kWorkInFlight
                                            : DetachOutcome::kOtherThreads;
}

// Other threads may launch while Python's are held, and only records show the end of their work.
bool Session::can_see_work_end() {
  return subscription_->kinds().count(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) &&
         cuda::QueuedWork::is_supported() && !collector_->has_stalled_streams();
}

bool Session::watches_profiler_calls() const {
  return std::any_of(traces_.begin(), traces_.end(),
                     [](const auto& trace) { return trace->options.on_profiler_call; });
}

// Every trace that is left is paused.
DetachOutcome Session::stand_by(bool detach) {
  const bool is_stuck_on = disabling_is_risky() && (others_are_launching() || !is_idle());
  collector_->set_wants_work(false);
  if (is_stuck_on) return DetachOutcome::kOldCupti;
  const bool has_to_stay = watches_profiler_calls() || device_buffers::are_faulty_on_gpu();
  DetachOutcome outcome = lasting_obstacle(detach && !has_to_stay);
  if (outcome == DetachOutcome::kFinalized) {
    const auto may_try = [&] { return holds_ < kMostHolds && can_see_work_end(); };
    // Another rank's work may wait for our next launch, and ours for that rank's.
    for (outcome = DetachOutcome::kWorkInFlight; may_try(); sleep_for(kLongestHoldNs)) {
      outcome = finalize_while_held();
      if (outcome == DetachOutcome::kFinalized || outcome == DetachOutcome::kPostponed)
        return outcome;
      if (outcome == DetachOutcome::kNoHold || !may_try()) break;
    }
  }
  const LaunchGate gate(LaunchGate::kLongPatienceNs);
  if (!gate.is_clear()) return DetachOutcome::kWorkInFlight;
  subscription_->disable_all();
  collector_->flush_by_force();
  return outcome;
}

}  // namespace pynvmlx::tracing
