#include "recording/shared_sampling.h"

#include <algorithm>

#include "base/error.h"
#include "perfmon/counters.h"
#include "recording/identity.h"

namespace pynvmlx::recording {
namespace {

// Seconds' worth at the highest rate; it is read every second.
constexpr size_t kRingBytes = 8 << 20;

// A process that was killed loses its lease at once, but its counters only as the driver cleans up.
constexpr int64_t kHandOverNs = 2 * kSecond;

}  // namespace

SharedSampling::SharedSampling(const Settings& settings, const std::vector<Gpu>& gpus)
    : settings_(settings), layout_{{{"time_ns", "i8", 0, true}, {"device", "i8", 8}}, 16} {
  for (const std::string& metric : settings.metrics) {
    layout_.columns.push_back({metric.c_str(), "f8", layout_.row_bytes});
    layout_.row_bytes += sizeof(double);
  }
  for (const Gpu& gpu : gpus) shares_.emplace_back(settings.run, gpu);
}

std::vector<std::string> SharedSampling::take_over_free_gpus(bool is_ending) {
  std::vector<std::string> problems;
  if (has_counters() && is_ending) return problems;
  for (size_t index = 0; index < shares_.size(); ++index) {
    Share& share = shares_[index];
    if (share.was_tried) continue;
    try {
      if (!share.host_lock.try_lock()) {
        share.held_elsewhere_ns = monotonic_ns();
        continue;
      }
    } catch (const Error& error) {
      problems.push_back("A GPU of " + host_name() + " has a gap in its samples. " + error.what());
      continue;
    }
    if (const std::string problem = take_over(share, index); !problem.empty()) {
      problems.push_back("A GPU of " + host_name() + problem);
    }
    if (has_counters()) break;  // Each takes half a second, and the recording has to go on.
  }
  return problems;
}

bool SharedSampling::has_counters() const {
  return std::any_of(settings_.metrics.begin(), settings_.metrics.end(), perfmon::is_counter);
}

std::string SharedSampling::take_over(Share& share, int index) {
  share.was_tried = true;
  const std::string problem = start(share, index, false);
  if (problem.empty()) return "";
  if (has_counters() && monotonic_ns() - share.held_elsewhere_ns < kHandOverNs) {
    share.was_tried = false;
    share.host_lock.release();
    return "";
  }
  if (has_counters() && start(share, index, true).empty()) {
    return " is sampled without its counters. " + problem;
  }
  share.host_lock.release();
  return " is not sampled. " + problem;
}

std::vector<std::string> SharedSampling::notes() const {
  std::vector<std::string> all;
  for (const Share& share : shares_) {
    if (!share.sampler) continue;
    for (std::string& note : share.sampler->notes()) all.push_back(std::move(note));
  }
  return all;
}

std::string SharedSampling::start(Share& share, int index, bool without_counters) {
  sampling::SamplerOptions options{{index}, {share.uuid}, settings_.metrics, settings_.hz};
  options.max_bytes = kRingBytes;
  options.without_counters = without_counters;
  try {
    auto sampler = std::make_unique<sampling::Sampler>(options);
    if (sampler->has_counters()) sampler->wait_for_first_rows(kSecond);
    share.sampler = std::move(sampler);
    return "";
  } catch (const std::exception& error) {
    return error.what();
  }
}

void SharedSampling::stop() {
  for (Share& share : shares_) {
    if (share.sampler) share.sampler->request_stop();
  }
  for (Share& share : shares_) {
    share.was_tried = true;
    if (share.sampler) share.sampler->stop();
    share.host_lock.release();
  }
}

std::string SharedSampling::read() {
  std::string rows;
  for (const Share& share : shares_) {
    if (!share.sampler) continue;
    const Block block = share.sampler->read();
    rows.append(block.data(), block.size());
  }
  return rows;
}

sampling::SamplerStats SharedSampling::stats() const {
  sampling::SamplerStats total;
  for (const Share& share : shares_) {
    if (!share.sampler) continue;
    const sampling::SamplerStats stats = share.sampler->stats();
    total.missed += stats.missed;
    total.overwritten += stats.overwritten;
    total.errors += stats.errors;
  }
  return total;
}

}  // namespace pynvmlx::recording
