#include "tracing/tracer.h"

#include <unistd.h>

#include <algorithm>

#include "tracing/session.h"

namespace pynvmlx::tracing {

Tracer::Tracer(const TraceOptions& options) : owner_(getpid()) {
  const auto lock = Session::get().lock();
  first_buffer_ = Session::get().start_new_buffers();
  sink_ = Session::get().add_trace(options);
}

Tracer::~Tracer() {
  if (is_inherited()) {
    new auto(sink_);  // The collector may have been half-way through changing it at the fork.
    return;
  }
  try {
    finish(false, false);
  } catch (const std::exception&) {
    // No one is left to tell.
  }
}

bool Tracer::is_inherited() const { return getpid() != owner_; }

void Tracer::close() {
  const int64_t time = now_ns();
  const auto lock = Session::get().lock();
  if (std::exchange(is_closed_, true)) return;
  Session::get().collector().stop_at(*sink_, time);
  end_buffer_ = Subscription::pool().lent();
}

bool Tracer::wait(int64_t timeout_ns) {
  const int64_t deadline = monotonic_ns() + timeout_ns;
  for (int64_t pause = 100 * kMicrosecond;; pause = std::min(2 * pause, 4 * kMillisecond)) {
    {
      const auto lock = Session::get().lock();
      if (is_finished_) return true;
      Collector& collector = Session::get().collector();
      // After a fault on the GPU, CUPTI refuses to flush, and waiting would not help.
      if (collector.flush() != CUPTI_SUCCESS || collector.has_routed(first_buffer_, end_buffer_))
        return true;
    }
    const int64_t left = deadline - monotonic_ns();
    if (left <= 0) return false;
    sleep_for(std::min(pause, left));
  }
}

Detachment Tracer::finish(bool detach, bool wants_rows) {
  close();
  Session& session = Session::get();
  const auto lock = session.lock();
  if (std::exchange(is_finished_, true)) return Detachment::kDeclined;
  session.collector().flush();
  const bool is_complete = session.collector().has_routed(first_buffer_, end_buffer_);
  return session.remove_trace(sink_, wants_rows && !is_complete, detach);
}

TraceData Tracer::read() {
  Session& session = Session::get();
  auto lock = session.lock();
  if (!is_finished_) session.collector().flush();
  MemorySink::Tables tables = is_finished_ ? sink_->take() : session.collector().take(*sink_);
  lock.unlock();
  return tables.finish();
}

}  // namespace pynvmlx::tracing
