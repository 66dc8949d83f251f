#pragma once

// The hardware counters that have short names, and CUPTI's metrics for them on each chip.

#include <memory>
#include <string>
#include <vector>

#include "drivers/cupti_api.h"

namespace pynvmlx::perfmon {

struct Counter {
  const char* name;
  const char* unit;
  const char* description;
  std::vector<std::string> variants;  // CUPTI's names for it, the best first. Chips differ.
};

const std::vector<Counter>& all_counters();

// Whether it is one of those, or one of CUPTI's own metric names.
bool is_counter(const std::string& name);

// Whether the metric is an amount, which adds up over samples, and not a rate or a share.
bool is_amount(const std::string& name);

struct Chip {
  std::string name;
  std::vector<uint8_t> available;  // Empty means every counter of this chip model.

  bool has_time_trigger() const { return name.rfind("TU", 0) != 0 && name != "GA100"; }
};

// CUPTI's host interface, which needs no GPU.
class CounterConfig {
 public:
  CounterConfig(const Chip& chip, std::vector<std::string> metrics);

  // Whether CUPTI took the metrics. If not, there are no passes and no image.
  CUptiResult status = CUPTI_SUCCESS;
  size_t passes = 0;
  std::vector<uint8_t> image;  // CUPTI points into it for as long as it samples.
  const std::vector<std::string> metrics;

  // As CUPTI's parameters want them.
  const char** names() { return names_.data(); }

  void evaluate(const uint8_t* data, size_t bytes, size_t sample, double* values);
  std::vector<std::string> base_metrics() const;

 private:
  std::vector<const char*> names_;
  std::unique_ptr<CUpti_Profiler_Host_Object, void (*)(CUpti_Profiler_Host_Object*)> host_;
};

// Returns CUPTI's metric for each name, chosen so that all fit in one pass; it is empty if the chip
// lacks the counter. Throws std::invalid_argument for an unknown metric, and for a set that does
// not fit.
std::vector<std::string> resolve_for(const Chip& chip, const std::vector<std::string>& names);

}  // namespace pynvmlx::perfmon
