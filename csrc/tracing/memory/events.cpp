#include "tracing/memory/events.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>

#include "base/threads.h"
#include "drivers/gpus.h"
#include "drivers/nvml_guard.h"
#include "drivers/nvml_versions.h"
#include "stacks/capture.h"
#include "tracing/host/host_events.h"

namespace pynvmlx::tracing::memory {
namespace {

constexpr int32_t kMostDevices = 64;
constexpr uint32_t kSmallEventsForTotals = 256;
constexpr int64_t kWaitSliceNs = 50 * kMicrosecond;

std::atomic<bool> wanted{false}, is_reading{false}, follows_small{false};
std::atomic<uint64_t> devices_seen{0};
std::atomic<int64_t> asked_ns{0};
std::atomic<int32_t> listing_thread{-1};

void append(const Event& event, stacks::Id stack) {
  host_events::note_memory({reinterpret_cast<const char*>(&event), sizeof event}, stack);
}

Event usage_of(int32_t device, const Gpu& gpu) {
  Event usage{Event::kUsage, device};
  nvmlDevice_t handle;
  if (nvml::api.DeviceGetHandleByUUID(gpu.uuid.c_str(), &handle) != NVML_SUCCESS) return usage;
  if (nvmlMemory_v2_t memory{}; nvml::get_memory(handle, &memory) == NVML_SUCCESS) {
    usage.used_bytes = memory.used;
    usage.capacity_bytes = memory.total - memory.reserved;
  }
  std::vector<nvmlProcessInfo_v2_t> processes;
  nvml::get_processes(handle, NVML_PROCESS_MODE_COMPUTE, &processes);
  for (const auto& process : processes) {
    // NVML's value for "not available" is -1 too.
    if (pid_t(process.pid) == getpid()) usage.process_bytes = process.usedGpuMemory;
  }
  return usage;
}

// One thread at a time runs it.
void read_nvml() try {
  static auto& gpus = *new std::vector<Gpu>;
  const NvmlEntry entry;
  if (gpus.empty()) {
    listing_thread = syscall(SYS_gettid);
    gpus = visible_gpus();
    install_nvml_guard();
  }
  for (int32_t device = 0; device < std::min<int32_t>(gpus.size(), kMostDevices); ++device) {
    if (devices_seen >> device & 1) append(usage_of(device, gpus[device]), stacks::kNone);
  }
} catch (const std::exception&) {
  // The figures stay as they were.
}

}  // namespace

void set_wanted(bool is_wanted) {
  [[maybe_unused]] static const int fork_handler =
      pthread_atfork(nullptr, nullptr, [] { wanted = is_reading = false; });
  if (!wanted.exchange(is_wanted)) devices_seen = 0;
}

bool is_wanted() { return wanted.load(std::memory_order_relaxed); }

void follow_small_blocks() { follows_small = true; }

void note(const Event& event) noexcept {
  if (!is_wanted()) return;
  if (!follows_small.load(std::memory_order_relaxed) && event.bytes < kLargeBytes &&
      event.kind <= Event::kFreed && event.pool != kNoPool) {
    static thread_local uint32_t skipped = 0;
    static thread_local int64_t unsaid_bytes = 0;
    unsaid_bytes += event.kind == Event::kFreed ? -event.bytes : event.bytes;
    const bool is_due =
        skipped++ % kSmallEventsForTotals == 0 || std::abs(unsaid_bytes) >= kLargeBytes;
    if (event.pool_allocated < 0 || !is_due) return;
    unsaid_bytes = 0;
    Event totals = event;
    totals.kind = Event::kTotals;
    return note(totals);
  }
  const int error = errno;
  if (0 <= event.device && event.device < kMostDevices) {
    const uint64_t bit = uint64_t{1} << event.device;
    if (!(devices_seen.load(std::memory_order_relaxed) & bit)) {
      devices_seen |= bit;
      asked_ns = 0;
    }
  }
  if (event.kind == Event::kFailed || event.kind == Event::kPythonExits)
    read_usage(0, kUsualPatienceNs);
  const bool has_stack = event.kind == Event::kAllocated || event.kind == Event::kFailed;
  append(event,
         has_stack ? stacks::capture_call(host_events::is_autograd_thread()) : stacks::kNone);
  errno = error;
}

void read_usage(int64_t max_age_ns, int64_t patience_ns) noexcept {
  static std::atomic<int64_t> started_ns{0};  // If NVML hangs, only the first caller waits.
  if (!is_wanted() || devices_seen == 0) return;
  const auto wait = [&] {
    while (is_reading && monotonic_ns() - started_ns < patience_ns) sleep_for(kWaitSliceNs);
  };
  wait();
  const int64_t now = monotonic_ns();
  if (now - asked_ns >= max_age_ns && !is_reading.exchange(true)) {
    asked_ns = started_ns = now;
    try {
      spawn("pynvmlx-memory", [] {
        read_nvml();
        is_reading = false;
      });
    } catch (const std::exception&) {
      is_reading = false;
    }
  }
  wait();
}

bool is_own_thread(int32_t thread) { return thread == listing_thread; }

}  // namespace pynvmlx::tracing::memory
