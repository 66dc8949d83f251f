#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <vector>

#include "drivers/cupti_api.h"
#include "tracing/activity/buffer_pool.h"

namespace pynvmlx::tracing {

// Reads the finished records out of buffers that CUPTI holds back behind unfinished work.
//
// A forced flush would hand them over too, but the unfinished work would never get its times, and
// a kernel that is merely long, or far back in a queue, cannot be told from one that hangs.
class HeldRecords {
 public:
  using Visit = std::function<void(const CUpti_Activity&)>;

  // CUPTI may be writing meanwhile, so a record is visited only if its times are as they were last
  // time. One that has finished is visited once. Returns the bytes that the buffer's records take.
  size_t look(const BufferPool::Held& buffer, const Visit& finished, const Visit& running);

  struct Extent {
    size_t bytes = 0;
    int64_t incomplete = 0;  // The records that were so when they were first measured.
  };

  // It costs less than look(), since it reads only the records that are new.
  Extent measure(const BufferPool::Held& buffer);

  // How many of a buffer's records look() has visited as finished.
  size_t taken(uint64_t buffer_number) const;

  // Visits the records that look() has not. Returns how many of the others have other times now,
  // after which look() trusts no more.
  int64_t read_rest(BufferPool::Filled& buffer, const Visit& visit);

 private:
  struct Mark {
    uint32_t times;  // A digest of them.
    bool is_taken;
  };

  size_t size_of(uint32_t kind);
  size_t size_at(const BufferPool::Held& buffer, size_t offset, uint32_t& marked_kind);

  std::map<uint32_t, size_t> sizes_;
  std::map<uint64_t, std::vector<Mark>> marks_;  // By the buffer's number.
  std::map<uint64_t, Extent> extents_;
  bool is_trusted_ = true;
};

}  // namespace pynvmlx::tracing
