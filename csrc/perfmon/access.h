#pragma once

// Access to a GPU's performance monitor (perfmon), which serves both the counters and PC sampling.

#include <string>
#include <vector>

#include "base/fork_guard.h"
#include "base/host_lock.h"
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

// Like cupti::check, with the causes and cures of perfmon's errors.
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

// Exclusive use of one GPU's perfmon among the pynvmlx processes on this host. CUPTI itself lets
// counters and PC sampling collide, and then stalls the program.
class Claim {
 public:
  explicit Claim(int device);

 private:
  HostLock host_lock_;
};

// The GPU's UUID, for the name of a host lock.
std::string lock_name_of(int device);

// Our threads hold one around their perfmon calls. The exit waits for the calls in progress, and
// lets no more begin.
struct Entry : ForkGuard::Entry {
  Entry();
};

// Call once CUPTI has loaded all that it needs, so that our exit handlers run before its own.
void guard_exit();

// `reregister` is called after guard_exit(), for an exit handler that has to run even earlier.
void after_guarding_exit(void (*reregister)());

}  // namespace pynvmlx::perfmon
