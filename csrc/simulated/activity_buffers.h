#pragma once

#include <cupti.h>

#include <list>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

namespace pynvmlx::simulated {

// Activity buffers as CUPTI keeps them: one open buffer a thread, a record written at launch, and
// a buffer held back until all its work is done.
class ActivityBuffers {
 public:
  void register_callbacks(CUpti_BuffersCallbackRequestFunc request,
                          CUpti_BuffersCallbackCompleteFunc complete);

  // The record is complete once the monotonic clock reaches `done_ns`. Its two timestamps, at
  // `times_offset`, read zero until a flush after that, and its kind has the top bit set. A plain
  // flush also waits for all earlier records.
  void write(const void* record, size_t size, int64_t done_ns = 0, size_t times_offset = 0);

  CUptiResult flush(bool forced);
  void forget_everything();

 private:
  struct Pending {
    size_t offset, times_offset;
    int64_t done_ns, number;
    uint8_t times[16];
  };

  struct Buffer {
    uint8_t* data;
    size_t size, used;
    std::vector<Pending> pending;
  };

  void deliver(std::unique_lock<std::mutex>& lock, bool forced);

  std::mutex mutex_;
  CUpti_BuffersCallbackRequestFunc request_ = nullptr;
  CUpti_BuffersCallbackCompleteFunc complete_ = nullptr;
  std::map<std::thread::id, Buffer> open_;
  std::list<Buffer> closed_;
  int64_t written_ = 0;
};

// The size of a kind's records: the header's newest layout, unless "record_size.<kind>" says.
size_t record_size(CUpti_ActivityKind kind);

// False also for the unused part of a buffer.
bool is_complete(const uint8_t* record);

}  // namespace pynvmlx::simulated
