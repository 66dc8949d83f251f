#include "tracing/session/memory_sink.h"

#include <utility>

namespace pynvmlx::tracing {
namespace {

constexpr size_t kMostWaiting = 1 << 16;
constexpr int32_t kMostForgottenNames = 1 << 30;  // Their numbers must not overflow.

// Each GPU's last snapshot needs a time of its own inside the trace.
constexpr int64_t kLastSnapshotsNs = 100;

// A trace with windows may last for weeks, so its snapshots are so many times further apart.
constexpr int kSlowPace = 8;

}  // namespace

MemorySink::MemorySink(const TraceOptions& options, int64_t start_ns)
    : is_paused(options.starts_paused),
      options(options),
      start_ns_(start_ns),
      opened_ns_(options.starts_paused ? kNever : start_ns),
      closed_ns_(options.starts_paused ? -1 : kNever),
      taken_ns_(start_ns),
      stacks_(options),
      ledger_(start_ns, options.has_windows ? kSlowPace : 1) {}

size_t MemorySink::room() const {
  const size_t used = row_bytes_ + names_.bytes();
  return options.max_bytes - std::min(used - std::min(row_bytes_, extra_bytes_), options.max_bytes);
}

void MemorySink::expect_held(size_t bytes) {
  held_bytes_ = bytes;
  extra_bytes_ = std::max(extra_bytes_, bytes);
}

// -1, counted as a loss, if the name is new and there is no room for it.
int32_t MemorySink::name_id(std::string_view name, size_t most_name_bytes) {
  if (const int32_t known = names_.find(name); known >= 0) return names_forgotten_ + known;
  const size_t cost = NameTable::cost_of(name);
  if (has_room(cost) && names_.bytes() + cost <= most_name_bytes) {
    return names_forgotten_ + names_.add(name);
  }
  ++losses().over_max_bytes;
  return -1;
}

int32_t MemorySink::name_id(const Label& label) {
  if (label.index >= name_of_label_.size()) name_of_label_.resize(label.index + 1, -1);
  int32_t& id = name_of_label_[label.index];
  if (id < 0) id = name_id(label.text, options.max_bytes);
  return id;
}

void MemorySink::add(KernelsRow row, const Label& name, const Range* range) {
  row.name_id = name_id(name);
  add_named(row, range);
}

void MemorySink::add_waiting(KernelsRow row, const Label& name) {
  if (data_.waiting->size() == kMostWaiting || !has_room(NameTable::cost_of(name.text))) return;
  row.name_id = name_id(name);
  data_.waiting->append(row);
}

void MemorySink::add_graph(KernelsRow row, const Range* range) {
  row.name_id = name_id("CUDA graph " + std::to_string(row.graph), options.max_bytes);
  add_named(row, range);
}

void MemorySink::add_named(const KernelsRow& row, const Range* range) {
  if (row.name_id < 0) return;
  append(row.end_ns < 0 ? data_.rows.unfinished : data_.rows.kernels, row);
  add_earlier_owners(range);
}

void MemorySink::add(ApiRow row, const Label& name) {
  row.name_id = name_id(name);
  if (row.name_id >= 0) append(data_.rows.api, row);
}

void MemorySink::add(const Range& range) {
  add_range(data_.rows.ranges, range);
  add_collectives(range);
}

void MemorySink::add(const PcBatch& batch) {
  if (!options.pc_sampling) return;
  for (PcSamplesRow row : batch.rows) {
    row.time_ns = std::min(+row.time_ns, stop_ns_);
    row.name_id = name_id(batch.names[row.name_id], options.max_bytes);
    if (row.name_id < 0) continue;
    row.reason_id = name_id(batch.names[row.reason_id], options.max_bytes);
    if (row.reason_id < 0) continue;
    if (row.stack_id >= 0) row.stack_id = stacks_.number_alone(batch.lines[row.stack_id], data_);
    append(data_.rows.pc_samples, row);
  }
  losses().pc_samples_dropped += batch.dropped;
  for (const std::string& note : batch.notes) add_note(note);
}

int32_t MemorySink::add(const memory::Event& event, const HostEvent& host) {
  const int32_t stack = stack_id(host.stack);
  if (event.kind != memory::Event::kPythonExits) {
    return ledger_.apply(event, host.time_ns, host.thread, stack);
  }
  if (!options.run.empty()) ledger_.close(host.time_ns);
  return stack;
}

void MemorySink::advance_memory(int64_t time_ns) {
  ledger_.advance(std::min(time_ns, stop_ns_ - kLastSnapshotsNs),
                  [this](const memory::Snapshot& snapshot) {
                    for (auto [stack, row] : snapshot.changes) {
                      row.time_ns = snapshot.totals.time_ns;
                      append(data_.rows.memory_by_stack, row);
                    }
                    append(data_.rows.memory_totals, snapshot.totals);
                  });
}

void MemorySink::snapshot_memory(bool is_last) {
  const int64_t time_ns = std::min(now_ns(), stop_ns_ - kLastSnapshotsNs);
  // Each read of a tracer is a trace by itself, whereas a recording is read from its start.
  is_last ? ledger_.close(time_ns) : ledger_.settle(time_ns, options.run.empty());
  advance_memory(time_ns);
}

void MemorySink::restate_memory() {
  const int64_t time_ns = std::min(now_ns(), stop_ns_ - kLastSnapshotsNs);
  ledger_.settle(time_ns, true);
  advance_memory(time_ns);
}

void MemorySink::add_note(std::string_view sentence) {
  std::vector<std::string>& notes = data_.notes;
  if (std::find(notes.begin(), notes.end(), sentence) == notes.end()) notes.emplace_back(sentence);
}

// While a thread stays where it is, its last row grows.
void MemorySink::add_sample(int32_t thread, stacks::Id stack, int64_t start_ns, int64_t end_ns) {
  StackSamplesRow row;
  row.start_ns = std::max(start_ns, start_ns_);
  row.end_ns = std::min(end_ns, stop_ns_);
  if (!options.stacks || row.end_ns <= row.start_ns) return;
  row.thread = thread;
  row.stack_id = stack_id(stack);
  RowVector<StackSamplesRow>& table = data_.rows.stack_samples;
  if (const auto known = last_sample_of_thread_.find(thread);
      known != last_sample_of_thread_.end()) {
    StackSamplesRow& last = table.begin()[known->second];
    if (last.stack_id == row.stack_id && last.end_ns == row.start_ns) {
      last.end_ns = row.end_ns;
      return;
    }
  }
  if (append(table, row)) last_sample_of_thread_[thread] = table.size() - 1;
}

void MemorySink::add_other(const Range& range) {
  if (other_range_ids_.insert(range.id).second) add_range(data_.other_ranges, range);
}

void MemorySink::add_cut(Range range) {
  range.end_ns = std::max(closed_ns_, range.start_ns);
  add_range(data_.cut_ranges, range);
}

void MemorySink::add_range(RowVector<RangesRow>& table, const Range& range) {
  if (range.start_ns > closed_ns_) return;
  RangesRow row;
  // Taking rows frees no names, so ranges' names get only half: kernels must always find room.
  row.name_id = name_id(range.name, options.max_bytes / 2);
  if (row.name_id < 0) return;
  row.start_ns = range.start_ns;
  row.end_ns = range.end_ns;
  row.id = range.id;
  row.parent = range.parent_id;
  row.thread = range.thread;
  append(table, row);
}

// A call that a graph captures runs only when that is replayed.
void MemorySink::add_collectives(const Range& range) {
  if (range.use == Range::kCaptured || !covers(range.start_ns)) return;
  for (const CollectiveCall& call : range.collectives) {
    CollectivesRow row;
    row.time_ns = range.start_ns;
    row.range_id = range.id;
    row.communicator = call.communicator;
    row.sequence = call.sequence;
    row.bytes = call.bytes;
    row.thread = range.thread;
    row.name_id = name_id(call.name, options.max_bytes);
    row.comm_size = call.size;
    row.comm_rank = call.rank;
    row.peer = call.peer;
    row.replayed = range.use == Range::kReplayed;
    if (row.name_id >= 0) append(data_.rows.collectives, row);
  }
}

// Work may finish long after its range was handed over, and a summary still has to name the range.
void MemorySink::add_earlier_owners(const Range* range) {
  if (!range || taken_ns_ == start_ns_ || range->id == last_owner_id_) return;
  last_owner_id_ = range->id;
  for (; range; range = range->enclosing.get()) {
    if (range->end_ns >= 0 && range->end_ns <= taken_ns_) add_other(*range);
  }
}

void MemorySink::collect_new_names() {
  for (; names_taken_ < names_.size(); ++names_taken_) {
    data_.new_names.push_back(names_[names_taken_]);
  }
}

void MemorySink::forget_names_beyond(size_t bytes) {
  if (names_.bytes() <= bytes || names_forgotten_ > kMostForgottenNames) return;
  collect_new_names();
  names_forgotten_ += std::exchange(names_taken_, 0);
  names_ = {};
  forget_labels();
}

TraceData MemorySink::take() {
  collect_new_names();
  data_.start_ns = taken_ns_;
  taken_ns_ = now_ns();
  data_.end_ns = std::min(taken_ns_, stop_ns_);
  row_bytes_ = 0;
  extra_bytes_ = held_bytes_;
  other_range_ids_.clear();
  last_sample_of_thread_.clear();
  last_owner_id_ = -1;
  return std::exchange(data_, {});
}

}  // namespace pynvmlx::tracing
