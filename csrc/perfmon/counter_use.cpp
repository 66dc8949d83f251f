#include "perfmon/counter_use.h"

#include <map>
#include <mutex>

#include "drivers/cuda_api.h"

namespace pynvmlx::perfmon {
namespace {

ProfilerOwner owner;

std::mutex chips_mutex;
auto& known_chips = *new std::map<int, Chip>;

}  // namespace

void set_profiler_owner(ProfilerOwner new_owner) { owner = new_owner; }

ProfilerUse::ProfilerUse() {
  require_counters();
  cuda::initialise();  // This comes first, since under `record` it starts a trace.
  owner.add_user();
}

ProfilerUse::~ProfilerUse() { owner.remove_user(); }

CounterUse::CounterUse(int device)
    : claim_(device), chip_{chip_name(device), available_counters(device)} {
  std::lock_guard lock(chips_mutex);
  known_chips[device] = chip_;
}

Chip chip_of(int device) {
  {
    std::lock_guard lock(chips_mutex);
    if (const auto known = known_chips.find(device); known != known_chips.end())
      return known->second;
  }
  return CounterUse(device).chip();
}

}  // namespace pynvmlx::perfmon
