#pragma once

#include <unordered_map>

#include "stacks/stack_table.h"

namespace pynvmlx::stacks {

// Predicts how many launches a worker thread makes in one turn, such as one backward pass, for each
// Python line. Training repeats itself, so a turn is expected to be as long as the line's last two,
// if those were equal and both were announced.
class LaunchPattern {
 public:
  // A turn is announced if Python has launched work since the previous turn.
  void begin_turn(Id line, bool is_announced) {
    if (past_.size() == kMostLines) past_.clear();
    Past& ended = past_[line_];
    const int64_t length = is_announced ? launches_ : 0;
    ended = {length, ended.length == length};
    const auto known = past_.find(line_ = line);
    expected_ = known != past_.end() && known->second.was_repeated ? known->second.length : 0;
    launches_ = 0;
  }

  void count_launch() { ++launches_; }

  // False at the turn's last launch too, so that a change of turn is always noticed.
  bool expects_next() const { return launches_ + 1 < expected_; }

 private:
  static constexpr size_t kMostLines = 1024;

  struct Past {
    int64_t length = 0;
    bool was_repeated = false;
  };

  std::unordered_map<Id, Past> past_;
  Id line_ = kNone;
  int64_t launches_ = 0, expected_ = 0;
};

}  // namespace pynvmlx::stacks
