#include "perfmon/pc_context.h"

#include <array>

#include "perfmon/access.h"

namespace pynvmlx::perfmon {
namespace {

constexpr size_t kInstructionsInBuffer = 4096;
constexpr int kMostBuffersInDrain = 256;

// In pinned memory of the host. At 12 bytes a sample it holds over a second of a large GPU's.
constexpr size_t kHardwareBufferBytes = 32 << 20;

constexpr std::string_view kStallPrefix = "smsp__pcsamp_warps_issue_stalled_";

template <class Params>
Params of_context(size_t size, CUcontext context) {
  Params params{};
  params.size = size;
  params.ctx = context;
  return params;
}

#define PC_PARAMS(type) of_context<type>(type##Size, context)

}  // namespace

void PcContext::Buffer::allocate(size_t reasons) {
  instructions.resize(kInstructionsInBuffer);
  stalls.resize(kInstructionsInBuffer * reasons);
  for (size_t i = 0; i < instructions.size(); ++i) {
    instructions[i].size = sizeof instructions[i];
    instructions[i].stallReason = &stalls[i * reasons];
  }
  data.size = sizeof data;
  data.collectNumPcs = instructions.size();
  data.pPcData = instructions.data();
}

PcContext::PcContext(CUcontext context, int device, uint32_t period)
    : context(context), device_(device) {
  auto params = PC_PARAMS(CUpti_PCSamplingEnableParams);
  PYNVMLX_CALL(PCSamplingEnable, params);
  try {
    list_reasons();
    configure(period);
  } catch (...) {
    switch_off();
    throw;
  }
}

void PcContext::list_reasons() {
  size_t count = 0;
  auto measure = PC_PARAMS(CUpti_PCSamplingGetNumStallReasonsParams);
  measure.numStallReasons = &count;
  PYNVMLX_CALL(PCSamplingGetNumStallReasons, measure);
  // CUPTI gives this answer when its libraries for this GPU did not load.
  if (count == 0) check(CUPTI_ERROR_NOT_SUPPORTED, "cuptiPCSamplingGetNumStallReasons");
  std::vector<std::array<char, CUPTI_STALL_REASON_STRING_SIZE>> texts(count);
  std::vector<char*> names;
  for (auto& text : texts) names.push_back(text.data());
  all_reasons_.resize(count);
  auto list = PC_PARAMS(CUpti_PCSamplingGetStallReasonsParams);
  list.numStallReasons = count;
  list.stallReasonIndex = all_reasons_.data();
  list.stallReasons = names.data();
  PYNVMLX_CALL(PCSamplingGetStallReasons, list);
  for (size_t i = 0; i < count; ++i) {
    // Each reason has a twin, which counts some of the same samples again.
    const std::string name = names[i];
    if (name.rfind(kStallPrefix, 0) != 0 || name.find("_not_issued") != name.npos) continue;
    reason_names_[all_reasons_[i]] = name.substr(kStallPrefix.size());
  }
}

void PcContext::configure(uint32_t period) {
  drained_.allocate(all_reasons_.size());
  rest_.allocate(all_reasons_.size());
  std::vector<CUpti_PCSamplingConfigurationInfo> settings;
  const auto set = [&](CUpti_PCSamplingConfigurationAttributeType type) -> auto& {
    settings.emplace_back().attributeType = type;
    return settings.back().attributeData;
  };
  set(CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_STALL_REASON).stallReasonData = {
      all_reasons_.size(), all_reasons_.data()};
  set(CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_DATA_BUFFER).samplingDataBufferData = {
      &rest_.data};
  set(CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_COLLECTION_MODE).collectionModeData = {
      CUPTI_PC_SAMPLING_COLLECTION_MODE_CONTINUOUS};
  set(CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_HARDWARE_BUFFER_SIZE).hardwareBufferSizeData = {
      kHardwareBufferBytes};
  set(CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_PERIOD).samplingPeriodData = {period};
  set(CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_WORKER_THREAD_PERIODIC_SLEEP_SPAN)
      .workerThreadPeriodicSleepSpanData = {kWorkerSleepMs};
  auto params = PC_PARAMS(CUpti_PCSamplingConfigurationInfoParams);
  params.numAttributes = settings.size();
  params.pPCSamplingConfigurationInfo = settings.data();
  PYNVMLX_CALL(PCSamplingSetConfigurationAttribute, params);
}

int64_t PcContext::drain(PcCounts& counts) {
  int64_t samples = 0;
  for (int round = 0; round < kMostBuffersInDrain && failure_.empty(); ++round) {
    auto params = PC_PARAMS(CUpti_PCSamplingGetDataParams);
    params.pcSamplingData = &drained_.data;
    if (const CUptiResult status = cupti::api.PCSamplingGetData(&params)) {
      failure_ =
          drained_.data.hardwareBufferFull
              ? "CUPTI's buffer overflowed, as it does if its threads get no CPU for a second."
              : "cuptiPCSamplingGetData failed with status " + std::to_string(status) + ".";
      break;
    }
    add(drained_, counts);
    samples += drained_.data.totalSamples;
    if (drained_.data.remainingNumPcs == 0 || drained_.data.totalNumPcs == 0) break;
  }
  // At every drain, so that a trace which begins later hears of it too.
  if (!failure_.empty())
    counts.notes.push_back("PC sampling has ended, so kernels have no samples: " + failure_);
  return samples;
}

CUptiResult PcContext::switch_off() {
  auto params = PC_PARAMS(CUpti_PCSamplingDisableParams);
  return cupti::api.PCSamplingDisable(&params);
}

void PcContext::disable(PcCounts& counts) {
  drain(counts);
  if (switch_off() != CUPTI_SUCCESS || !failure_.empty()) return;
  add(rest_, counts);
  counts.dropped += rest_.data.remainingNumPcs;  // Each had at least one sample.
}

void PcContext::add(const Buffer& buffer, PcCounts& counts) const {
  counts.dropped += buffer.data.droppedSamples;
  for (size_t i = 0; i < std::min<size_t>(buffer.data.totalNumPcs, kInstructionsInBuffer); ++i) {
    const CUpti_PCSamplingPCData& at = buffer.instructions[i];
    const char* function = at.functionName ? at.functionName : "(unnamed)";
    auto& reasons = counts.by_reason[{device_, at.cubinCrc, function, at.pcOffset}];
    for (size_t k = 0; k < at.stallReasonCount; ++k) {
      const auto name = reason_names_.find(+at.stallReason[k].pcSamplingStallReasonIndex);
      if (name != reason_names_.end()) reasons[name->second] += at.stallReason[k].samples;
    }
  }
}

}  // namespace pynvmlx::perfmon
