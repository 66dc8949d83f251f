// CUPTI's PC sampling, over the kernels that the simulated driver has run.
//
// A kernel gives a sample for each microsecond: nine in ten wait for memory at line 7 of the file
// "pc.file", and the rest issue at line 3. "pc.dropped" is reported once, and "pc.overflows" ends
// it.

#pragma GCC visibility push(default)
#include <cupti.h>
#include <cupti_pcsampling.h>
#pragma GCC visibility pop
#include <time.h>

#include <atomic>
#include <cstdio>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>

#include "simulated/perfmon.h"
#include "simulated/script.h"

namespace {

using namespace pynvmlx::simulated;

constexpr const char* kReasons[] = {"sample_count", "warps_issue_stalled_selected",
                                    "warps_issue_stalled_long_scoreboard",
                                    "warps_issue_stalled_long_scoreboard_not_issued"};
constexpr uint64_t kIssuing = 0x10, kWaiting = 0x40;
constexpr char kWithLines[] = "ELF .debug_line", kWithoutLines[] = "ELF";

// Samples reach the caller only once CUPTI's workers have woken.
constexpr int64_t kWorkersNs = 25'000'000;

struct Instruction {
  const char* kernel;
  uint64_t offset;
  uint32_t samples;
};

struct Context {
  int64_t read_ns;
  CUpti_PCSamplingData* rest = nullptr;
  std::deque<Instruction> waiting = {};
};

std::mutex& mutex = *new std::mutex;
auto& contexts = *new std::map<CUcontext, Context>;
std::atomic<int> enabled{0}, disabling{0};

void read_until(CUcontext context, int64_t time_ns) {
  Context& state = contexts.at(context);
  if (time_ns <= state.read_ns) return;
  std::map<const char*, int64_t> ran_us;
  for (const Work& kernel : driver().kernels_after(driver().device_of(context), state.read_ns)) {
    if (kernel.end_ns <= time_ns) ran_us[kernel.name] += kernel.duration_ns / 1000;
  }
  for (const auto& [kernel, samples] : ran_us) {
    state.waiting.push_back({kernel, kIssuing, uint32_t(samples / 10)});
    state.waiting.push_back({kernel, kWaiting, uint32_t(samples - samples / 10)});
  }
  state.read_ns = time_ns;
}

void hand_over(Context& state, CUpti_PCSamplingData& data) {
  data.totalSamples = data.droppedSamples = number("pc.dropped");
  add("pc.dropped", -static_cast<int64_t>(data.droppedSamples));
  const size_t room = number("pc.instructions_at_once", data.collectNumPcs);
  for (data.totalNumPcs = 0; data.totalNumPcs < room && !state.waiting.empty();
       state.waiting.pop_front()) {
    const auto [kernel, offset, samples] = state.waiting.front();
    CUpti_PCSamplingPCData& out = data.pPcData[data.totalNumPcs++];
    out.cubinCrc = module_of(kernel).cubinSize;
    out.functionName = const_cast<char*>(kernel);
    out.pcOffset = offset;
    out.stallReason[0] = {offset == kIssuing ? 1u : 2u, samples};
    out.stallReason[1] = {3, samples / 2};
    out.stallReasonCount = offset == kIssuing ? 1 : 2;
    data.totalSamples += samples;
  }
  data.remainingNumPcs = state.waiting.size();
}

}  // namespace

namespace pynvmlx::simulated {

bool samples_pcs() { return enabled > 0; }

void forget_pc_context(CUcontext context) {
  std::lock_guard lock(mutex);
  if (contexts.erase(context) == 0) return;
  --enabled;
  driver().keep_history(false);
}

void note_launch_while_sampling_pcs() {
  if (disabling > 0) crash("a launch while PC sampling is being disabled never returns");
}

CUpti_ModuleResourceData module_of(const char* kernel) {
  if (std::strcmp(kernel, "f") == 0) return {1, sizeof kWithoutLines, kWithoutLines};
  return {2, sizeof kWithLines, kWithLines};
}

}  // namespace pynvmlx::simulated

CUptiResult cuptiGetDeviceId(CUcontext context, uint32_t* device) {
  *device = driver().device_of(context);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingEnable(CUpti_PCSamplingEnableParams* params) {
  if (const int status = enter(__func__)) return CUptiResult(status);
  if (samples_counters()) crash("PCs were sampled beside the counters");
  std::lock_guard lock(mutex);
  if (!contexts.emplace(params->ctx, Context{clock_ns(CLOCK_MONOTONIC)}).second) {
    return CUPTI_ERROR_INVALID_OPERATION;
  }
  ++enabled;
  driver().keep_history(true);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingGetNumStallReasons(CUpti_PCSamplingGetNumStallReasonsParams* params) {
  *params->numStallReasons = std::size(kReasons);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingGetStallReasons(CUpti_PCSamplingGetStallReasonsParams* params) {
  for (size_t i = 0; i < std::size(kReasons); ++i) {
    params->stallReasonIndex[i] = i;
    std::snprintf(params->stallReasons[i], CUPTI_STALL_REASON_STRING_SIZE, "smsp__pcsamp_%s",
                  kReasons[i]);
  }
  return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingSetConfigurationAttribute(
    CUpti_PCSamplingConfigurationInfoParams* params) {
  std::lock_guard lock(mutex);
  for (size_t i = 0; i < params->numAttributes; ++i) {
    const CUpti_PCSamplingConfigurationInfo& setting = params->pPCSamplingConfigurationInfo[i];
    if (setting.attributeType == CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_DATA_BUFFER) {
      contexts.at(params->ctx).rest = static_cast<CUpti_PCSamplingData*>(
          setting.attributeData.samplingDataBufferData.samplingDataBuffer);
    }
  }
  return CUptiResult(enter(__func__));
}

CUptiResult cuptiPCSamplingGetData(CUpti_PCSamplingGetDataParams* params) {
  enter(__func__);
  auto& data = *static_cast<CUpti_PCSamplingData*>(params->pcSamplingData);
  std::lock_guard lock(mutex);
  if (!contexts.count(params->ctx)) return CUPTI_ERROR_INVALID_OPERATION;
  data.hardwareBufferFull = number("pc.overflows");
  if (data.hardwareBufferFull) return CUPTI_ERROR_OUT_OF_MEMORY;
  read_until(params->ctx, clock_ns(CLOCK_MONOTONIC) - kWorkersNs);
  hand_over(contexts.at(params->ctx), data);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingDisable(CUpti_PCSamplingDisableParams* params) {
  ++disabling;
  enter(__func__);
  driver().synchronize();
  --disabling;
  std::lock_guard lock(mutex);
  if (!contexts.count(params->ctx)) return CUPTI_ERROR_INVALID_OPERATION;
  read_until(params->ctx, clock_ns(CLOCK_MONOTONIC));
  if (Context& state = contexts.at(params->ctx); state.rest) hand_over(state, *state.rest);
  contexts.erase(params->ctx);
  --enabled;
  driver().keep_history(false);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetCubinCrc(CUpti_GetCubinCrcParams* params) {
  params->cubinCrc = params->cubinSize;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetSassToSourceCorrelation(CUpti_GetSassToSourceCorrelationParams* params) {
  const std::string path = text("pc.file").value_or("/project/spin.cu");
  params->dirName = strdup(path.substr(0, path.rfind('/')).c_str());
  params->fileName = strdup(path.substr(path.rfind('/') + 1).c_str());
  params->lineNumber = params->pcOffset == kIssuing ? 3 : 7;
  return CUPTI_SUCCESS;
}
