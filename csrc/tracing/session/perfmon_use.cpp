// How the session shares a GPU's perfmon between PC sampling and the counters.

#include <algorithm>

#include "base/error.h"
#include "drivers/cuda_api.h"
#include "perfmon/counter_use.h"
#include "tracing/activity/launch_gate.h"
#include "tracing/session/graph_calls.h"
#include "tracing/session/session.h"

namespace pynvmlx::tracing {
namespace {

[[noreturn]] void refuse_both(const std::string& cure) {
  throw Error(ErrorKind::kProfilerBusy,
              "Hardware counters and PC sampling cannot be used together. " + cure);
}

template <void (Session::*kStep)()>
void under_lock() {
  const auto lock = Session::get().lock();
  (Session::get().*kStep)();
}

[[maybe_unused]] const bool owns_profiler = [] {
  perfmon::set_profiler_owner(
      {under_lock<&Session::add_profiler_user>, under_lock<&Session::remove_profiler_user>});
  return true;
}();

}  // namespace

void Session::start_pc_sampling(uint32_t period, const TraceOptions& options) try {
  if (profiler_users_ > 0) refuse_both("Stop sampling the counters first.");
  perfmon::require_pc_sampling();
  PcSampler& sampler = PcSampler::get();
  if (!sampler.is_on() && options.run.empty() && cuda::known_contexts().empty())
    check_pc_sampling();
  sampler.start(period, options.run);
  subscription_->watch_resources(true);
  const LaunchGate gate;
  for (const CUcontext context : cuda::known_contexts())
    sampler.add_existing(context, options.run.empty());
} catch (const Error& error) {
  if (options.run.empty()) throw;
  PcSampler::get().note_failure(error.what());
}

// CUPTI refuses PC sampling only for a context. Before there is one, the counters tell as much.
void Session::check_pc_sampling() {
  cuda::initialise();
  const bool is_only_gpu = cuda::devices().size() == 1;
  add_profiler_user();
  try {
    if (is_only_gpu) perfmon::Claim claim(0);
    perfmon::available_counters(0);
  } catch (const Error& error) {
    const bool is_busy = error.kind == ErrorKind::kProfilerBusy;
    if (is_busy ? is_only_gpu : error.status == CUPTI_ERROR_INSUFFICIENT_PRIVILEGES) {
      remove_profiler_user();
      throw;
    }
  }
  remove_profiler_user();
}

void Session::finish_pc_sampling(const MemorySink& sink, bool may_stop) {
  if (!PcSampler::get().is_on()) return;
  PcSampler::get().collect_last();
  const bool is_shared = std::any_of(traces_.begin(), traces_.end(), [&](const auto& trace) {
    return trace.get() != &sink && trace->options.pc_sampling;
  });
  if (may_stop && !is_shared) stop_pc_sampling_if_safe();
}

void Session::stop_pc_sampling_if_safe() {
  if (!PcSampler::get().is_on()) return;
  if (PcSampler::get().stop_if_unused()) return subscription_->watch_resources(false);
  const int64_t last_launch_ns = host_events::last_launch_by_others_ns();
  if (others_are_launching()) return;
  // The gate waits for a launch that slipped in ahead of it, so that one has been noted.
  const LaunchGate gate;
  if (is_idle() && host_events::last_launch_by_others_ns() == last_launch_ns &&
      !graph_calls::may_be_capturing()) {
    stop_pc_sampling();
  }
}

DetachOutcome Session::why_pc_sampling_stays() {
  if (graph_calls::may_be_capturing()) return DetachOutcome::kCapturing;
  return others_are_launching() || is_idle() ? DetachOutcome::kOtherThreads
                                             : DetachOutcome::kWorkInFlight;
}

void Session::stop_pc_sampling() {
  if (!PcSampler::get().is_on()) return;
  PcSampler::get().stop();
  subscription_->watch_resources(false);
}

void Session::add_profiler_user() {
  if (PcSampler::get().is_on()) {
    refuse_both(
        is_wanted(&TraceOptions::pc_sampling)
            ? "End the trace that has PC sampling first."
            : "PC sampling is still on; call pynvmlx.cupti.finalize() when the GPU is quiet.");
  }
  if (profiler_users_ == 0) {
    CUptiResult status = perfmon::start_profiler();
    if (status == CUPTI_ERROR_NOT_INITIALIZED && !subscription_) {
      Subscription::initialise_cupti();
      status = perfmon::start_profiler();
    }
    perfmon::check(status, "cuptiProfilerInitialize");
  }
  ++profiler_users_;
}

void Session::remove_profiler_user() {
  if (--profiler_users_ == 0) perfmon::end_profiler();
}

}  // namespace pynvmlx::tracing
