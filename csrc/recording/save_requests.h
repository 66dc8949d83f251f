#pragma once

#include <unistd.h>

#include <atomic>

#include "base/clock.h"
#include "base/threads.h"

namespace pynvmlx::recording {

// How other threads ask the recorder's thread to write what has finished, without waiting for the
// GPU. It takes no lock and no memory, so a signal handler may ask too.
class SaveRequests {
 public:
  // The longest that a process which was told to end is held up.
  int64_t patience_ns() const { return 2 * kSecond + backlog_ns(); }

  // Saving takes longer if millions of records have piled up behind a long kernel.
  std::atomic<int64_t> backlog_records{0};
  int64_t backlog_ns() const { return backlog_records * kMicrosecond; }

  bool is_for_this_process() const { return getpid() == owner_; }

  // Each returns a ticket to wait with. After the first the recording goes on.
  int64_t ask_to_save() {
    const int64_t ticket = ++asked_;
    wants_attention.set();
    return ticket;
  }
  int64_t ask_to_end() {
    is_asked_to_end_ = true;
    wants_attention.set();
    return kEnd;
  }

  // Once the rows are collected, the recorder needs no lock that the program's threads take.
  bool wait_until_collected(int64_t ticket, int64_t deadline_ns) const {
    return wait(collected, ticket, deadline_ns);
  }
  bool wait_until_written(int64_t ticket, int64_t deadline_ns) const {
    return wait(written, ticket, deadline_ns);
  }

  // For the recorder, which answers by raising `collected` and `written` to the latest ticket.
  static constexpr int64_t kEnd = INT64_MAX;
  int64_t latest_ticket() const { return asked_; }
  bool is_asked_to_end() const { return is_asked_to_end_; }
  std::atomic<int64_t> collected{0}, written{0};
  Flag wants_attention;

 private:
  static bool wait(const std::atomic<int64_t>& answered, int64_t ticket, int64_t deadline_ns) {
    while (answered < ticket && monotonic_ns() < deadline_ns) sleep_for(kMillisecond);
    return answered >= ticket;
  }

  const pid_t owner_ = getpid();
  std::atomic<int64_t> asked_{0};
  std::atomic<bool> is_asked_to_end_{false};
};

}  // namespace pynvmlx::recording
