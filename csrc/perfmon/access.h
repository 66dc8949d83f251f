#pragma once

// Who may use a GPU's performance monitors, which serve both the counters and PC sampling.

#include <string>
#include <vector>

#include "base/gate.h"
#include "base/lease.h"
#include "drivers/cupti_api.h"

// CUPTI's parameters of that type, zeroed but for their size.
#define PYNVMLX_PARAMS(type) ::pynvmlx::perfmon::sized<type>(type##_STRUCT_SIZE)

// Calls cuptiFunction, and throws unless it succeeds.
#define PYNVMLX_CALL(function, params) \
  ::pynvmlx::perfmon::check(::pynvmlx::cupti::api.function(&params), "cupti" #function)

namespace pynvmlx::perfmon {

template <class Params>
Params sized(size_t size) {
  Params params{};
  params.structSize = size;
  return params;
}

// As cupti::check, with the causes and cures of the monitors' refusals.
void check(CUptiResult status, const char* function);

// These load CUPTI, and throw if it is too old.
void require_counters();
void require_pc_sampling();

// CUPTI's profiler interface, which must be ended exactly once for each time that it started.
CUptiResult start_profiler();
void end_profiler();

// These two need the profiler interface. The second fails while anyone samples the GPU.
std::string chip_name(int device);
std::vector<uint8_t> available_counters(int device);

// One GPU's monitors, against any other use by pynvmlx on this host. CUPTI itself lets counters and
// PC sampling collide, and then stalls the program.
class Claim {
 public:
  explicit Claim(int device);

 private:
  Lease lease_;
};

// The GPU's UUID, as a part of a lease's name.
std::string lease_name_of(int device);

// Held by our own threads around their calls to the monitors. The exit waits for those in progress,
// and lets no more begin.
struct Pass : Gate::Pass {
  Pass();
};

// Call once CUPTI has loaded all that it needs, so that our exit handlers run before its own.
void guard_exit();

// `reregister` is called after guard_exit(), for an exit handler that has to run even earlier.
void after_guarding_exit(void (*reregister)());

}  // namespace pynvmlx::perfmon
