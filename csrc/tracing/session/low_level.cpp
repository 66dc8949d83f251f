#include "tracing/session/low_level.h"

#include <stdexcept>

#include "drivers/cuda_api.h"
#include "tracing/session/session.h"

namespace pynvmlx::tracing::low_level {
namespace {

// One for the life of the process, so that what is not drained before finalize() is not lost.
const std::shared_ptr<MemorySink>& sink() {
  static const auto* sink = [] {
    TraceOptions everything;
    everything.api = everything.allocations = everything.pc_sampling = true;
    return new auto(std::make_shared<MemorySink>(everything, 0));
  }();
  return *sink;
}

CUpti_ActivityKind decodable(int kind) {
  switch (kind) {
    case CUPTI_ACTIVITY_KIND_KERNEL:
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
    case CUPTI_ACTIVITY_KIND_MEMCPY:
    case CUPTI_ACTIVITY_KIND_MEMCPY2:
    case CUPTI_ACTIVITY_KIND_MEMSET:
    case CUPTI_ACTIVITY_KIND_RUNTIME:
    case CUPTI_ACTIVITY_KIND_DRIVER:
    case CUPTI_ACTIVITY_KIND_MEMORY2:
    case CUPTI_ACTIVITY_KIND_GRAPH_TRACE:
      return static_cast<CUpti_ActivityKind>(kind);
    default:
      throw std::invalid_argument("pynvmlx does not decode activity kind " + std::to_string(kind) +
                                  "; use one of the pynvmlx.cupti.ACTIVITY_KIND_* constants");
  }
}

// Other attributes take pointers, or change how records are laid out.
size_t size_of(int attribute) {
  switch (attribute) {
    case CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_SIZE:
    case CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_SIZE_CDP:
    case CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_POOL_LIMIT:
    case CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_PRE_ALLOCATE_VALUE:
      return sizeof(size_t);
    case CUPTI_ACTIVITY_ATTR_MEM_ALLOCATION_TYPE_HOST_PINNED:
      return sizeof(uint8_t);
    default:
      throw std::invalid_argument("pynvmlx does not offer activity attribute " +
                                  std::to_string(attribute) +
                                  "; use one of the pynvmlx.cupti.ACTIVITY_ATTR_* constants");
  }
}

}  // namespace

void enable(int kind) {
  const CUpti_ActivityKind wanted = decodable(kind);
  Session& session = Session::get();
  const auto lock = session.lock();
  if (wanted == CUPTI_ACTIVITY_KIND_GRAPH_TRACE && cuda::is_initialised() &&
      !(session.has_low_level() && session.subscription().kinds().count(wanted))) {
    throw std::invalid_argument(
        "ACTIVITY_KIND_GRAPH_TRACE must be enabled before CUDA is first used, because CUPTI "
        "crashes "
        "on graphs that were instantiated earlier; trace(graphs=\"whole\") works at any time");
  }
  session.add_low_level(sink());
  session.subscription().enable(wanted);
}

void disable(int kind) {
  const CUpti_ActivityKind unwanted = decodable(kind);
  Session& session = Session::get();
  const auto lock = session.lock();
  session.refuse_if_tracing();
  if (session.has_low_level()) session.subscription().disable(unwanted);
}

void flush(bool forced) {
  Session& session = Session::get();
  const auto lock = session.lock();
  session.refuse_if_tracing();
  if (!session.has_low_level()) return;
  Collector& collector = session.collector();
  CUptiResult status;
  while ((status = forced ? collector.flush_by_force() : collector.flush()) == Flusher::kStuck) {
    sleep_for(kMillisecond);
  }
  cupti::check(status, "cuptiActivityFlushAll");
}

TraceData drain() {
  Session& session = Session::get();
  const auto lock = session.lock();
  TraceData data = session.has_low_level() ? session.collector().take(*sink()) : sink()->take();
  data.sort();
  return data;
}

void enable_pc_sampling(uint32_t period) {
  Session& session = Session::get();
  const auto lock = session.lock();
  session.add_low_level(sink());
  session.stop_pc_sampling();
  try {
    session.start_pc_sampling(period, {});
  } catch (...) {
    session.stop_pc_sampling();
    throw;
  }
}

void collect_pc_samples(bool disables) {
  Session& session = Session::get();
  const auto lock = session.lock();
  session.refuse_if_tracing();
  if (!session.has_low_level() || !PcSampler::get().is_on()) return;
  PcSampler::get().collect_last();
  if (disables) session.stop_pc_sampling();
  session.collector().flush();
}

uint64_t timestamp() {
  const auto lock = Session::get().lock();  // Not while CUPTI is being finalized.
  cupti::load();
  uint64_t time = 0;
  cupti::check(cupti::api.GetTimestamp(&time), "cuptiGetTimestamp");
  return time;
}

// Both machines that CUDA runs on are little-endian, so a byte is the start of a wider value.
uint64_t get_attribute(int attribute) {
  size_t size = size_of(attribute);
  const auto lock = Session::get().lock();
  cupti::load();
  uint64_t value = 0;
  cupti::check(cupti::api.ActivityGetAttribute(static_cast<CUpti_ActivityAttribute>(attribute),
                                               &size, &value),
               "cuptiActivityGetAttribute");
  return value;
}

void set_attribute(int attribute, uint64_t value) {
  size_t size = size_of(attribute);
  if (size == 1) value = value != 0;
  const auto lock = Session::get().lock();
  Session::get().refuse_if_tracing();
  cupti::load();
  cupti::check(cupti::api.ActivitySetAttribute(static_cast<CUpti_ActivityAttribute>(attribute),
                                               &size, &value),
               "cuptiActivitySetAttribute");
}

bool finalize() {
  const auto lock = Session::get().lock();
  return Session::get().finalize_by_request();
}

}  // namespace pynvmlx::tracing::low_level
