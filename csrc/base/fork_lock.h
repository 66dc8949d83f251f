#pragma once

#include <pthread.h>

#include <mutex>

namespace pynvmlx {

// From the first call on, each fork takes the mutex, so that no child inherits it from a thread
// that it lacks. A fork takes such mutexes in the reverse order of those first calls.
template <auto& mutex>
bool lock_during_forks() {
  constexpr auto unlock = [] { mutex.unlock(); };
  static const bool is_installed = pthread_atfork([] { mutex.lock(); }, unlock, unlock) == 0;
  return is_installed;
}

}  // namespace pynvmlx
