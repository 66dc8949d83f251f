#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "drivers/nvml_api.h"

namespace pynvmlx::sampling {

using Values = std::array<double, 4>;
using Reader = std::function<nvmlReturn_t(nvmlDevice_t device, Values& values)>;

enum class Cost {
  kCached,      // Recent drivers answer from a shared page.
  kDriverCall,  // Takes a lock in the kernel driver, which CUDA's allocations also need.
  kSlow,        // Blocks for milliseconds.
};

// One NVML call, which may serve several metrics.
struct Query {
  nvmlReturn_t (*read)(nvmlDevice_t device, Values& values);
  Cost cost;
  int64_t pace_ns;  // The shortest time between calls when it has a thread of its own.
  // Its first value is a total that the GPU renews at that pace, and its second is the rate a
  // second.
  bool is_cumulative = false;
  // For a query that compares each answer with earlier ones. `read` then only tells of support.
  Reader (*make_reader)() = nullptr;
  const char* if_not_found = nullptr;  // What NVML_ERROR_NOT_FOUND means.
};

struct Metric {
  const char* name;
  const char* unit;
  double refresh_s;
  bool is_default;
  const Query* query;
  int slot;  // Which of the query's values.
  const char* description;
};

const std::vector<Metric>& all_metrics();
const Metric& find_metric(const std::string& name);

// One that is always NaN.
const Metric& lacking_metric();

// Whether a status means that this GPU will never answer the query.
bool is_refusal(nvmlReturn_t status);

// For each of all_metrics(), whether the GPU answers it.
std::vector<bool> supported_metrics(const std::string& uuid);

}  // namespace pynvmlx::sampling
