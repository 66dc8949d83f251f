#include "stacks/backward_nodes.h"

#include <algorithm>

namespace pynvmlx::stacks {
namespace {

// Activation checkpointing runs forward code again, inside whichever node first needs its results.
bool is_recomputation(const std::vector<Id>& frames) {
  return std::any_of(frames.begin(), frames.end(), [](Id id) {
    const auto frame = StackTable::get().frame(id);
    return frame && (frame->kind == Frame::kModule ||
                     frame->file.find("torch/utils/checkpoint.py") != std::string::npos);
  });
}

// kNone if the thread has left the call in which the node ran.
Id compose(Id waiting, Id own, const BackwardNodes::Node& node) {
  StackTable& table = StackTable::get();
  const std::vector<Id> start = table.frames_of(node.start), now = table.frames_of(own);
  const std::vector<Id> called = frames_beyond(now, start);
  if (start.size() + called.size() != now.size()) return kNone;
  std::vector<Id> frames = table.frames_of(waiting);
  frames.insert(frames.end(), start.begin(), start.end());
  // Python code that runs between two nodes is a hook, and may well be the next node's.
  const bool has_origin = called.empty() || !(node.has_ended || is_recomputation(called));
  const std::vector<Id> origin =
      frames_beyond(table.frames_of(has_origin ? node.origin : kNone), frames);
  frames.push_back(table.add(Frame::marker(Frame::kBackward), Need::kLaunch));
  frames.insert(frames.end(), origin.begin(), origin.end());
  frames.insert(frames.end(), called.begin(), called.end());
  return stack_of(std::move(frames));
}

}  // namespace

void BackwardNodes::begin(const Node& node) {
  if (!nodes_.empty() && nodes_.back().has_ended) nodes_.pop_back();
  nodes_.push_back(node);
}

void BackwardNodes::end(const void* handle, bool owns_later_launches) {
  if (!nodes_.empty() && nodes_.back().has_ended) nodes_.pop_back();
  if (nodes_.empty() || nodes_.back().handle != handle) return;  // It began before tracing did.
  nodes_.back().has_ended = true;
  if (!owns_later_launches && nodes_.back().start == kNone) nodes_.pop_back();
}

Id BackwardNodes::stack(Id waiting, Id own) {
  if (waiting < kNone) return waiting;
  for (; !nodes_.empty(); nodes_.pop_back()) {
    const Node& node = nodes_.back();
    const Id stack = known_.find_or({waiting, own, node.start, node.origin, node.has_ended},
                                    [&] { return compose(waiting, own, node); });
    if (stack != kNone) return stack;
  }
  return waiting == kNone ? own : grafts_.graft(waiting, own);
}

}  // namespace pynvmlx::stacks
