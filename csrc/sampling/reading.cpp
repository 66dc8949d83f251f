#include "sampling/reading.h"

namespace pynvmlx::sampling {

bool Reading::refresh(int64_t monotonic_time_ns) {
  Values values{};
  const nvmlReturn_t status = query.read(device_, values);
  if (status != NVML_SUCCESS) {
    values.fill(NAN);
  } else if (query.counts_from_start) {
    if (std::isnan(first_value_)) first_value_ = values[0];
    values[0] -= first_value_;
  }
  // A query that has answered before is not refused for good: a stale handle looks the same.
  std::lock_guard lock(mutex_);
  if (status == NVML_SUCCESS) {
    asked_ns_ = monotonic_time_ns;
  } else if (asked_ns_ == 0 && is_refusal(status)) {
    refused_ = true;
  }
  values_ = values;
  return status == NVML_SUCCESS || refused_;
}

bool Reading::expire(int64_t oldest_ns) {
  std::lock_guard lock(mutex_);
  if (asked_ns_ >= oldest_ns || std::isnan(values_[0])) return false;
  values_.fill(NAN);
  return true;
}

Values Reading::values() const {
  std::lock_guard lock(mutex_);
  return values_;
}

}  // namespace pynvmlx::sampling
