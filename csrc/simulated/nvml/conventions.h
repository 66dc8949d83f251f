#pragma once

// What NVML's types do not tell: which parts of a call go in, and which count belongs to which
// list.

#include <string_view>

namespace pynvmlx::simulated {

// How a list is sized, as seen on driver 580.
enum class Sizing {
  kRefuses,   // Too little room is NVML_ERROR_INSUFFICIENT_SIZE, with the length.
  kTells,     // The same, but no buffer at all is NVML_SUCCESS, with the length.
  kTrusts,    // No buffer gives the length. Any other is taken to be large enough.
  kDemands,   // No buffer is an invalid argument. Any other is taken to be large enough.
  kByCaller,  // The count only goes in.
};

struct ListConvention {
  std::string_view items, count;
  Sizing sizing;
  std::string_view filled = {};  // Where the length goes, if not into the count.
};

inline constexpr ListConvention kLists[] = {
    {"data", "dataSize", Sizing::kByCaller, "numEvent"},
    {"addresses", "pageCount", Sizing::kRefuses},
    {"buffer", "bufferSize", Sizing::kRefuses},
    {"clocksMHz", "count", Sizing::kRefuses},
    {"computeInstances", "count", Sizing::kDemands},
    {"counters", "numCounters", Sizing::kByCaller},
    {"cpuSet", "cpuSetSize", Sizing::kByCaller},
    {"data", "dataSize", Sizing::kRefuses},
    {"deviceArray", "count", Sizing::kTells},
    {"entries", "entryCount", Sizing::kRefuses},
    {"gpuInstances", "count", Sizing::kDemands},
    {"hwbcEntries", "hwbcCount", Sizing::kRefuses},
    {"infos", "infoCount", Sizing::kRefuses},
    {"metrics", "numMetrics", Sizing::kByCaller},
    {"nodeSet", "nodeSetSize", Sizing::kByCaller},
    {"pgpuMetadata", "bufferSize", Sizing::kRefuses},
    {"pids", "count", Sizing::kRefuses},
    {"placements", "count", Sizing::kTrusts},
    {"procArray", "numProcArrayEntries", Sizing::kRefuses},
    {"procUtilArray", "processSamplesCount", Sizing::kRefuses},
    {"samples", "sampleCount", Sizing::kTells},
    {"sessionInfo", "sessionCount", Sizing::kTells},
    {"sessionInfos", "sessionCount", Sizing::kTells},
    {"telemetrySamples", "telemetryCount", Sizing::kByCaller},
    {"timestamps", "pageCount", Sizing::kRefuses},
    {"utilization", "processSamplesCount", Sizing::kRefuses},
    {"values", "valuesCount", Sizing::kByCaller},
};

// A field of a struct that NVML fills, which is nevertheless the caller's, in the functions that
// have this in their names.
struct InputField {
  std::string_view function, field;
};

inline constexpr InputField kInputFields[] = {
    {"", "version"},
    {"AccountingStats_v2", "pid"},
    {"AttestationReport", "nonce"},
    {"ClockOffsets", "pstate"},
    {"ClockOffsets", "type"},
    {"CoolerInfo", "index"},
    {"CPER", "cperTypeMask"},
    {"CPER", "uuid"},
    {"EventSetGet", "index"},
    {"EventSetWait", "set"},
    {"EventSetWait", "timeoutMs"},
    {"EventSetWait", "timeoutms"},
    {"FanSpeedRPM", "fan"},
    {"FieldValues", "fieldId"},
    {"FieldValues", "scopeId"},
    {"GpmMetricsGet", "metricId"},
    {"GpmMetricsGet", "sample1"},
    {"GpmMetricsGet", "sample2"},
    {"MemoryLimits", "nameSpace"},
    {"ProcessDetailList", "mode"},
    {"ProcessesUtilizationInfo", "lastSeenTimeStamp"},
    {"PRMCounters", "counterId"},
    {"PRMCounters", "localPort"},
    {"ReadWritePRM", "dataSize"},
    {"ReadWritePRM", "inData"},
    {"SetNvlinkBwModeAsync", "bSetBest"},
    {"SetNvlinkBwModeAsync", "bwMode"},
    {"TelemetrySamples", "linkId"},
    {"TelemetrySamples", "sampleType"},
    {"TemperatureV", "sensorType"},
};

// With one of these in its name, all that a function's pointers lead to goes in...
inline constexpr std::string_view kCommands[] = {
    "DeviceSet", "SystemSet", "ProfileSet",  "ProfileClear", "ProfileUpdate", "PowerSmoothing",
    "Register",  "SetFree",   "ModifyDrain", "RemoveGpu",    "DiscoverGpus",
};

// ...but for these arguments. And those that follow go in whatever the function.
inline constexpr std::string_view kOutputArguments[] = {"activationStatus", "setBwModeAsync"};
inline constexpr std::string_view kInputArguments[] = {"pciInfo", "placement"};

}  // namespace pynvmlx::simulated
