#include "sampling/nvml_gate.h"

#include <pthread.h>

#include <atomic>
#include <cstdlib>

#include "base/clock.h"
#include "base/threads.h"

namespace pynvmlx::sampling {
namespace {

// A call to a hung GPU must not hang the program's fork or exit as well.
constexpr int64_t kPatienceNs = 250 * kMillisecond;

std::atomic<int> passes{0}, closers{0};

void close_gate() {
  ++closers;
  const int64_t deadline = monotonic_ns() + kPatienceNs;
  while (passes > 0 && monotonic_ns() < deadline) sleep_for(20 * kMicrosecond);
}

}  // namespace

NvmlPass::NvmlPass() {
  for (++passes; closers > 0; ++passes) {
    --passes;
    while (closers > 0) sleep_for(100 * kMicrosecond);
  }
}

NvmlPass::~NvmlPass() { --passes; }

void install_nvml_gate() {
  static std::atomic<bool> installed{false};
  if (installed.exchange(true)) return;
  pthread_atfork(
      close_gate, [] { --closers; },
      [] {
        passes = 0;
        closers = 0;
      });
  std::atexit(close_gate);
}

}  // namespace pynvmlx::sampling
