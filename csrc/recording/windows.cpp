#include "recording/windows.h"

#include "recording/identity.h"
#include "tracing/session/session.h"

namespace pynvmlx::recording {
namespace {

using tracing::DetachOutcome;

constexpr int64_t kRequestPollNs = 200 * kMillisecond, kLongestSwitchNs = 10 * kSecond;

std::atomic<Windows*> only_windows{nullptr};

const char* why_attached(DetachOutcome outcome) {
  switch (outcome) {
    case DetachOutcome::kWorkInFlight:
      return "the GPU's work was not seen to end";
    case DetachOutcome::kCapturing:
      return "a CUDA graph was being captured";
    case DetachOutcome::kUntracedReplays:
    case DetachOutcome::kWholeGraphs:
      return "finalizing it would break a CUDA graph";
    case DetachOutcome::kCounters:
      return "hardware counters are being sampled";
    case DetachOutcome::kOtherThreads:
      return "several threads kept launching";
    case DetachOutcome::kNoHold:
      return "it can be finalized safely only while Python's main thread runs Python code";
    case DetachOutcome::kOldCupti:
      return "this release of it cannot be switched off in a running job. Install CUPTI 13";
    default:
      return nullptr;
  }
}

}  // namespace

Windows::Windows(const Settings& settings, tracing::Tracer& tracer, Owner& owner,
                 int64_t first_until_ns)
    : settings_(settings),
      tracer_(tracer),
      owner_(owner),
      pacing_(settings),
      length_(settings.least_pause_ns / 5) {
  if (!tracer_.is_paused()) {  // Before any of its rows can be saved.
    interval_.capture = 0;
    interval_.opens_unasked = settings.delay_ns > 0;
    interval_.start_ns = tracer_.start_ns();
    owner_.begin_interval(interval_);
  }
  spawn("pynvmlx-windows", [this, first_until_ns] {
    run(first_until_ns);
    switches_done_ = INT64_MAX;
    has_stopped_.set();
  });
  only_windows = this;
}

bool Windows::stop(int64_t timeout_ns) {
  is_stopping_.set();
  wants_attention_.set();
  return has_stopped_.wait_for(timeout_ns);
}

void Windows::run(int64_t first_until_ns) try {
  if (!tracer_.is_paused()) trace(0, [&] { is_stopping_.wait_until(first_until_ns); });
  settings_.mode == Settings::kProfilerRange ? follow_profiler_calls() : follow_requests();
} catch (const std::exception& error) {
  owner_.add_note("A process on " + host_name() + " takes no more captures: " + error.what());
}

// The program waits until its next launch will be traced, or will not be.
void Windows::on_profiler_call(bool is_start) {
  Windows* self = only_windows;
  int64_t count = self ? self->switches_.load() : 0;
  if (!self || (count % 2 == 0) != is_start ||
      !self->switches_.compare_exchange_strong(count, count + 1)) {
    return;
  }
  self->wants_attention_.set();
  if (self->switches_done_ < count) return;  // An earlier call has waited in vain.
  const int64_t deadline = monotonic_ns() + kLongestSwitchNs;
  while (self->switches_done_ <= count && monotonic_ns() < deadline) sleep_for(50 * kMicrosecond);
}

// False if the time was up before `is_over`.
bool Windows::sleep_until(int64_t deadline_ns, const std::function<bool()>& is_over) {
  for (int64_t now; (now = monotonic_ns()) < deadline_ns;) {
    if (is_stopping_.is_set() || is_over()) return true;
    wants_attention_.wait_until(std::min(deadline_ns, now + kRequestPollNs));
    wants_attention_.clear();
  }
  return is_stopping_.is_set();
}

void Windows::follow_profiler_calls() {
  const auto await_switch = [&] {
    sleep_until(kNever, [&] { return switches_ > switches_done_; });
  };
  for (int64_t capture = 1; await_switch(), !is_stopping_.is_set(); ++capture) {
    if (switches_ >= switches_done_ + 2) {
      switches_done_ += 2;
      owner_.add_note(
          "Some ranges of cudaProfilerStart were not traced, because earlier work on the GPU took "
          "over 10 s to finish.");
      continue;
    }
    trace(capture, [&] {
      ++switches_done_;
      await_switch();
    });
    if (switches_done_ >= 2 * capture || is_stopping_.is_set()) continue;
    ++switches_done_;  // The window could not be opened.
    await_switch();
    ++switches_done_;
  }
}

std::optional<CaptureRequest> Windows::new_request() {
  const auto request = read_capture_request(settings_.folder);
  if (request && !request->problem.empty()) owner_.add_note(request->problem);
  const bool is_new = request && request->number > last_capture_ && request->is_for(owner_.rank());
  return is_new ? request : std::nullopt;
}

void Windows::follow_requests() {
  bool is_continuous = settings_.mode == Settings::kContinuous;
  if (is_continuous && tracing::disabling_is_risky()) {
    is_continuous = false;
    owner_.add_note(
        "--continuous takes no windows, and acts as --standby, because this release of "
        "CUPTI cannot be switched off in a running job. Install CUPTI 13.");
  }
  while (!is_stopping_.is_set()) {
    if (is_continuous && pacing_.due_ns() == kNever) {
      is_continuous = false;
      owner_.add_note(
          "--continuous takes no more windows, because CUPTI loses GPU memory with each.");
    }
    const std::optional<CaptureRequest> request = new_request();
    const int64_t due_ns = is_continuous ? pacing_.due_ns() : kNever;
    if (!request && monotonic_ns() >= due_ns) {
      trace(-1, [&] { last_for_whole_steps(); });
      continue;
    }
    if (!request) {
      is_stopping_.wait_until(std::min(due_ns, monotonic_ns() + kRequestPollNs));
      if (is_postponed_ && !is_stopping_.is_set()) {
        const auto [stall_ns, is_finalized] = let_go([&] { return tracer_.finalize_postponed(); });
        pacing_.account_retry(stall_ns, is_finalized);
      }
      continue;
    }
    trace(last_capture_ = request->number, [&] {
      // The request is withdrawn if `capture` is interrupted.
      sleep_until(monotonic_ns() + request->duration_ns, [&] {
        const auto current = read_capture_request(settings_.folder);
        return !current || current->number != request->number;
      });
    });
  }
}

void Windows::last_for_whole_steps() {
  const int64_t opened_ns = monotonic_ns();
  int64_t length_ns = length_.begin();
  while (length_ns && !sleep_until(opened_ns + length_ns, [&] { return bool(new_request()); })) {
    owner_.collect([&] {
      length_ns = length_.look(interval_.counts, interval_.launches + interval_.graph_nodes);
    });
  }
}

// Returns for how long that may have held the job, and whether CUPTI was finalized.
std::pair<int64_t, bool> Windows::let_go(const std::function<DetachOutcome()>& detach) {
  const int64_t began_ns = monotonic_ns();
  const DetachOutcome outcome = detach();
  is_postponed_ = outcome == DetachOutcome::kPostponed;
  const char* why = why_attached(outcome);
  if (outcome == DetachOutcome::kDeclined && !pacing_.can_finalize())
    why = "it loses GPU memory each time";
  if (why && settings_.mode != Settings::kProfilerRange) {
    owner_.add_note(
        std::string("CUPTI stayed attached after a window, which slows launches, because ") + why +
        ".");
  }
  // Waiting in vain for the program holds no thread.
  const int64_t taken_ns = monotonic_ns() - began_ns;
  const bool has_only_waited = is_postponed_ && taken_ns < 2 * tracing::kHoldPatienceNs;
  return {has_only_waited ? 0 : taken_ns, outcome == DetachOutcome::kFinalized};
}

// `last` returns when the window is to close. If the process ends first, the window stays open.
void Windows::trace(int64_t capture, const std::function<void()>& last) {
  const int64_t began_ns = monotonic_ns();
  if (tracer_.is_paused()) {
    interval_ = {};
    interval_.index = intervals_;
    interval_.capture = capture;
    interval_.opens_unasked = settings_.mode != Settings::kProfilerRange;
    owner_.begin_interval(interval_);
    try {
      const int64_t start_ns = tracer_.resume();
      owner_.collect([&] { interval_.start_ns = start_ns; });
      owner_.begin_interval(interval_);
    } catch (const std::exception& error) {
      owner_.collect([&] { interval_.problem = error.what(); });
      owner_.add_note("A process on " + host_name() + " could not be traced. " + error.what());
    }
  }
  ++intervals_;
  const int64_t opened_ns = monotonic_ns();
  int64_t end_ns = -1, length_ns = 0, stall_ns = opened_ns - began_ns;
  bool is_finalized = true;
  if (interval_.problem.empty()) {
    last();
    if (is_stopping_.is_set()) return;
    end_ns = tracer_.close_window();
    owner_.collect([&] { interval_.end_ns = end_ns; });
    if (switches_done_ % 2 == 1) ++switches_done_;
    tracer_.await_launches([&] { return is_stopping_.is_set(); });
    while (!tracer_.wait(kRequestPollNs)) {
      if (is_stopping_.is_set()) return;
    }
    bool wants_finalizing = false;
    owner_.collect([&] {
      interval_.fit_to_work();
      length_ns = interval_.end_ns - interval_.start_ns;
      wants_finalizing = pacing_.should_finalize(interval_, length_ns);
    });
    const auto [pausing_ns, has_finalized] =
        let_go([&] { return tracer_.pause(wants_finalizing); });
    stall_ns += pausing_ns;
    is_finalized = has_finalized;
  }
  owner_.collect([&] {
    interval_.cost_ns =
        pacing_.account(interval_, length_ns, stall_ns, is_finalized && end_ns >= 0);
  });
  owner_.end_interval(interval_);
}

}  // namespace pynvmlx::recording
