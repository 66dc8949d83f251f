#pragma once

#include <algorithm>
#include <map>
#include <string>

#include "base/clock.h"
#include "recording/window_length.h"
#include "tracing/session/trace_data.h"

namespace pynvmlx::recording {

// One window of tracing, and what its rows have shown so far. docs/format.md has the first fields.
struct Interval {
  int64_t index = 0, capture = -1;
  int64_t start_ns = -1, end_ns = -1, cost_ns = -1;
  int64_t part = 0, offset = 0, bytes = 0;
  std::string problem;
  bool opens_unasked = false;  // At a time that the program did not choose.

  int64_t launches = 0, graph_nodes = 0;
  int64_t first_start_ns = kNever, first_launch_ns = -1, last_end_ns = -1;
  int64_t last_start_ns = -1, first_untraced_ns = kNever;
  int64_t first_device = -1;
  std::map<int64_t, int64_t> idle_ns;  // When each GPU was first seen to be idle.
  KernelCounts counts;

  void add(const tracing::TraceData& data) {
    const RowTables& rows = data.rows;
    first_untraced_ns = std::min(first_untraced_ns, data.first_untraced_ns);
    constexpr size_t kMostCounts = 1 << 16;
    for (const KernelsRow& row : rows.kernels) {
      if (counts.size() < kMostCounts)
        ++counts[uint64_t(row.name_id) << 32 | uint32_t(row.stack_id)];
    }
    add_work(rows.kernels);
    add_work(rows.memcpys);
    add_work(rows.memsets);
    add_unfinished(rows.unfinished);
  }

  // Such a kernel may have begun as soon as it was launched.
  void add_unfinished(const RowVector<KernelsRow>& rows) {
    for (const KernelsRow& row : rows) {
      if (row.launch_ns < 0 || row.launch_ns >= first_start_ns) continue;
      first_start_ns = first_launch_ns = row.launch_ns;
      first_device = row.device;
    }
  }

  // Until then the GPU may have run work that was launched too early to be seen. The first work may
  // have been queued behind it, or the program may have been waiting for it.
  int64_t known_from_ns() const {
    const auto idle = idle_ns.find(first_device);
    return std::min(first_start_ns, idle == idle_ns.end() ? kNever : idle->second);
  }

  // Likewise a long last kernel may run beside work that was launched too late.
  void fit_to_work() {
    if (last_end_ns < 0) return;
    if (opens_unasked || first_start_ns - first_launch_ns > kMillisecond)
      start_ns = std::max(start_ns, known_from_ns());
    end_ns = std::max({end_ns, last_start_ns + 1, std::min(last_end_ns, first_untraced_ns)});
  }

 private:
  template <class Row>
  void add_work(const RowVector<Row>& rows) {
    for (const Row& row : rows) {
      ++(row.graph >= 0 ? graph_nodes : launches);
      last_end_ns = std::max(last_end_ns, +row.end_ns);
      last_start_ns = std::max(last_start_ns, +row.start_ns);
      if (row.start_ns >= first_start_ns) continue;
      first_start_ns = row.start_ns;
      first_launch_ns = row.launch_ns;
      first_device = row.device;
    }
  }
};

}  // namespace pynvmlx::recording
