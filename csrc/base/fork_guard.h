#pragma once

#include <atomic>

#include "base/clock.h"
#include "base/threads.h"

namespace pynvmlx {

// Keeps our threads out of a library during a fork or the exit. It uses no mutex, which a fork
// could leave locked.
class ForkGuard {
 public:
  class Entry {
   public:
    explicit Entry(ForkGuard& guard) : guard_(guard) {
      for (++guard.entries_; guard.closers_ > 0; ++guard.entries_) {
        --guard.entries_;
        while (guard.closers_ > 0) sleep_for(100 * kMicrosecond);
      }
    }
    ~Entry() { --guard_.entries_; }
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;

   private:
    ForkGuard& guard_;
  };

  // Waits for the threads that are inside, but only for so long: a driver call may never return.
  void close(int64_t patience_ns) {
    ++closers_;
    const int64_t deadline = monotonic_ns() + patience_ns;
    while (entries_ > 0 && monotonic_ns() < deadline) sleep_for(20 * kMicrosecond);
  }

  void open() { --closers_; }
  void reset_in_forked_child() { entries_ = closers_ = 0; }

 private:
  std::atomic<int> entries_{0}, closers_{0};
};

}  // namespace pynvmlx
