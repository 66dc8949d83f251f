#pragma once

#include <map>
#include <tuple>
#include <vector>

#include "stacks/stack_table.h"
#include "tracing/session/trace_data.h"

namespace pynvmlx::tracing {

// Numbers the stacks that one trace uses from 0, with only the kinds of frames that it asked for.
class StackNumbering {
 public:
  explicit StackNumbering(const TraceOptions& options)
      : wants_python_(options.stacks),
        wants_native_(options.native_stacks || options.native_call_stacks) {}

  // -1 if there is none. What is new, or lost, is added to `data`.
  int32_t number(stacks::Id stack, TraceData& data);

  // A stack of that one frame, for a line of a kernel.
  int32_t number_alone(const stacks::Frame& line, TraceData& data);

 private:
  int32_t number_new(stacks::Id stack, TraceData& data);
  int32_t frame_number(stacks::Id frame, TraceData& data);

  const bool wants_python_, wants_native_;
  std::vector<int32_t> stacks_, frames_;  // By the table's index.
  std::map<std::tuple<std::string, std::string, int32_t>, int32_t> lines_;
  int32_t stack_count_ = 0, frame_count_ = 0;
};

}  // namespace pynvmlx::tracing
