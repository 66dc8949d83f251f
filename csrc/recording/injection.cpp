// The core as the tool that CUDA_INJECTION64_PATH names.

#include "recording/injection.h"

#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "base/python_host.h"
#include "discovery/search_paths.h"
#include "drivers/cuda_api.h"
#include "recording/python_hooks.h"
#include "recording/recorder.h"
#include "tracing/host/host_events.h"
#include "tracing/memory/events.h"

namespace pynvmlx::recording {
namespace {

std::atomic<pid_t> started_in{0};  // A forked child has to start its own.
std::atomic<Recorder*> recorder{nullptr};

// NVTX or an import may load the core long before cuInit.
[[maybe_unused]] const bool remembers_ranges = [] {
  const bool is_recorded = Settings::from_environment().has_value();
  if (is_recorded) tracing::host_events::remember_early_ranges();
  return is_recorded;
}();

void stop() { recorder.load()->stop(); }

// Exit handlers run last first, so this is called again after each library has registered its own.
void stop_at_exit() { std::atexit(stop); }

void start_recorder(Settings settings) {
  recorder = new Recorder(std::move(settings), stop_at_exit);
  recorder.load()->start();
  stop_at_exit();
}

void complain(const std::exception& error) {
  std::fprintf(stderr, "pynvmlx: this process is not recorded: %s\n", error.what());
}

void on_rank(long rank, long size) { recorder.load()->note_rank({rank, size}); }

constexpr python_host::Hook kRankHook{python_hooks::kRanks, on_rank};

void on_python_exit(long kind, long) noexcept try {
  if (started_in != getpid()) return;
  Recorder& running = *recorder.load();
  if (kind == python_hooks::kWorkerEnds) return running.stop();
  if (kind == python_hooks::kLeavesAtOnce) return running.stop_at_once();
  // The exec has failed. The file is closed, so the rest of the process goes into another.
  start_recorder(running.settings());
  recorder.load()->note_cuda_start();
  python_host::install(kRankHook);
} catch (const std::exception& error) {
  complain(error);
}

constexpr python_host::Hook kExitHook{python_hooks::kExits, on_python_exit};

void on_finalizing(long, long) { tracing::memory::note({tracing::memory::Event::kPythonExits}); }

constexpr python_host::Hook kFinalizingHook{python_hooks::kAtExit, on_finalizing};

void start() noexcept try {
  std::optional<Settings> settings = Settings::from_environment();
  if (!settings) return;
  if (started_in.exchange(getpid()) == getpid()) {
    Recorder* running = recorder;
    if (!running || !cuda::is_inside_init) return;
    running->note_cuda_start();
  } else {
    start_recorder(std::move(*settings));
    python_host::install(kExitHook);
    if (recorder.load()->settings().trace.memory) python_host::install(kFinalizingHook);
  }
  python_host::install(kRankHook);
} catch (const std::exception& error) {
  complain(error);
}

}  // namespace

void start_early() noexcept try {
  const char* tool = std::getenv("CUDA_INJECTION64_PATH");
  if (tool && std::filesystem::equivalent(tool, discovery::core_library_path())) start();
} catch (const std::exception&) {
  // There is no such file, so the driver will start no recording either.
}

}  // namespace pynvmlx::recording

// The driver calls this inside the first cuInit. Whatever happens, the program is to go on.
extern "C" int InitializeInjection() {
  const int error = errno;
  pynvmlx::cuda::is_inside_init = true;
  pynvmlx::recording::start();
  pynvmlx::cuda::is_inside_init = false;
  errno = error;
  return 1;
}
