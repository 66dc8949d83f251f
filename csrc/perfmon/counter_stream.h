#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "perfmon/counters.h"
#include "storage/block.h"
#include "storage/sample_ring.h"

namespace pynvmlx::perfmon {

struct StreamOptions {
  int device = 0;
  std::vector<std::string> metrics;  // CUPTI's own names.
  uint64_t interval = 0;             // In nanoseconds, or else in cycles of the GPU's system clock.
  bool counts_cycles = false;
  int64_t batch_ns = 0;    // The usual time from one decode() to the next,
  int64_t backlog_ns = 0;  // and the longest that it must be able to bridge.
};

// CUPTI's PM sampling of one GPU. It needs the profiler interface, and a claim. One thread at a
// time may use it.
class CounterStream {
 public:
  // A sample is its start and end by CUPTI's clock, and then one double a metric.
  static constexpr size_t kLeadingCells = 2;

  CounterStream(const Chip& chip, const StreamOptions& options);
  ~CounterStream();

  void start();
  void stop();

  // Appends the samples that are complete. False if later ones were lost for lack of space, after
  // which CUPTI gives no more: only a new stream helps.
  bool decode(std::vector<Cell>& samples);

 private:
  void configure();
  void disable();
  size_t samples_in(int64_t duration_ns) const;
  bool make_room();
  void renew_image(size_t capacity);
  std::pair<uint64_t, uint64_t> times_of(size_t index) const;
  void evaluate(const std::vector<size_t>& indexes, Cell* samples);
  ptrdiff_t width() const { return kLeadingCells + options_.metrics.size(); }
  uint8_t* image() const { return reinterpret_cast<uint8_t*>(image_.data()); }

  const Chip chip_;
  const StreamOptions options_;
  CounterConfig config_;
  const size_t usual_capacity_, most_waiting_;
  CUpti_PmSampling_Object* sampler_ = nullptr;

  Block image_;
  size_t capacity_ = 0, used_ = 0;
  int64_t decoded_ns_ = 0, stopped_ns_ = 0;  // On the monotonic clock; kNever while it runs.
  bool is_at_first_sample_ = true;
};

}  // namespace pynvmlx::perfmon
