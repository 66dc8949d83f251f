#include "perfmon/counters.h"

#include <algorithm>
#include <optional>
#include <stdexcept>

#include "perfmon/access.h"

namespace pynvmlx::perfmon {
namespace {

using Names = std::vector<std::string>;

Names with_suffix(Names names, const char* suffix) {
  for (std::string& name : names) name += suffix;
  return names;
}

Names share_of(Names names) { return with_suffix(names, ".avg.pct_of_peak_sustained_elapsed"); }
Names rate_of(Names names) { return with_suffix(names, ".sum.per_second"); }

std::string joined(const Names& names) {
  std::string text;
  for (const std::string& name : names) text += (text.empty() ? "" : ", ") + name;
  return text;
}

const Counter* find_counter(const std::string& name) {
  for (const Counter& counter : all_counters()) {
    if (name == counter.name) return &counter;
  }
  return nullptr;
}

void end_host(CUpti_Profiler_Host_Object* host) {
  auto params = PYNVMLX_PARAMS(CUpti_Profiler_Host_Deinitialize_Params);
  params.pHostObject = host;
  cupti::api.ProfilerHostDeinitialize(&params);
}

Names resolve_on(const Chip& chip, const std::string& name) {
  if (const Counter* counter = find_counter(name)) {
    Names known;
    for (const std::string& variant : counter->variants) {
      if (CounterConfig(chip, {variant}).passes == 1) known.push_back(variant);
    }
    return known;
  }
  const CounterConfig alone(chip, {name});
  if (alone.status == CUPTI_ERROR_INVALID_PARAMETER ||
      alone.status == CUPTI_ERROR_INVALID_METRIC_NAME) {
    throw std::invalid_argument(
        "Unknown metric '" + name + "' on the chip " + chip.name +
        ". pynvmlx.cupti.profilerHostGetBaseMetrics(\"" + chip.name +
        "\") lists the names, which need a suffix such as .sum, .sum.per_second or "
        ".avg.pct_of_peak_sustained_elapsed.");
  }
  if (alone.passes > 1) {
    throw std::invalid_argument("The metric " + name + " needs " + std::to_string(alone.passes) +
                                " passes by itself, and sampling has only one. Drop it.");
  }
  return alone.passes == 1 ? Names{name} : Names{};
}

// Picks one variant from each list, so that together they fit in one pass.
std::optional<Names> fit(const Chip& chip, const std::vector<Names>& choices, Names chosen = {}) {
  if (chosen.size() == choices.size()) {
    return CounterConfig(chip, chosen).passes == 1 ? std::optional(chosen) : std::nullopt;
  }
  for (const std::string& variant : choices[chosen.size()]) {
    chosen.push_back(variant);
    if (auto whole = fit(chip, choices, chosen)) return whole;
    chosen.pop_back();
  }
  return std::nullopt;
}

[[noreturn]] void refuse_set(const Chip& chip, const Names& names,
                             const std::vector<Names>& choices) {
  std::vector<Names> kept;
  Names dropped;
  for (size_t i = 0; i < names.size(); ++i) {
    kept.push_back(choices[i]);
    if (fit(chip, kept)) continue;
    kept.pop_back();
    dropped.push_back(names[i]);
  }
  throw std::invalid_argument("These metrics need more than one pass on the chip " + chip.name +
                              ", and sampling has only one. Drop " + joined(dropped) +
                              ", and the rest fit.");
}

}  // namespace

const std::vector<Counter>& all_counters() {
  // Never destroyed: sampling threads may outlive main().
  static const auto* counters = new std::vector<Counter>{
      {"sm_active", "%", "Share of the SMs' time in which they held a warp",
       share_of({"sm__cycles_active"})},
      {"sm_occupancy", "%", "Warps on the SMs, as a share of the most that they hold",
       share_of({"sm__warps_active_realtime", "sm__warps_active"})},
      {"tensor_active", "%", "Share of the tensor cores' time in which they worked",
       share_of({"sm__pipe_tensor_cycles_active_realtime", "sm__pipe_tensor_cycles_active"})},
      {"dram_read", "B/s", "Reads from device memory",
       rate_of({"dram__bytes_read", "dram__bytes_op_read"})},
      {"dram_write", "B/s", "Writes to device memory",
       rate_of({"dram__bytes_write", "dram__bytes_op_write"})},
      {"pcie_read", "B/s", "Data that the GPU reads over PCIe, as in a copy from the host",
       rate_of({"pcie__read_bytes", "PCI.TriageCompute.pcie__read_bytes"})},
      {"pcie_write", "B/s", "Data that the GPU writes over PCIe, as in a copy to the host",
       rate_of({"pcie__write_bytes", "PCI.TriageCompute.pcie__write_bytes"})},
      {"nvlink_rx", "B/s", "NVLink traffic into the GPU, with the packets' headers",
       rate_of({"nvlrx__bytes"})},
      {"nvlink_tx", "B/s", "NVLink traffic out of the GPU, with the packets' headers",
       rate_of({"nvltx__bytes"})},
  };
  return *counters;
}

bool is_counter(const std::string& name) {
  return find_counter(name) || name.find("__") != name.npos;
}

bool is_amount(const std::string& name) {
  const std::string suffix = name.substr(name.rfind('.') + 1);
  return suffix == "sum" || suffix == "avg" || suffix == "min" || suffix == "max";
}

CounterConfig::CounterConfig(const Chip& chip, Names wanted)
    : metrics(std::move(wanted)), host_(nullptr, end_host) {
  // The size that these parameters had in 12.6, which every later CUPTI takes.
  auto start = sized<CUpti_Profiler_Host_Initialize_Params>(
      CUPTI_PROFILER_STRUCT_SIZE(CUpti_Profiler_Host_Initialize_Params, pHostObject));
  start.profilerType = CUPTI_PROFILER_TYPE_PM_SAMPLING;
  start.pChipName = chip.name.c_str();
  start.pCounterAvailabilityImage = chip.available.empty() ? nullptr : chip.available.data();
  PYNVMLX_CALL(ProfilerHostInitialize, start);
  host_.reset(start.pHostObject);
  if (metrics.empty()) return;

  // All in one call, since each further one adds a pass.
  for (const std::string& metric : metrics) names_.push_back(metric.c_str());
  auto add = PYNVMLX_PARAMS(CUpti_Profiler_Host_ConfigAddMetrics_Params);
  add.pHostObject = host_.get();
  add.ppMetricNames = names();
  add.numMetrics = metrics.size();
  status = cupti::api.ProfilerHostConfigAddMetrics(&add);
  if (status != CUPTI_SUCCESS) return;

  auto measure = PYNVMLX_PARAMS(CUpti_Profiler_Host_GetConfigImageSize_Params);
  measure.pHostObject = host_.get();
  PYNVMLX_CALL(ProfilerHostGetConfigImageSize, measure);
  image.resize(measure.configImageSize);
  auto fill = PYNVMLX_PARAMS(CUpti_Profiler_Host_GetConfigImage_Params);
  fill.pHostObject = host_.get();
  fill.configImageSize = image.size();
  fill.pConfigImage = image.data();
  PYNVMLX_CALL(ProfilerHostGetConfigImage, fill);
  auto count = PYNVMLX_PARAMS(CUpti_Profiler_Host_GetNumOfPasses_Params);
  count.configImageSize = image.size();
  count.pConfigImage = image.data();
  PYNVMLX_CALL(ProfilerHostGetNumOfPasses, count);
  passes = std::max<size_t>(count.numOfPasses, 1);  // A constant of the chip needs none.
}

void CounterConfig::evaluate(const uint8_t* data, size_t bytes, size_t sample, double* values) {
  auto params = PYNVMLX_PARAMS(CUpti_Profiler_Host_EvaluateToGpuValues_Params);
  params.pHostObject = host_.get();
  params.pCounterDataImage = data;
  params.counterDataImageSize = bytes;
  params.rangeIndex = sample;
  params.ppMetricNames = names();
  params.numMetrics = metrics.size();
  params.pMetricValues = values;
  PYNVMLX_CALL(ProfilerHostEvaluateToGpuValues, params);
}

Names CounterConfig::base_metrics() const {
  Names found;
  for (const auto type :
       {CUPTI_METRIC_TYPE_COUNTER, CUPTI_METRIC_TYPE_RATIO, CUPTI_METRIC_TYPE_THROUGHPUT}) {
    auto params = PYNVMLX_PARAMS(CUpti_Profiler_Host_GetBaseMetrics_Params);
    params.pHostObject = host_.get();
    params.metricType = type;
    PYNVMLX_CALL(ProfilerHostGetBaseMetrics, params);
    found.insert(found.end(), params.ppMetricNames, params.ppMetricNames + params.numMetrics);
  }
  return found;
}

Names resolve_for(const Chip& chip, const Names& names) {
  Names present, resolved(names.size());
  std::vector<size_t> search_paths;
  std::vector<Names> choices;
  for (size_t i = 0; i < names.size(); ++i) {
    Names variants = resolve_on(chip, names[i]);
    if (variants.empty()) continue;
    search_paths.push_back(i);
    present.push_back(names[i]);
    choices.push_back(std::move(variants));
  }
  if (choices.empty()) return resolved;
  const std::optional<Names> chosen = fit(chip, choices);
  if (!chosen) refuse_set(chip, present, choices);
  for (size_t i = 0; i < search_paths.size(); ++i) resolved[search_paths[i]] = (*chosen)[i];
  return resolved;
}

}  // namespace pynvmlx::perfmon
