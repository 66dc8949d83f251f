#include "perfmon/counter_stream.h"

#include <sys/mman.h>

#include <algorithm>
#include <deque>
#include <future>
#include <utility>

#include "perfmon/access.h"

namespace pynvmlx::perfmon {
namespace {

constexpr double kFastestClockGhz = 2.5;

// The GPU writes its records to pinned memory of the host: some for each sample, and more whenever
// a counter is about to wrap. CUPTI does not say how many, and it depends on the GPU and on which
// metrics they are. So any set gets the room of all the named ones, 10 to 12 kB on an H200.
constexpr size_t kSampleBytes = 12 << 10, kMetricBytes = 400, kWrapBytes = 64 << 20;
constexpr size_t kMostBufferBytes = size_t{4000} << 20;

// Clearing the image costs by its size, so it is filled over several batches.
constexpr size_t kBatchesInImage = 10;
constexpr size_t kSpareSamples = 16;

constexpr size_t kSamplesForAThread = 8192, kMostThreads = 4;
constexpr uintptr_t kHugePageBytes = 2 << 20;

}  // namespace

CounterStream::CounterStream(const Chip& chip, const StreamOptions& options)
    : chip_(chip),
      options_(options),
      config_(chip, options.metrics),
      usual_capacity_(kBatchesInImage * samples_in(options.batch_ns) + 2 * kSpareSamples),
      most_waiting_(samples_in(options.backlog_ns)) {
  check(config_.status, "cuptiProfilerHostConfigAddMetrics");
  auto params = PYNVMLX_PARAMS(CUpti_PmSampling_Enable_Params);
  params.deviceIndex = options.device;
  PYNVMLX_CALL(PmSamplingEnable, params);
  sampler_ = params.pPmSamplingObject;
  try {
    configure();
  } catch (...) {
    disable();
    throw;
  }
}

CounterStream::~CounterStream() {
  auto params = PYNVMLX_PARAMS(CUpti_PmSampling_Stop_Params);
  params.pPmSamplingObject = sampler_;
  if (stopped_ns_ == kNever) cupti::api.PmSamplingStop(&params);
  disable();
}

void CounterStream::configure() {
  auto params = PYNVMLX_PARAMS(CUpti_PmSampling_SetConfig_Params);
  if (cupti::version() < cupti::kVersion12_8) {
    params.structSize = CUPTI_PROFILER_STRUCT_SIZE(CUpti_PmSampling_SetConfig_Params, triggerMode);
  }
  params.pPmSamplingObject = sampler_;
  params.configSize = config_.image.size();
  params.pConfig = config_.image.data();
  const size_t bytes =
      kWrapBytes + most_waiting_ * (kSampleBytes + kMetricBytes * options_.metrics.size());
  params.hardwareBufferSize = (std::min(bytes, kMostBufferBytes) >> 20) << 20;
  params.samplingInterval = options_.interval;
  params.triggerMode = options_.counts_cycles ? CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_SYSCLK_INTERVAL
                                              : CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_TIME_INTERVAL;
  PYNVMLX_CALL(PmSamplingSetConfig, params);
}

void CounterStream::disable() {
  auto params = PYNVMLX_PARAMS(CUpti_PmSampling_Disable_Params);
  params.pPmSamplingObject = sampler_;
  cupti::api.PmSamplingDisable(&params);
}

size_t CounterStream::samples_in(int64_t duration_ns) const {
  return duration_ns * (options_.counts_cycles ? kFastestClockGhz : 1) / options_.interval + 1;
}

void CounterStream::start() {
  if (stopped_ns_ == kNever) return;
  renew_image(usual_capacity_);
  auto params = PYNVMLX_PARAMS(CUpti_PmSampling_Start_Params);
  params.pPmSamplingObject = sampler_;
  decoded_ns_ = monotonic_ns();
  PYNVMLX_CALL(PmSamplingStart, params);
  stopped_ns_ = kNever;
  is_at_first_sample_ = true;
}

void CounterStream::stop() {
  if (stopped_ns_ != kNever) return;
  auto params = PYNVMLX_PARAMS(CUpti_PmSampling_Stop_Params);
  params.pPmSamplingObject = sampler_;
  const CUptiResult status = cupti::api.PmSamplingStop(&params);
  stopped_ns_ = monotonic_ns();
  check(status, "cuptiPmSamplingStop");
}

void CounterStream::renew_image(size_t capacity) {
  if (capacity != capacity_) {
    auto measure = PYNVMLX_PARAMS(CUpti_PmSampling_GetCounterDataSize_Params);
    measure.pPmSamplingObject = sampler_;
    measure.pMetricNames = config_.names();
    measure.numMetrics = options_.metrics.size();
    measure.maxSamples = capacity;
    PYNVMLX_CALL(PmSamplingGetCounterDataSize, measure);
    image_ = Block();
    capacity_ = 0;
    image_ = Block(measure.counterDataSize);
    // A burst's image has half a million ordinary pages, and each would fault.
    const uintptr_t skipped = -reinterpret_cast<uintptr_t>(image()) % kHugePageBytes;
    if (image_.size() > skipped) madvise(image() + skipped, image_.size() - skipped, MADV_HUGEPAGE);
  }
  auto clear = PYNVMLX_PARAMS(CUpti_PmSampling_CounterDataImage_Initialize_Params);
  clear.pPmSamplingObject = sampler_;
  clear.counterDataSize = image_.size();
  clear.pCounterData = image();
  PYNVMLX_CALL(PmSamplingCounterDataImageInitialize, clear);
  capacity_ = capacity;
  used_ = 0;
}

// CUPTI decodes all that is waiting, and throws away what does not fit. More arrives while an image
// is being cleared, so the need is then worked out again.
bool CounterStream::make_room() {
  for (;;) {
    const bool is_running = stopped_ns_ == kNever;
    const size_t waiting = samples_in(std::min(monotonic_ns(), stopped_ns_) - decoded_ns_);
    if (waiting > most_waiting_) return false;
    const size_t need = waiting + (is_running ? samples_in(options_.batch_ns) : 0) + kSpareSamples;
    if (capacity_ - used_ >= need) return true;
    renew_image(std::max(usual_capacity_, is_running ? 2 * need : need));
  }
}

bool CounterStream::decode(std::vector<Cell>& samples) {
  if (decoded_ns_ >= stopped_ns_) return true;
  if (!make_room()) return false;
  auto params = PYNVMLX_PARAMS(CUpti_PmSampling_DecodeData_Params);
  params.pPmSamplingObject = sampler_;
  params.pCounterDataImage = image();
  params.counterDataImageSize = image_.size();
  decoded_ns_ = monotonic_ns();
  const CUptiResult status = cupti::api.PmSamplingDecodeData(&params);
  if (params.overflow) return false;
  check(status, "cuptiPmSamplingDecodeData");

  auto count = PYNVMLX_PARAMS(CUpti_PmSampling_GetCounterDataInfo_Params);
  count.pCounterDataImage = image();
  count.counterDataImageSize = image_.size();
  PYNVMLX_CALL(PmSamplingGetCounterDataInfo, count);
  std::vector<size_t> indexes;
  const size_t first_cell = samples.size();
  bool is_whole = true;
  for (; is_whole && used_ < count.numCompletedSamples; ++used_) {
    // The first one reaches back to some time before the start.
    if (std::exchange(is_at_first_sample_, false)) continue;
    const auto [start, end] = times_of(used_);
    is_whole = start != 0 && start <= end;  // A sample with no times means that data was lost.
    if (!is_whole || start == end) continue;
    indexes.push_back(used_);
    samples.resize(samples.size() + width());
    samples.end()[-width()].integer = start;
    samples.end()[1 - width()].integer = end;
  }
  evaluate(indexes, samples.data() + first_cell);
  return is_whole &&
         params.decodeStopReason != CUPTI_PM_SAMPLING_DECODE_STOP_REASON_COUNTER_DATA_FULL;
}

std::pair<uint64_t, uint64_t> CounterStream::times_of(size_t index) const {
  auto times = PYNVMLX_PARAMS(CUpti_PmSampling_CounterData_GetSampleInfo_Params);
  times.pPmSamplingObject = sampler_;
  times.pCounterDataImage = image();
  times.counterDataImageSize = image_.size();
  times.sampleIndex = index;
  PYNVMLX_CALL(PmSamplingCounterDataGetSampleInfo, times);
  return {times.startTimestamp, times.endTimestamp};
}

// Fills in the values of these samples. A burst is shared among threads, of which each needs a
// configuration of its own.
void CounterStream::evaluate(const std::vector<size_t>& indexes, Cell* samples) {
  const size_t parts = std::clamp<size_t>(indexes.size() / kSamplesForAThread, 1, kMostThreads);
  const auto fill = [&](CounterConfig& config, size_t part) {
    std::vector<double> values(config.metrics.size());
    for (size_t at = indexes.size() * part / parts; at < indexes.size() * (part + 1) / parts;
         ++at) {
      config.evaluate(image(), image_.size(), indexes[at], values.data());
      Cell* cell = samples + at * width() + kLeadingCells;
      for (const double value : values) cell++->real = value;
    }
  };
  std::deque<CounterConfig> configs;
  while (configs.size() + 1 < parts) configs.emplace_back(chip_, options_.metrics);
  std::vector<std::future<void>> others;
  for (CounterConfig& config : configs) {
    others.push_back(std::async(fill, std::ref(config), others.size() + 1));
  }
  fill(config_, 0);
  for (std::future<void>& other : others) other.get();
}

}  // namespace pynvmlx::perfmon
