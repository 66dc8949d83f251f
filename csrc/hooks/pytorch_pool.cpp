#include "hooks/pytorch_pool.h"

#include <dlfcn.h>

#include <atomic>
#include <cstdlib>
#include <cstring>

#include "hooks/imports.h"
#include "tracing/memory/events.h"

namespace pynvmlx::hooks::pytorch_pool {
namespace {

using tracing::memory::Event;

constexpr char kNotFollowed[] =
    "PyTorch's allocator does not report its blocks, because its cache is switched off or this "
    "build differs from those that pynvmlx knows. Its memory is shown as the driver gave it out.";

// A c10::Device.
struct Device {
  static constexpr int8_t kCuda = 1;
  int8_t type, index;
};

// The mangled names state the arguments, so a PyTorch with other arguments has other names.
constexpr char kReportBlock[] = "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE";
constexpr char kReportFailure[] = "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE";
void (*report_block)(void* address, int64_t change, size_t allocated, size_t reserved, Device);
void (*report_failure)(int64_t bytes, size_t allocated, size_t reserved, Device);

// A custom allocator under the pool may ask the driver for several blocks for one segment.
constexpr int kMostUnreported = 8;
thread_local int unreported = 0;

enum class State { kNotLoaded, kFollowed, kFailed };
std::atomic<State> state{State::kNotLoaded};

void note(Event::Kind kind, void* address, int64_t bytes, int64_t allocated, int64_t reserved,
          Device device) {
  if (!tracing::memory::is_wanted() || device.type != Device::kCuda || device.index < 0) return;
  unreported = 0;
  tracing::memory::note({kind, device.index, reinterpret_cast<uintptr_t>(address), bytes,
                         tracing::memory::kPyTorchPool, allocated, reserved});
}

void on_block(void* address, int64_t change, size_t allocated, size_t reserved, Device device) {
  const Event::Kind kind = change < 0 ? Event::kFreed : Event::kAllocated;
  note(kind, address, std::abs(change), allocated, reserved, device);
  report_block(address, change, allocated, reserved, device);
}

void on_failure(int64_t bytes, size_t allocated, size_t reserved, Device device) {
  note(Event::kFailed, nullptr, bytes, allocated, reserved, device);
  report_failure(bytes, allocated, reserved, device);
}

}  // namespace

void follow(void* library) {
  report_block = reinterpret_cast<decltype(report_block)>(dlsym(library, kReportBlock));
  report_failure = reinterpret_cast<decltype(report_failure)>(dlsym(library, kReportFailure));
  const char* uncached = std::getenv("PYTORCH_NO_CUDA_MEMORY_CACHING");
  const bool works =
      report_block && report_failure && !(uncached && std::strcmp(uncached, "1") == 0) &&
      redirect_import(library, kReportFailure, reinterpret_cast<void*>(on_failure)) &&
      redirect_import(library, kReportBlock, reinterpret_cast<void*>(on_block));
  state = works ? State::kFollowed : State::kFailed;
}

bool is_followed() { return state == State::kFollowed; }

void expect_report() {
  if (++unreported > kMostUnreported) state = State::kFailed;
}

const char* problem() { return state == State::kFailed ? kNotFollowed : nullptr; }

}  // namespace pynvmlx::hooks::pytorch_pool
