#pragma once

#include <atomic>

#include "base/clock.h"
#include "base/threads.h"

namespace pynvmlx {

// For a few instructions on the launch path. Unlocking a mutex waits for all the stores before it,
// which often miss the cache. Unlocking this does not.
class SpinLock {
 public:
  void lock() {
    for (int tries = 0; is_locked_.exchange(true, std::memory_order_acquire); ++tries) {
      if (tries >= kTriesBeforeSleeping) sleep_for(kMicrosecond);
    }
  }

  void unlock() { is_locked_.store(false, std::memory_order_release); }

 private:
  static constexpr int kTriesBeforeSleeping = 200;

  std::atomic<bool> is_locked_{false};
};

}  // namespace pynvmlx
