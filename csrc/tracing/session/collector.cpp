#include "tracing/session/collector.h"

#include <algorithm>

#include "hooks/pools.h"
#include "hooks/pytorch.h"
#include "hooks/xla.h"
#include "tracing/activity/device_launches.h"
#include "tracing/activity/launch_gate.h"
#include "tracing/session/device_buffers.h"

namespace pynvmlx::tracing {
namespace {

constexpr int64_t kPumpPeriodNs = 25 * kMillisecond, kUsagePeriodNs = kSecond;

// A thread that rarely launches would keep its buffer, and so hold back pruning, for ever.
constexpr int64_t kLongestLoanNs = 2 * kSecond;

}  // namespace

Collector::Collector(BufferPool& pool, StalledStreams& stalled)
    : pool_(pool), stalled_(stalled), flusher_(std::in_place, pool), router_(stalled) {
  host_events::open();
  try {
    spawn("pynvmlx-collect", [this, signals = signals_] {
      run();
      signals->stopped.set();
    });
  } catch (...) {
    host_events::close();
    throw;
  }
}

Collector::~Collector() {
  halt();
  flusher_.reset();
  pool_.clear();
}

void Collector::halt(int64_t deadline_ns) {
  host_events::close();
  signals_->stop.set();
  pool_.wants_attention.set();
  signals_->stopped.wait_until(deadline_ns);
}

void Collector::run() {
  uint64_t awaited = 0;
  int64_t awaited_until = monotonic_ns() + kLongestLoanNs;
  while (!signals_->stop.is_set()) {
    try {
      if (is_attached_) pool_.preallocate();
    } catch (const std::bad_alloc&) {
      // A launch will then map its own buffer.
    }
    pool_.wants_attention.wait_for(kPumpPeriodNs);
    pool_.wants_attention.clear();
    hooks::pytorch::notice_new_libraries();
    hooks::pools::notice_new_libraries();
    memory::read_usage(kUsagePeriodNs, 0);
    pump();
    if (monotonic_ns() < awaited_until || signals_->stop.is_set()) continue;
    if (!has_routed(0, awaited)) flush();
    awaited = pool_.lent();
    awaited_until = monotonic_ns() + kLongestLoanNs;
  }
}

void Collector::pump(bool is_after_force) {
  std::lock_guard lock(mutex_);
  BufferPool::Delivery delivery{};
  try {
    delivery = pool_.take_filled();
    const int64_t taken_ns = now_ns();
    const HostBatch& batch = host_events::take();
    routed_ = {{}, delivery.lent, delivery.awaited};
    is_attached_ ? router_.route(batch, delivery) : router_.route_host(batch);
    router_.advance_memory(taken_ns);
    for (const PcBatch& samples : PcSampler::get().take()) router_.share(samples);
    size_t dropped = 0;
    if (is_attached_ && (is_after_force || !delivery.buffers.empty()))
      cupti::api.ActivityGetNumDroppedRecords(nullptr, 0, &dropped);
    router_.count_dropped(dropped);
    if (device_launches::take_found()) router_.note(device_launches::kNote);
    if (device_buffers::take_waited()) router_.note(device_buffers::kNote);
    for (const char* problem : {hooks::pytorch::problem(), hooks::xla::take_problem()}) {
      if (problem) router_.note_on_origins(problem);
    }
    for (const char* problem : hooks::pools::problems()) {
      if (problem) router_.note(problem, &TraceOptions::memory);
    }

  } catch (const std::bad_alloc&) {
    router_.count(&Losses::dropped, 1);  // At least one: the rest of the buffer went unread.
  }
  for (auto& buffer : delivery.buffers) pool_.recycle(std::move(buffer));
  router_.count_dropped(pool_.reuse_rested());
  pool_.limit_filled_bytes(router_.room());
}

CUptiResult Collector::flush() {
  std::lock_guard lock(flush_mutex_);
  const CUptiResult status = is_attached_ ? flusher_->flush(false, hidden_records_) : CUPTI_SUCCESS;
  pump();
  return status;
}

CUptiResult Collector::flush_by_force() {
  // First, so that only the buffers that needed force count as forced.
  if (flush() == Flusher::kStuck) return Flusher::kStuck;
  std::lock_guard lock(flush_mutex_);
  if (!is_attached_) return CUPTI_SUCCESS;
  std::optional<LaunchGate> gate(std::in_place);
  const uint64_t lent = pool_.lent();
  const CUptiResult status = flusher_->flush(true, hidden_records_);
  gate.reset();
  if (status == Flusher::kStuck) return status;
  // After a fault on the GPU, or another tool's cuptiFinalize, buffers never come back.
  const bool has_lost_buffers = pool_.write_off(lent);
  pump(true);
  if (has_lost_buffers) {
    std::lock_guard state(mutex_);
    router_.write_off_launches(lent);
  }
  return status;
}

void Collector::add(std::shared_ptr<MemorySink> sink) {
  pump();  // Ranges that have already ended are not the new trace's.
  std::lock_guard lock(mutex_);
  router_.add(std::move(sink));
  pool_.limit_filled_bytes(router_.room());
}

void Collector::attach() {
  std::scoped_lock locks(flush_mutex_, mutex_);
  is_attached_ = true;
}

void Collector::detach() {
  std::scoped_lock locks(flush_mutex_, mutex_);
  is_attached_ = false;
  router_.forget_cupti();
}

void Collector::set_wants_work(bool is_wanted) {
  host_events::set_wants_work(is_wanted);
  if (is_wanted) return;
  pump();
  std::lock_guard lock(mutex_);
  router_.forget_ranges();
}

void Collector::pause(MemorySink& sink) {
  pump();
  std::lock_guard lock(mutex_);
  router_.cut_open_ranges(sink);
  sink.is_paused = true;
}

void Collector::remove(const std::shared_ptr<MemorySink>& sink) {
  std::lock_guard lock(mutex_);
  router_.remove(sink);
  sink->snapshot_memory(true);
}

TraceData Collector::take(MemorySink& sink) {
  std::lock_guard lock(mutex_);
  if (!sink.is_paused) router_.share_open_ranges(sink);
  TraceData data = sink.take();
  data.has_work_in_flight = !routed_.awaited.empty();
  return data;
}

void Collector::snapshot_memory(MemorySink& sink) {
  pump();
  std::lock_guard lock(mutex_);
  sink.snapshot_memory(false);
}

size_t Collector::row_bytes(const MemorySink& sink) {
  std::lock_guard lock(mutex_);
  return sink.row_bytes();
}

void Collector::forget_names_beyond(size_t bytes, MemorySink& sink) {
  std::lock_guard lock(mutex_);
  sink.forget_names_beyond(bytes);
}

// Buffers are only ever recycled under our lock, so these stay as they are even if they come back.
Backlog Collector::look_into_held(uint64_t end, MemorySink& sink, bool is_flushed) {
  std::lock_guard lock(mutex_);
  if (!is_attached_) return {};
  // Without a flush, work that has finished cannot be told from work that has not.
  const Backlog backlog = router_.look_into(pool_.held_before(end), is_flushed ? &sink : nullptr);
  sink.set_held_back(backlog.is_stalled || !is_flushed ? backlog.hidden : 0);
  sink.expect_held(backlog.bytes);
  hidden_records_ = backlog.hidden;
  return backlog;
}

bool Collector::has_routed(uint64_t first, uint64_t end) {
  std::lock_guard lock(mutex_);
  const auto next = std::lower_bound(routed_.awaited.begin(), routed_.awaited.end(), first);
  return routed_.lent >= end && (next == routed_.awaited.end() || *next >= end);
}

bool Collector::has_stalled_streams() {
  std::lock_guard lock(mutex_);
  return !stalled_.empty();
}

}  // namespace pynvmlx::tracing
