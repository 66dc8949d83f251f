#include "tracing/session/trace_data.h"

namespace pynvmlx::tracing {

std::map<std::string, int64_t> Losses::by_name() const {
#define COUNT(kind) \
  {                 \
    #kind, kind     \
  }
  return {COUNT(dropped),     COUNT(no_timestamps),  COUNT(unfinished),  COUNT(over_max_bytes),
          COUNT(host_events), COUNT(stacks_dropped), COUNT(stacks_torn), COUNT(pc_samples_dropped)};
#undef COUNT
}

void TraceData::sort() {
  rows.sort();
  other_ranges.sort_by([](const RangesRow& row) { return std::pair(+row.start_ns, +row.id); });
  if (waiting) waiting->sort_by([](const KernelsRow& row) { return +row.correlation; });
}

std::vector<NamedTable> TraceData::release_tables() {
  std::vector<NamedTable> tables;
  rows.for_each([&](const char* name, auto& table) { tables.push_back({name, table.release()}); });
  tables.push_back({"other_ranges", other_ranges.release()});
  return tables;
}

}  // namespace pynvmlx::tracing
