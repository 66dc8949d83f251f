#pragma once

#include <unordered_map>

#include "stacks/stack_table.h"

namespace pynvmlx::stacks {

// How many launches a thread makes in a turn of work for each line. Training repeats itself, so a
// turn is expected to be as long as the line's last two, if no other followed those unannounced.
class Routine {
 public:
  // A turn is announced by a launch from Python since the one before.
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

  // False for the turn's last launch too, so that another turn cannot hide in its place for good.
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
