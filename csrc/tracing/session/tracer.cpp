#include "tracing/session/tracer.h"

#include <unistd.h>

#include <algorithm>

#include "base/available_memory.h"
#include "drivers/cupti_api.h"
#include "tracing/activity/launch_gate.h"
#include "tracing/session/session.h"

namespace pynvmlx::tracing {
namespace {

constexpr size_t kLeastHeldBytes = 1 << 20;
constexpr int64_t kFreshUsageNs = 100 * kMillisecond;

// A recording may have been asked to save by a signal, and must do so even if NVML hangs.
int64_t patience_of(const TraceOptions& options) {
  return options.run.empty() ? memory::kUsualPatienceNs : 100 * kMillisecond;
}

// Beside a kernel that never ends, the other streams' records pile up for ever. Saving them takes
// half as much memory again as they do.
const char* reason_to_give_up(const Backlog& backlog, size_t max_bytes) {
  if (!backlog.is_stalled) return nullptr;
  if (backlog.hidden > cupti::kMostHeldRecords) return "as many as it can hold";
  const bool is_short = backlog.bytes > std::max(max_bytes, kLeastHeldBytes) &&
                        int64_t(backlog.bytes) > available_memory();
  return is_short ? "as many as the host's memory allows" : nullptr;
}

}  // namespace

Tracer::Tracer(const TraceOptions& options) : owner_(getpid()) {
  const auto lock = Session::get().lock();
  first_buffer_ = Session::get().start_new_buffers();
  sink_ = Session::get().add_trace(options);
  collector_ = &Session::get().collector();
}

Tracer::~Tracer() {
  if (is_inherited()) {
    new auto(sink_);  // The collector may have been half-way through changing it at the fork.
    return;
  }
  try {
    close();
    const auto lock = Session::get().lock();
    if (leave_session(false, true)) Session::get().release_unused(false);
  } catch (const std::exception&) {
    // No one is left to tell.
  }
}

bool Tracer::is_inherited() const { return getpid() != owner_; }

void Tracer::close() {
  if (sink_->options.memory && !is_closed_) memory::read_usage(0, patience_of(sink_->options));
  const int64_t time = now_ns();
  const auto lock = Session::get().lock();
  if (is_closed_.exchange(true)) return;
  collector_->with_lock([&] { sink_->stop_at(time); });
  end_buffer_ = sink_->is_paused ? first_buffer_ : Subscription::pool().lent();
}

int64_t Tracer::resume() {
  const auto lock = Session::get().lock();
  Session::get().start_new_buffers();
  first_buffer_ = Subscription::pool().lent();
  return Session::get().resume(*sink_);
}

int64_t Tracer::close_window() {
  int64_t time_ns;
  collector_->with_lock([&] { sink_->close_window(time_ns = now_ns()); });
  return time_ns;
}

void Tracer::await_launches(const std::function<bool()>& gives_up) {
  LaunchGate::await_calls(gives_up);  // A launch that has just begun has no record yet.
  const auto lock = Session::get().lock();
  end_buffer_ = Subscription::pool().lent();
}

DetachOutcome Tracer::pause(bool detach) {
  const auto lock = Session::get().lock();
  return Session::get().pause(*sink_, detach);
}

DetachOutcome Tracer::finalize_postponed() {
  const auto lock = Session::get().lock();
  return Session::get().finalize_postponed();
}

bool Tracer::is_paused() const { return sink_->is_paused; }

// On a GPU that hangs, resume() keeps the lock for ever, and the samples must still be read.
std::unique_lock<std::mutex> Tracer::lock_to_read() const {
  return sink_->options.has_windows ? Session::get().try_lock() : Session::get().lock();
}

bool Tracer::wait(int64_t timeout_ns) {
  const int64_t deadline = monotonic_ns() + timeout_ns;
  for (int64_t pause = 100 * kMicrosecond;; pause = std::min(2 * pause, 4 * kMillisecond)) {
    {
      const auto lock = Session::get().lock();
      if (is_finished_) return true;
      Collector& collector = Session::get().collector();
      // After a fault on the GPU, CUPTI refuses to flush, and waiting would not help.
      const CUptiResult status = collector.flush();
      if (status != CUPTI_SUCCESS && status != Flusher::kStuck) return true;
      if (collector.has_routed(first_buffer_, end_buffer_)) return true;
    }
    const int64_t left = deadline - monotonic_ns();
    if (left <= 0) return false;
    sleep_for(std::min(pause, left));
  }
}

bool Tracer::leave_session(bool wants_rows, bool may_stop_cupti) {
  if (std::exchange(is_finished_, true)) return false;
  Session& session = Session::get();
  if (wants_rows && sink_->options.pc_sampling) session.finish_pc_sampling(*sink_, may_stop_cupti);
  Collector& collector = session.collector();
  collector.flush();
  const bool is_stuck = wants_rows && !collector.has_routed(first_buffer_, end_buffer_) &&
                        collector.flush_by_force() == Flusher::kStuck;
  // A record is counted once it looks the same twice.
  for (int look = 0; is_stuck && look < 2; ++look)
    collector.look_into_held(end_buffer_, *sink_, false);
  session.remove_trace(sink_);
  if (!is_stuck) sink_->set_held_back(0);
  return true;
}

DetachOutcome Tracer::finish(bool detach, const std::vector<int32_t>& other_threads) {
  close();
  const auto lock = Session::get().lock();
  if (!leave_session(true, true)) return DetachOutcome::kDeclined;
  return Session::get().release_unused(
      detach, std::any_of(other_threads.begin(), other_threads.end(), host_events::has_launched));
}

void Tracer::finish_leaving_cupti_on() {
  close();
  const auto lock = Session::get().lock();
  leave_session(true, false);
}

TraceData Tracer::take(std::unique_lock<std::mutex>& lock) {
  TraceData data = is_finished_ ? sink_->take() : collector_->take(*sink_);
  if (lock) lock.unlock();
  data.sort();
  return data;
}

void Tracer::snapshot_memory() {
  if (!sink_->options.memory) return;
  memory::read_usage(kFreshUsageNs, patience_of(sink_->options));
  const auto lock = lock_to_read();
  if (!is_finished_) collector_->snapshot_memory(*sink_);
}

void Tracer::restate_memory() {
  const auto lock = lock_to_read();
  if (!is_finished_) collector_->with_lock([&] { sink_->restate_memory(); });
}

TraceData Tracer::read() {
  snapshot_memory();
  auto lock = Session::get().lock();
  if (!is_finished_ && sink_->options.pc_sampling) PcSampler::get().collect();
  if (!is_finished_) Session::get().collector().flush();
  return take(lock);
}

TraceData Tracer::read_even_held() {
  auto lock = lock_to_read();
  if (is_finished_ || !lock || sink_->is_paused) return take(lock);
  const uint64_t end = std::exchange(lent_at_last_read_, Subscription::pool().lent());
  Collector& collector = Session::get().collector();
  const bool is_flushed = collector.flush() != Flusher::kStuck;
  const Backlog backlog = collector.look_into_held(end, *sink_, is_flushed);
  const char* reason = reason_to_give_up(backlog, sink_->options.max_bytes);
  const bool gives_up = reason && collector.flush_by_force() != Flusher::kStuck;
  TraceData data = take(lock);
  if (gives_up) {
    data.waiting.emplace();
    data.held_back = 0;
    data.notes.push_back(
        std::string("CUPTI held back other streams' records behind a long kernel, ") + reason +
        ". To save them, the work that was unfinished then was given up, even if it ended later.");
  }
  return data;
}

std::optional<TraceData> Tracer::take_if_at_least(size_t bytes) {
  auto lock = lock_to_read();
  if (!is_finished_ && collector_->row_bytes(*sink_) < bytes) return std::nullopt;
  return take(lock);
}

void Tracer::forget_names_beyond(size_t bytes) {
  const auto lock = lock_to_read();
  if (!is_finished_) collector_->forget_names_beyond(bytes, *sink_);
}

int64_t Tracer::start_ns() const { return sink_->start_ns(); }

}  // namespace pynvmlx::tracing
