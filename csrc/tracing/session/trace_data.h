#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "rows.h"
#include "stacks/stack_table.h"

namespace pynvmlx::tracing {

struct TraceOptions {
  bool api = false;
  // In place of `api`: only the driver calls that synchronize, allocate, free or fail.
  bool default_calls = false;
  bool allocations = false;
  bool memory = false, small_arrays = false;  // The second follows even those of CuPy and JAX.
  bool whole_graphs = false;
  bool stacks = false, native_stacks = false;
  bool native_call_stacks = false;  // Only for the calls that allocate, free or fail.
  bool operators = false;
  bool pc_sampling = false;
  // It traces the GPU only from resume() to pause(). In between it has slow stack samples, and the
  // pools' large blocks.
  bool has_windows = false, starts_paused = false;
  // If given, CUPTI stays attached, and this is called as cuProfilerStart or Stop returns.
  void (*on_profiler_call)(bool is_start) = nullptr;
  std::string run;  // The id of a recording. A recording goes on without what is unavailable.
  size_t max_bytes = size_t{1} << 30;
};

// docs/tables.md says what each counts.
struct Losses {
  int64_t dropped = 0, no_timestamps = 0, unfinished = 0, over_max_bytes = 0, host_events = 0;
  int64_t stacks_dropped = 0, stacks_torn = 0, pc_samples_dropped = 0;
  int64_t read_too_early = 0;  // Records from a held buffer whose times CUPTI changed later.

  std::map<std::string, int64_t> by_name() const;
};

struct StackRow {
  int32_t parent, frame;
};

struct NamedTable {
  const char* name;
  Block rows;
};

// Everything that finished in one time window.
struct TraceData {
  void sort();

  // Hands `rows` and `other_ranges` over to NumPy.
  std::vector<NamedTable> release_tables();

  int64_t start_ns = 0, end_ns = 0;
  bool has_work_in_flight = false;        // If so, some work before `end_ns` has no row yet.
  int64_t first_untraced_ns = INT64_MAX;  // When work began that was launched after the window.
  RowTables rows;
  RowVector<RangesRow> other_ranges;  // These own work in this window, but did not end in it.
  RowVector<RangesRow> cut_ranges;    // These were open when the trace paused.
  // The kernels that have not finished, and the number of records that they hide, if the held
  // buffers were inspected.
  std::optional<RowVector<KernelsRow>> waiting;
  std::optional<int64_t> held_back;
  std::vector<std::string> new_names;
  std::vector<stacks::Frame> new_frames;
  std::vector<StackRow> new_stacks;
  std::vector<std::string> notes;  // Sentences on what was requested but is not available.
  Losses losses;
};

// How the end of a trace left CUPTI.
enum class DetachOutcome {
  kShared,     // Another trace goes on.
  kFinalized,  // The program has its old speed.
  kDeclined,   // The caller did not want it finalized.
  kPostponed,  // After a window, the program could not be held yet. Records are still on.
  // Finalizing was not safe, because:
  kWorkInFlight,
  kOtherThreads,
  kWholeGraphs,
  kUntracedReplays,
  kOldCupti,
  kCounters,
  kCapturing,
  kNoHold,
};

}  // namespace pynvmlx::tracing
