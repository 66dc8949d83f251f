#pragma once

#include <algorithm>
#include <vector>

#include "stacks/stack_table.h"

namespace pynvmlx::stacks {

// Of a deeper stack, the outer and the inner half of this many frames are kept.
constexpr size_t kMostFrames = 512;

// Turns a list of frames into a stack. A thread's next stack mostly begins as its last one did, and
// that part is not looked up again.
class Path {
 public:
  explicit Path(Need need) : need_(need) {}

  // The frames are outermost first. If there are too many, the list is cut.
  Id intern(Id caller, std::vector<Id>& frames) {
    if (frames.size() > kMostFrames) {
      const auto gap =
          frames.erase(frames.begin() + kMostFrames / 2, frames.end() - kMostFrames / 2);
      frames.insert(gap, StackTable::get().add(Frame::marker(Frame::kCut), need_));
    }
    if (caller != caller_) stacks_.clear();
    caller_ = caller;
    size_t same = 0;
    const size_t known = std::min(frames.size(), stacks_.size());
    while (same < known && frames[same] == frames_[same]) ++same;
    if (same < frames.size()) {
      stacks_.resize(same);
      frames_ = frames;
      StackTable::get().extend(same ? stacks_.back() : caller, &frames[same], frames.size() - same,
                               need_, stacks_);
    }
    return frames.empty() ? caller : stacks_[frames.size() - 1];
  }

 private:
  const Need need_;
  Id caller_ = kNone;
  std::vector<Id> frames_, stacks_;
};

}  // namespace pynvmlx::stacks
