#pragma once

#include <string>
#include <vector>

#include "tracing/session/trace_data.h"

namespace pynvmlx::recording {

// The `frames` and `stacks` chunks of one source, each numbered on from the last.
class StackChunks {
 public:
  StackChunks(uint64_t source, bool keeps_source);

  std::vector<std::string> encode(const tracing::TraceData& data);

 private:
  const uint64_t source_;
  const bool keeps_source_;
  size_t frames_ = 0, stacks_ = 0;
};

}  // namespace pynvmlx::recording
