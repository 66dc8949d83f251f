#pragma once

#include <algorithm>
#include <atomic>
#include <unordered_map>
#include <unordered_set>

#include "base/clock.h"
#include "rows.h"
#include "storage/name_table.h"
#include "tracing/activity/decoder.h"
#include "tracing/host/range_tracker.h"
#include "tracing/memory/ledger.h"
#include "tracing/session/pc_sampler.h"
#include "tracing/session/stack_numbering.h"
#include "tracing/session/trace_data.h"

namespace pynvmlx::tracing {

// Holds the rows of one trace, within its budget, until they are taken. The collector's lock
// guards it.
class MemorySink {
 public:
  MemorySink(const TraceOptions& options, int64_t start_ns);

  // Whether something that the program did at this time belongs to the trace.
  bool covers(int64_t time_ns) const { return opened_ns_ <= time_ns && time_ns <= closed_ns_; }
  bool began_before(int64_t time_ns) const { return opened_ns_ <= time_ns; }
  // The same, for what is followed between windows too.
  bool spans(int64_t time_ns) const { return start_ns_ <= time_ns && time_ns <= stop_ns_; }

  void stop_at(int64_t time_ns) { close_window(stop_ns_ = time_ns); }
  void open_window(int64_t time_ns) { opened_ns_ = time_ns, closed_ns_ = stop_ns_; }
  void close_window(int64_t time_ns) { closed_ns_ = std::min(closed_ns_, time_ns); }

  void note_untraced(int64_t launch_ns, int64_t start_ns) {
    if (!is_paused && launch_ns > closed_ns_ && start_ns >= 0)
      data_.first_untraced_ns = std::min(data_.first_untraced_ns, start_ns);
  }

  // It is set once a window's work has all arrived.
  std::atomic<bool> is_paused;

  // Each decoder numbers its labels afresh.
  void forget_labels() { name_of_label_.clear(); }

  // For any table whose rows have no name. `range` owns the row, and may be null.
  template <class Row>
  void add(RowVector<Row> RowTables::* table, const Row& row, const Range* range) {
    append(data_.rows.*table, row);
    add_earlier_owners(range);
  }

  // These look their names up first.
  void add(KernelsRow row, const Label& name, const Range* range);
  void add_graph(KernelsRow row, const Range* range);
  void add(ApiRow row, const Label& name);
  void add(const Range& range);
  void add(const PcBatch& batch);
  void add_sample(int32_t thread, stacks::Id stack, int64_t start_ns, int64_t end_ns);
  void add_note(std::string_view sentence);

  // Returns this trace's number for the stack that allocated the block.
  int32_t add(const memory::Event& event, const HostEvent& host);
  void advance_memory(int64_t time_ns);
  void snapshot_memory(bool is_last);
  void restate_memory();

  // This trace's number for a stack, or -1.
  int32_t stack_id(stacks::Id stack) { return stacks_.number(stack, data_); }

  // For a range that is still open when the rows are taken.
  void add_other(const Range& range);
  void add_cut(Range range);

  // For kernels that have not finished yet; they still arrive in the usual way when they have.
  void list_waiting() { data_.waiting.emplace(); }
  void add_waiting(KernelsRow row, const Label& name);
  void set_held_back(int64_t records) { data_.held_back = records; }

  int64_t start_ns() const { return start_ns_; }
  size_t row_bytes() const { return row_bytes_; }
  size_t room() const;  // What is left of max_bytes.

  // Records that CUPTI holds back come all at once, and their rows take less memory than they do.
  // So those rows get room beyond max_bytes, until they are taken.
  void expect_held(size_t bytes);
  Losses& losses() { return data_.losses; }

  // The rows are not sorted yet, so that sorting can happen outside the lock.
  TraceData take();

  // Frees the names if they take more than this. Those that come again get new numbers.
  void forget_names_beyond(size_t bytes);

  const TraceOptions options;

 private:
  bool has_room(size_t bytes) const { return bytes <= room(); }
  int32_t name_id(std::string_view name, size_t most_name_bytes);
  int32_t name_id(const Label& label);
  void collect_new_names();
  void add_named(const KernelsRow& row, const Range* range);
  void add_range(RowVector<RangesRow>& table, const Range& range);
  void add_collectives(const Range& range);
  void add_earlier_owners(const Range* range);
  template <class Row>
  bool append(RowVector<Row>& table, Row row) {
    row.process = 0;
    if (!has_room(sizeof(Row)) || !table.append(row)) {
      ++losses().over_max_bytes;
      return false;
    }
    row_bytes_ += sizeof(Row);
    return true;
  }

  const int64_t start_ns_;
  int64_t stop_ns_ = kNever;
  int64_t opened_ns_, closed_ns_;  // Of the latest window.
  int64_t taken_ns_;

  TraceData data_;
  size_t row_bytes_ = 0, held_bytes_ = 0, extra_bytes_ = 0;
  NameTable names_;
  size_t names_taken_ = 0;
  int32_t names_forgotten_ = 0;
  std::vector<int32_t> name_of_label_;

  StackNumbering stacks_;
  memory::Ledger ledger_;
  std::unordered_map<int32_t, size_t> last_sample_of_thread_;

  std::unordered_set<int64_t> other_range_ids_;
  int64_t last_owner_id_ = -1;
};

}  // namespace pynvmlx::tracing
