#pragma once

#include <memory>

#include "base/clock.h"
#include "base/threads.h"
#include "stacks/interpreter.h"
#include "stacks/stack_table.h"

namespace pynvmlx::stacks {

// Looks where every Python thread is, on a thread of its own. It takes no GIL and sends no signal,
// so it sees all code alike and disturbs none. With no interpreter it runs a NativeSampler instead.
class WallSampler {
 public:
  // A sample stands for the time since the one before.
  using Receiver = void (*)(int32_t thread, Id stack, int64_t start_ns, int64_t end_ns) noexcept;

  WallSampler(const Interpreter* interpreter, Receiver receiver, int64_t period_ns);
  ~WallSampler();

  const Interpreter* const interpreter;
  const int64_t period_ns;

 private:
  struct Signals {
    Flag stop, stopped;
  };

  const std::shared_ptr<Signals> signals_ = std::make_shared<Signals>();
};

}  // namespace pynvmlx::stacks
