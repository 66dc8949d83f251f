#pragma once

#include "stacks/path.h"
#include "stacks/python_names.h"

namespace pynvmlx::stacks {

// The stacks of threads other than the caller.
class OtherStacks {
 public:
  OtherStacks(const Interpreter& interpreter, Need need)
      : threads(interpreter), names_(interpreter, need), path_(need) {}

  // kNone if it runs no Python. `chain` is the thread's last, or empty, and is replaced.
  Id read(Address state, Chain& chain) {
    for (int attempt = 0; attempt < kAttempts; ++attempt) {
      if (threads.read(state, chain) && names_.name(chain, frames_)) {
        return path_.intern(kNone, frames_);
      }
      chain.clear();
    }
    return kTorn;
  }

  OtherThreads threads;

 private:
  static constexpr int kAttempts = 16;

  PythonNames<CopiedMemory> names_;
  Path path_;
  std::vector<Id> frames_;
};

}  // namespace pynvmlx::stacks
