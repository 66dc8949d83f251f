#pragma once

#include "stacks/path.h"
#include "stacks/python_names.h"

namespace pynvmlx::stacks {

// The stacks of threads other than the caller.
class OtherStacks {
 public:
  OtherStacks(const Interpreter& interpreter, Need need)
      : threads(interpreter),
        attempts_(need == Need::kSample ? 64 : 16),
        names_(interpreter, need),
        path_(need) {}

  // kNone if it runs no Python. `chain` is the thread's last, or empty, and is replaced.
  Id read(Address state, Chain& chain) {
    for (int attempt = 0; attempt < attempts_; ++attempt) {
      if (threads.read(state, chain) && names_.name(chain, frames_)) {
        return path_.intern(kNone, frames_);
      }
      chain.clear();
    }
    return kTorn;
  }

  OtherThreads threads;

 private:
  // On Python 3.10 nine in ten fail while a thread makes tiny calls. A launch cannot wait as long.
  const int attempts_;
  PythonNames<CopiedMemory> names_;
  Path path_;
  std::vector<Id> frames_;
};

}  // namespace pynvmlx::stacks
