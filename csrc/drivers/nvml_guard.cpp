#include "drivers/nvml_guard.h"

#include <pthread.h>

#include <cstdlib>

namespace pynvmlx {
namespace {

// A call to a hung GPU must not hang the program's fork or exit as well.
constexpr int64_t kPatienceNs = kSecond;

ForkGuard guard;

void close_guard() { guard.close(kPatienceNs); }

}  // namespace

NvmlEntry::NvmlEntry() : Entry(guard) {}

void install_nvml_guard() {
  static std::atomic<bool> installed{false};
  if (installed.exchange(true)) return;
  pthread_atfork(close_guard, [] { guard.open(); }, [] { guard.reset_in_forked_child(); });
  std::atexit(close_guard);
}

}  // namespace pynvmlx
