#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <vector>

#include "drivers/cupti_api.h"
#include "tracing/buffer_pool.h"

namespace pynvmlx::tracing {

// Reads the finished records out of buffers that CUPTI holds back behind unfinished work.
//
// A forced flush would hand them over too, but the unfinished work would never get its times, and
// a kernel that is merely long, or far back in a queue, cannot be told from one that hangs.
class HeldRecords {
 public:
  using Visit = std::function<void(const CUpti_Activity&)>;

  // What became of each record of one buffer.
  class Marks {
   public:
    bool was_taken(size_t index) const {
      return index < states_.size() && states_[index] == kTaken;
    }

   private:
    friend HeldRecords;
    enum State : uint8_t { kNew, kRunning, kFinished, kTaken };
    std::vector<State> states_;
  };

  // CUPTI may be writing meanwhile, so a record is visited only if it was the same way last time.
  // One that has finished is visited once.
  void look(const BufferPool::Held& buffer, const Visit& finished, const Visit& running);

  // For a buffer that has come back.
  Marks forget(uint64_t number);

 private:
  std::map<uint64_t, Marks> marks_;
};

}  // namespace pynvmlx::tracing
