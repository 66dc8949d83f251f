#pragma once

#include <cstdint>
#include <unordered_map>

namespace pynvmlx::recording {

// How often each kernel was launched from each stack.
using KernelCounts = std::unordered_map<uint64_t, int64_t>;

// How long a window of --continuous must last to hold whole steps.
//
// The layers of a model repeat too. So the first window is long, and one that lacks kernels of the
// window before has seen only a part of a step.
class WindowLength {
 public:
  explicit WindowLength(int64_t first_length_ns) : first_length_ns_(first_length_ns) {}

  // Each returns how long after the window's start to call look(). Zero means that it may close.
  int64_t begin();
  int64_t look(const KernelCounts& counts, int64_t launches);

 private:
  bool is_likely_whole(const KernelCounts& counts) const;
  int64_t steps_in(const KernelCounts& counts, int64_t length_ns) const;

  const int64_t first_length_ns_;
  int64_t usual_length_ns_ = 0, least_length_ns_ = 0, length_ns_ = 0, looked_ns_ = 0, launches_ = 0;
  KernelCounts of_last_window_, of_last_look_;
};

}  // namespace pynvmlx::recording
