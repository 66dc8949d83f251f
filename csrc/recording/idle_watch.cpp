#include "recording/idle_watch.h"

#include <cstring>
#include <utility>

namespace pynvmlx::recording {
namespace {

// An earlier reading may cover only time before the interval.
constexpr int64_t kLongestUtilizationPeriodNs = kSecond;

struct Reading {
  int64_t time_ns, device;
  double percent;
};

}  // namespace

void IdleWatch::look(Interval* interval, const std::vector<Gpu>& gpus) try {
  if (!interval || !interval->opens_unasked || interval->start_ns < 0 ||
      interval->first_start_ns != kNever || interval->idle_ns.size() == gpus.size() ||
      now_ns() < interval->start_ns + kLongestUtilizationPeriodNs) {
    return stop();
  }
  if (std::exchange(watched_start_ns_, interval->start_ns) != interval->start_ns) {
    sampling::SamplerOptions options{{}, {}, {"utilization_gpu"}};
    for (const Gpu& gpu : gpus) {
      options.indices.push_back(options.indices.size());
      options.uuids.push_back(gpu.uuid);
    }
    sampler_.emplace(options);
  }
  if (!sampler_) return;
  const Block rows = sampler_->read();
  for (size_t offset = 0; offset < rows.size(); offset += sizeof(Reading)) {
    Reading reading;
    std::memcpy(&reading, rows.data() + offset, sizeof reading);
    if (reading.percent == 0) interval->idle_ns.emplace(reading.device, reading.time_ns);
  }
} catch (const std::exception&) {
  stop();  // The interval then begins with its first work.
}

}  // namespace pynvmlx::recording
