#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "stacks/stack_table.h"
#include "storage/block.h"

namespace pynvmlx::tracing {

struct TraceOptions {
  bool api = false;
  bool allocations = false;
  bool whole_graphs = false;
  bool stacks = false, native_stacks = false;
  bool pc_sampling = false;
  std::string run;  // Of a recording, which goes on without what it cannot have.
  size_t max_bytes = size_t{1} << 30;
  bool is_inside_cuinit =
      false;  // Then CUDA is not in use yet, and must not be asked whether it is.
};

struct Losses {
  int64_t dropped = 0;
  int64_t no_timestamps = 0;
  int64_t unfinished = 0;
  int64_t over_max_bytes = 0;
  int64_t host_events = 0;
  int64_t stacks_dropped = 0;
  int64_t stacks_torn = 0;
  int64_t pc_samples_dropped = 0;
  int64_t read_too_early = 0;  // Taken from a held buffer, with times that CUPTI then changed.
};

struct StackRow {
  int32_t parent, frame;
};

// What finished in one stretch of time. Each block is a table of `rows.h`, sorted by time.
struct TraceData {
  int64_t start_ns = 0, end_ns = 0;
  bool has_work_in_flight = false;  // Then the rows do not tell all up to `end_ns`.
  Block kernels, memcpys, memsets, api, ranges, allocations, stack_samples, pc_samples;
  Block unfinished;              // Kernels.
  Block other_ranges;            // They own work in this stretch, but did not end in it.
  std::optional<Block> waiting;  // Kernels that are held back unfinished, if those were looked for.
  std::optional<int64_t> held_back;  // How many records such a kernel hides now, if that is known.
  std::vector<std::string> new_names;
  std::vector<stacks::Frame> new_frames;
  std::vector<StackRow> new_stacks;
  std::vector<std::string> notes;  // On what was asked for and cannot be had.
  Losses losses;
};

// How the end of a trace left CUPTI.
enum class Detachment {
  kShared,     // Another trace goes on.
  kFinalized,  // The program has its old speed.
  kDeclined,   // The caller did not want it finalized.
  // Finalizing was not safe, because:
  kWorkInFlight,
  kOtherThreads,
  kWholeGraphs,
  kOldCupti,
  kCounters,
  kCapturing,
};

}  // namespace pynvmlx::tracing
