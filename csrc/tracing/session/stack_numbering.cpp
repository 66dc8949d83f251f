#include "tracing/session/stack_numbering.h"

namespace pynvmlx::tracing {
namespace {

using stacks::StackTable;

constexpr int32_t kUnseen = -2;

int32_t& entry(std::vector<int32_t>& numbers, stacks::Id id) {
  const size_t index = StackTable::index_of(id);
  if (index >= numbers.size()) numbers.resize(index + 1, kUnseen);
  return numbers[index];
}

}  // namespace

int32_t StackNumbering::number(stacks::Id stack, TraceData& data) {
  if (stack == stacks::kNone || !(wants_python_ || wants_native_)) return -1;
  // The table is not cleared while a trace wants stacks, but a launch may be older than the trace.
  if (StackTable::generation_of(stack) != StackTable::get().generation()) {
    ++(stack == stacks::kTorn ? data.losses.stacks_torn : data.losses.stacks_dropped);
    return -1;
  }
  const int32_t known = entry(stacks_, stack);
  return known == kUnseen ? number_new(stack, data) : known;
}

int32_t StackNumbering::number_alone(const stacks::Frame& line, TraceData& data) {
  const auto [entry, is_new] = lines_.try_emplace({line.function, line.file, line.line});
  if (!is_new) return entry->second;
  data.new_frames.push_back(line);
  data.new_stacks.push_back({-1, frame_count_++});
  return entry->second = stack_count_++;
}

int32_t StackNumbering::number_new(stacks::Id stack, TraceData& data) {
  const StackTable::Node node = *StackTable::get().node(stack);
  const int32_t parent = number(node.parent, data), frame = frame_number(node.frame, data);
  if (frame < 0) return entry(stacks_, stack) = parent;
  data.new_stacks.push_back({parent, frame});
  return entry(stacks_, stack) = stack_count_++;
}

int32_t StackNumbering::frame_number(stacks::Id id, TraceData& data) {
  int32_t& known = entry(frames_, id);
  if (known != kUnseen) return known;
  stacks::Frame frame = *StackTable::get().frame(id);
  const bool is_wanted = frame.kind == stacks::Frame::kNative ? wants_native_ : wants_python_;
  const bool is_for_both =
      frame.kind == stacks::Frame::kCut || frame.kind == stacks::Frame::kCaptured;
  if (!is_wanted && !is_for_both) return known = -1;
  data.new_frames.push_back(std::move(frame));
  return known = frame_count_++;
}

}  // namespace pynvmlx::tracing
