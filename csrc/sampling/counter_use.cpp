#include "sampling/counter_use.h"

#include <map>
#include <mutex>

#include "drivers/cuda_api.h"
#include "tracing/session/session.h"

namespace pynvmlx::sampling {
namespace {

using tracing::Session;

// The session's lock guards it.
std::map<int, perfmon::Chip>& known_chips() {
  static auto* chips = new std::map<int, perfmon::Chip>;
  return *chips;
}

}  // namespace

ProfilerUse::ProfilerUse() {
  perfmon::require_counters();
  cuda::initialise();  // Not under the lock, since under `record` this starts a trace.
  const auto lock = Session::get().lock();
  Session::get().add_profiler_user();
}

ProfilerUse::~ProfilerUse() {
  const auto lock = Session::get().lock();
  Session::get().remove_profiler_user();
}

CounterUse::CounterUse(int device)
    : claim_(device), chip_{perfmon::chip_name(device), perfmon::available_counters(device)} {
  const auto lock = Session::get().lock();
  known_chips()[device] = chip_;
}

perfmon::Chip chip_of(int device) {
  {
    const auto lock = Session::get().lock();
    const auto known = known_chips().find(device);
    if (known != known_chips().end()) return known->second;
  }
  return CounterUse(device).chip();
}

}  // namespace pynvmlx::sampling
