#include "tracing/session/router.h"

#include <algorithm>
#include <cstring>

namespace pynvmlx::tracing {
namespace {

// It follows the last of CUPTI's kinds.
constexpr int32_t kPooledMemoryKind = 8;

constexpr char kCaptureNotSeen[] =
    "The capture of some nodes of a CUDA graph is not known, so their work goes to the line that "
    "replays them. If the graph was captured before tracing began, start tracing earlier.";

constexpr char kCaptureBetweenWindows[] =
    "Some CUDA graphs were captured while the job was not traced, so their work goes to the line "
    "that replays them. To get their lines, add --duration SECONDS to trace the job's start too.";

template <class Row>
std::optional<uint64_t> if_in_graph(const Row& row, uint64_t node) {
  return row.graph >= 0 ? std::optional(node) : std::nullopt;
}

bool wants_origins(const MemorySink& sink) {
  const TraceOptions& options = sink.options;
  return (options.stacks || options.native_stacks || options.operators) && !options.whole_graphs;
}

// Work belongs to the traces during which it was launched, whenever it ran.
template <class Row>
bool belongs_to(const MemorySink& sink, const Row& row) {
  if (row.launch_ns >= 0) return sink.covers(row.launch_ns);
  return !sink.is_paused && (row.start_ns < 0 || sink.began_before(row.start_ns));
}

}  // namespace

Router::Router(StalledStreams& stalled)
    : ranges_([this](const Range& range) {
        for (const auto& sink : sinks_) sink->add(range);
        if (range.end_ns < 0) count(&Losses::host_events, 1);
      }),
      stalled_(stalled) {}

void Router::add(std::shared_ptr<MemorySink> sink) {
  sink->forget_labels();
  sinks_.push_back(std::move(sink));
}

void Router::remove(const std::shared_ptr<MemorySink>& sink) {
  sinks_.erase(std::remove(sinks_.begin(), sinks_.end(), sink), sinks_.end());
  for (const auto& [correlation, replay] : replays_) hand_over(replay, *sink);
  ranges_.for_each_open([&](const Range& range) { sink->add(range); });
}

void Router::cut_open_ranges(MemorySink& sink) const {
  ranges_.for_each_open([&](const Range& range) { sink.add_cut(range); });
}

void Router::forget_cupti() {
  decoder_ = {};
  held_ = {};
  stalls_ = {};
  launches_ = {};
  replayed_ = {};
  replays_.clear();
  launches_kept_ = 0;
  for (const auto& sink : sinks_) sink->forget_labels();
}

void Router::share(const PcBatch& batch) {
  for (const auto& sink : sinks_) sink->add(batch);
}

void Router::count(int64_t Losses::* kind, int64_t amount) {
  for (const auto& sink : sinks_) sink->losses().*kind += amount;
}

void Router::count_dropped(int64_t records) {
  for (const auto& sink : sinks_) sink->losses().dropped += sink->is_paused ? 0 : records;
}

void Router::advance_memory(int64_t time_ns) {
  for (const auto& sink : sinks_) sink->advance_memory(time_ns);
}

void Router::note(const std::string& sentence, bool TraceOptions::* option) {
  for (const auto& sink : sinks_) {
    if (!option || sink->options.*option) sink->add_note(sentence);
  }
}

void Router::note_on_origins(const std::string& sentence) {
  for (const auto& sink : sinks_) {
    if (sink->options.stacks || sink->options.operators) sink->add_note(sentence);
  }
}

size_t Router::room() const {
  size_t most = 0;
  for (const auto& sink : sinks_) most = std::max(most, sink->room());
  return most;
}

void Router::write_off_launches(uint64_t buffers_lent) {
  for (const int64_t time_ns : launches_.take_unmatched(buffers_lent)) {
    for (const auto& sink : sinks_)
      sink->losses().dropped += !sink->is_paused && sink->covers(time_ns);
  }
}

void Router::share_open_ranges(MemorySink& sink) const {
  ranges_.for_each_open([&](const Range& range) { sink.add_other(range); });
}

void Router::route(const HostBatch& batch, BufferPool::Delivery& delivery) {
  buffers_lent_ = delivery.lent;
  clock_.observe();
  route_host(batch);
  for (auto& buffer : delivery.buffers) {
    buffer_was_forced_ = buffer.was_forced;
    if (buffer.dropped > 0) {
      count(&Losses::over_max_bytes, buffer.dropped - held_.taken(buffer.number));
    }
    const auto decode = [&](const CUpti_Activity& record) { decoder_.decode(record, *this); };
    count(&Losses::read_too_early, held_.read_rest(buffer, decode));
  }
  for (auto replay = replays_.begin(); replay != replays_.end();) {
    if (replay->second.buffers_lent > delivery.returned()) {
      ++replay;
      continue;
    }
    for (const auto& sink : sinks_) hand_over(replay->second, *sink);
    replay = replays_.erase(replay);
  }
  replayed_.forget_until(delivery.returned());
  // Pruning walks all the launches, so it waits until they have grown by half.
  if (launches_.size() > launches_kept_ + launches_kept_ / 2 + 4096) {
    launches_.prune(delivery.returned(), now_ns());
    launches_kept_ = launches_.size();
  }
}

Backlog Router::look_into(const std::vector<BufferPool::Held>& buffers, MemorySink* wants_waiting) {
  constexpr size_t kPageBytes = 4096, kMostBytesLookedAt = 64 << 20;
  constexpr int64_t kStalledNs = 2 * kSecond;
  buffer_was_forced_ = false;
  if (wants_waiting) wants_waiting->list_waiting();
  Backlog backlog;
  for (const BufferPool::Held& buffer : buffers) {
    // CUPTI completes records in order, so behind that many hidden ones the rest are hidden too.
    if (backlog.bytes > kMostBytesLookedAt && backlog.hidden > 0 && wants_waiting) {
      const HeldRecords::Extent extent = held_.measure(buffer);
      backlog.bytes += std::max(extent.bytes, kPageBytes);
      backlog.hidden += extent.incomplete;
      continue;
    }
    const size_t bytes = held_.look(
        buffer, [&](const CUpti_Activity& record) { decoder_.decode(record, *this); },
        [&](const CUpti_Activity& record) { list_as_waiting(record, wants_waiting, backlog); });
    backlog.bytes += std::max(bytes, kPageBytes);
  }
  stalls_.end_look(stalled_, monotonic_ns());
  backlog.is_stalled = stalls_.hiding_for_ns() >= kStalledNs;
  return backlog;
}

void Router::list_as_waiting(const CUpti_Activity& record, MemorySink* sink, Backlog& backlog) {
  const std::optional<Work> work = work_of(record);
  if (!work) return;
  const Stream stream(work->device, work->stream);
  stalls_.see(stream, launches_.widen(work->correlation));
  if (!sink || stalls_.is_hidden(stream)) {
    ++backlog.hidden;
    return;
  }
  KernelsRow row;
  const Label* name = decoder_.decode_kernel(record, row);
  if (!name) return;
  row.start_ns = row.end_ns = -1;
  const Arrival arrival = join_with_launch(row);
  if (!belongs_to(*sink, row)) return;
  // The loss of a stack is counted when the kernel arrives.
  if (arrival.stack >= 0) row.stack_id = sink->stack_id(arrival.stack);
  sink->add_waiting(row, *name);
}

void Router::route_host(const HostBatch& batch) {
  for (const HostEvent& event : batch.events) {
    if (event.kind == HostEvent::kLaunch) {
      launches_.add({launches_.widen(event.id), event.time_ns, ranges_.owner_of(event), event.stack,
                     buffers_lent_, event.thread, false});
    } else if (event.kind == HostEvent::kSample) {
      for (const auto& sink : sinks_) {
        sink->add_sample(event.thread, event.stack, event.id, event.time_ns);
      }
    } else if (event.kind == HostEvent::kMemory) {
      route_memory(event, batch.text_of(event));
    } else if (event.kind == HostEvent::kCollective) {
      if (const RangePointer range = ranges_.owner_of(event)) {
        std::memcpy(&range->collectives.emplace_back(), batch.text_of(event).data(),
                    event.text_size);
      }
    } else if (event.kind >= HostEvent::kGraphBegun) {
      graphs_.apply(event, ranges_.owner_of(event));
    } else {
      ranges_.apply(event, batch.text_of(event));
    }
  }
  for (const DriverCall& call : batch.calls) route(call);
  if (batch.dropped > 0) {
    count(&Losses::host_events, batch.dropped);
    ranges_.abandon_all();
  }
}

void Router::route(const DriverCall& call) {
  ApiRow row;
  row.start_ns = call.start_ns;
  row.end_ns = call.end_ns;
  row.correlation = launches_.widen(call.correlation);
  row.thread = call.thread;
  row.status = call.status;
  for (const auto& sink : sinks_) {
    if (!sink->options.default_calls || !sink->covers(call.start_ns)) continue;
    row.stack_id = sink->stack_id(call.stack);
    sink->add(row, decoder_.call_name(CUPTI_CB_DOMAIN_DRIVER_API, call.callback_id));
  }
}

void Router::route_memory(const HostEvent& host, std::string_view content) {
  memory::Event event;
  std::memcpy(&event, content.data(), sizeof event);
  const bool is_pooled =
      event.pool != memory::kNoPool &&
      (event.kind == memory::Event::kAllocated || event.kind == memory::Event::kFreed);
  for (const auto& sink : sinks_) {
    const TraceOptions& options = sink->options;
    if (!options.memory || !sink->spans(host.time_ns)) continue;
    // Between its windows, the driver's frees would go unseen.
    if (options.has_windows && event.pool == memory::kNoPool && event.kind < memory::Event::kUsage)
      continue;
    const int32_t stack = sink->add(event, host);
    if (!is_pooled || !options.allocations || !sink->covers(host.time_ns)) continue;
    const RangePointer range = ranges_.owner_of(host);
    AllocationsRow row;
    row.time_ns = host.time_ns;
    row.range_id = range ? range->id : -1;
    row.address = event.address;
    row.bytes = event.bytes;
    row.thread = host.thread;
    row.device = event.device;
    row.memory_kind = kPooledMemoryKind;
    row.freed = event.kind == memory::Event::kFreed;
    row.stack_id = stack;
    sink->add(&RowTables::allocations, row, range.get());
  }
}

// Fills in what the launch knows and all traces share.
template <class Row>
Router::Arrival Router::join_with_launch(Row& row) {
  row.correlation = launches_.widen(row.correlation);
  const Launch* launch = launches_.match(row.correlation, buffers_lent_);
  if (!launch) return {};
  row.launch_ns = launch->time_ns;
  row.thread = launch->thread;
  if (launch->range) row.range_id = launch->range->id;
  const stacks::Id origin = launch->range ? launch->range->origin : stacks::kNone;
  return {launch->range, grafts_.graft(launch->stack, origin), launch};
}

// A graph's node also gets the stack and the ranges of its capture.
Router::Arrival Router::with_origin(const Arrival& arrival, uint64_t node) {
  const Launch* launch = arrival.launch;
  const NodeOrigin* origin = launch ? graphs_.find(node, launch->time_ns) : nullptr;
  if (!origin) return arrival;
  Arrival own = arrival;
  // The capture may have had no stack, or one of a trace that has ended.
  own.has_origin =
      launch->stack < 0 || origin->generation == stacks::StackTable::generation_of(launch->stack);
  own.range = replayed_.owner_of(*origin, *launch, [this](const Range& range) {
    for (const auto& sink : sinks_) {
      if (wants_origins(*sink) && sink->covers(range.start_ns)) sink->add(range);
    }
  });
  own.stack = grafts_.graft(grafts_.graft(launch->stack, origin->stack),
                            own.range ? own.range->origin : stacks::kNone);
  return own;
}

// Joins the row with its launch, and puts it on the recording's clock.
template <class Row>
Router::Arrival Router::complete(Row& row) {
  Arrival arrival = join_with_launch(row);
  const uint64_t start = row.start_ns, end = row.end_ns;
  row.start_ns = start == 0 ? -1 : clock_.convert(start, row.launch_ns);
  row.end_ns = start == 0 || end == 0 ? -1 : clock_.convert_end(start, end, row.start_ns);
  if (row.end_ns < 0 || row.end_ns < row.start_ns) {
    arrival.loss = buffer_was_forced_ ? &Losses::unfinished : &Losses::no_timestamps;
    row.end_ns = -1;
  }
  if (arrival.loss == &Losses::unfinished) {
    stalled_.emplace(+row.device, +row.stream);
  } else if (!stalled_.empty() && !buffer_was_forced_) {
    stalled_.erase({+row.device, +row.stream});
  }
  return arrival;
}

// `add` gets the row if it finished, or is an unfinished kernel.
template <class Row, class Add>
void Router::deliver(Row& row, std::optional<uint64_t> node, Add add) {
  const Arrival arrival = complete(row);
  std::optional<Arrival> in_graph;
  const bool is_listed =
      !arrival.loss || (arrival.loss == &Losses::unfinished && std::is_same_v<Row, KernelsRow>);
  bool is_folded = false;
  for (const auto& sink : sinks_) {
    sink->note_untraced(row.launch_ns, row.start_ns);
    if (!belongs_to(*sink, row)) continue;
    const bool wants_replay = node && sink->options.whole_graphs;
    is_folded |= wants_replay;
    if (wants_replay && arrival.loss != &Losses::no_timestamps) continue;
    if (arrival.loss) ++(sink->losses().*arrival.loss);
    if (!is_listed) continue;
    const bool wants_origin = node && wants_origins(*sink);
    if (wants_origin && !in_graph) in_graph = with_origin(arrival, *node);
    if (wants_origin && arrival.launch && !in_graph->has_origin) {
      sink->add_note(sink->options.has_windows ? kCaptureBetweenWindows : kCaptureNotSeen);
    }
    const Arrival& own = wants_origin ? *in_graph : arrival;
    row.range_id = own.range ? own.range->id : -1;
    row.stack_id = sink->stack_id(own.stack);
    add(*sink, own.range.get());
  }
  if (is_folded && arrival.loss != &Losses::no_timestamps) fold(row, arrival);
}

template <class Row>
void Router::fold(const Row& node, const Arrival& arrival) {
  const auto [entry, is_new] = replays_.try_emplace(+node.correlation);
  KernelsRow& row = entry->second.row;
  if (is_new) {
    entry->second.range = arrival.range;
    entry->second.stack = arrival.stack;
    entry->second.buffers_lent = buffers_lent_;
    row.launch_ns = node.launch_ns;
    row.correlation = node.correlation;
    row.range_id = arrival.range ? arrival.range->id : -1;
    row.thread = node.thread;
    row.graph = node.graph;
    row.end_ns = 0;
  }
  if (row.start_ns < 0 || (node.start_ns >= 0 && node.start_ns < row.start_ns)) {
    row.start_ns = node.start_ns;
    row.device = node.device;
    row.stream = node.stream;
  }
  if (row.end_ns >= 0 && (node.end_ns < 0 || node.end_ns > row.end_ns)) row.end_ns = node.end_ns;
}

void Router::hand_over(const Replay& replay, MemorySink& sink) {
  if (!sink.options.whole_graphs || !belongs_to(sink, replay.row)) return;
  if (replay.row.end_ns < 0) ++sink.losses().unfinished;
  KernelsRow row = replay.row;
  row.stack_id = sink.stack_id(replay.stack);
  sink.add_graph(row, replay.range.get());
}

void Router::on_kernel(KernelsRow& row, const Label& name, uint64_t node) {
  deliver(row, if_in_graph(row, node),
          [&](MemorySink& sink, const Range* range) { sink.add(row, name, range); });
}

void Router::on_graph(KernelsRow& row) {
  deliver(row, std::nullopt,
          [&](MemorySink& sink, const Range* range) { sink.add_graph(row, range); });
}

void Router::on_memcpy(MemcpysRow& row, uint64_t node) {
  deliver(row, if_in_graph(row, node),
          [&](MemorySink& sink, const Range* range) { sink.add(&RowTables::memcpys, row, range); });
}

void Router::on_memset(MemsetsRow& row, uint64_t node) {
  deliver(row, if_in_graph(row, node),
          [&](MemorySink& sink, const Range* range) { sink.add(&RowTables::memsets, row, range); });
}

void Router::on_call(ApiRow& row, const Label& name) {
  if (memory::is_own_thread(row.thread)) return;
  const uint64_t start = row.start_ns, end = row.end_ns;
  const bool has_times = start != 0 && end != 0;
  row.correlation = launches_.widen(row.correlation);
  row.start_ns = clock_.convert(start, -1);
  row.end_ns = clock_.convert_end(start, end, row.start_ns);
  for (const auto& sink : sinks_) {
    if (!sink->options.api) continue;
    if (!has_times) {
      ++sink->losses().no_timestamps;
    } else if (sink->covers(row.start_ns)) {
      sink->add(row, name);
    }
  }
}

void Router::on_allocation(AllocationsRow& row) {
  row.correlation = launches_.widen(row.correlation);
  const Launch* call = launches_.match(row.correlation, buffers_lent_);
  const Range* range = call ? call->range.get() : nullptr;
  const bool has_time = row.time_ns != 0;
  row.time_ns = clock_.convert(row.time_ns, call ? call->time_ns : -1);
  if (call) row.thread = call->thread;
  if (range) row.range_id = range->id;
  for (const auto& sink : sinks_) {
    if (!sink->options.allocations) continue;
    if (!has_time) {
      ++sink->losses().no_timestamps;
    } else if (sink->covers(call ? call->time_ns : +row.time_ns)) {
      row.stack_id = call && !row.freed ? sink->stack_id(call->stack) : -1;
      sink->add(&RowTables::allocations, row, range);
    }
  }
}

}  // namespace pynvmlx::tracing
