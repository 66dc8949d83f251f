#pragma once

#include <atomic>
#include <exception>
#include <string>
#include <vector>

#include "base/threads.h"
#include "sampling/statistics.h"
#include "storage/sample_ring.h"

namespace pynvmlx::sampling {

struct Schedule {
  double period_ns;
  int64_t ticks;  // How many, kept or missed, before it ends by itself.
};

// Samples one GPU on threads of its own, which share ownership of it.
class RowSource {
 public:
  static constexpr size_t kLeadingCells = 2;

  RowSource(size_t metrics, size_t max_bytes, int64_t keep_ns)
      : rows(kLeadingCells + metrics, max_bytes / ((kLeadingCells + metrics) * sizeof(Cell)),
             keep_ns) {}
  virtual ~RowSource() = default;

  virtual void start() = 0;
  virtual void request_stop() = 0;

  // It is worked out from the time, so it also holds while the thread is stuck.
  virtual int64_t missed() const = 0;

  // How long after its time a row may arrive.
  virtual int64_t delay_ns() const { return 0; }

  // The first fault that cost it rows, if there was one. One before its first row ends it.
  virtual std::exception_ptr fault() const { return nullptr; }

  // Why values or rows are missing. Each is the rest of a sentence that begins with the GPU's name.
  virtual std::vector<std::string> problems() const = 0;

  // For each metric, if it keeps them.
  virtual std::vector<Statistics> statistics() const { return {}; }

  SampleRing rows;
  Flag has_row, has_ended;
  std::atomic<int64_t> ticks{0}, errors{0};
};

}  // namespace pynvmlx::sampling
