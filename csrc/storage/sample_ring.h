#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "storage/block.h"

namespace pynvmlx {

// A row of samples is time_ns, device, and then one double a metric.
union Cell {
  int64_t integer;
  double real;
};

// The rows of one GPU, oldest first. A row never changes once written, so readers only take
// references to chunks under the lock and copy outside it: a large read does not delay a tick.
class SampleRing {
 public:
  // Consecutive rows, which stay valid whatever the ring does next.
  struct Span {
    std::vector<std::shared_ptr<Cell[]>> chunks;
    size_t width = 0, chunk_rows = 0;
    size_t skip = 0, count = 0;

    const Cell* row(size_t index) const {
      index += skip;
      return chunks[index / chunk_rows].get() + index % chunk_rows * width;
    }
  };

  SampleRing(size_t width, size_t max_rows, int64_t keep_ns);

  // False when there was no memory for the row.
  bool append(const Cell* row);

  Span take_unread();
  void put_back(const Span& unread);
  Span since(int64_t time_ns) const;
  Span latest() const;

  // Rows that were never read, and gave way because of `keep_ns` and of `max_rows`.
  int64_t expired() const;
  int64_t overwritten() const;

 private:
  Cell* row_at(size_t number) const;
  Span span_from(size_t number) const;
  void drop_oldest(int64_t& unread_counter);

  const size_t width_, max_rows_, chunk_rows_;
  const int64_t keep_ns_;

  mutable std::mutex mutex_;
  std::deque<std::shared_ptr<Cell[]>> chunks_;
  // Rows are numbered from the start of sampling.
  size_t chunks_start_ = 0, first_ = 0, unread_ = 0, end_ = 0;
  int64_t expired_ = 0, overwritten_ = 0;
};

// One table of all the spans' rows, in order of time.
Block merge_by_time(const std::vector<SampleRing::Span>& spans);

}  // namespace pynvmlx
