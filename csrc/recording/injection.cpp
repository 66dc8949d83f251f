// The core as the tool that CUDA_INJECTION64_PATH names.

#include "recording/injection.h"

#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "base/python_host.h"
#include "discovery/places.h"
#include "recording/recorder.h"
#include "tracing/host_events.h"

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

// A worker that multiprocessing has forked leaves by os._exit, which runs no exit handler. Its
// finalizers come too early, as it joins its threads after them. The program's own os._exit may be
// a flight from a hung GPU, so that one does not wait.
constexpr char kForkedWorkerSource[] = R"(
import os, sys
def is_forking(frame):
    name = frame.f_globals.get("__name__")
    return name in ("multiprocessing.popen_fork", "multiprocessing.forkserver")
def _exit(status, leave=os._exit):
    try:
        if (caller := sys._getframe().f_back) and is_forking(caller):
            callback()
    finally:
        leave(status)
frame = sys._getframe()
while frame and not is_forking(frame):
    frame = frame.f_back
if frame:
    os._exit = _exit
del frame
)";
constexpr python_host::Hook kStopWithForkedWorker{kForkedWorkerSource, stop};

void start(bool is_inside_cuinit) noexcept try {
  std::optional<Settings> settings = Settings::from_environment();
  if (!settings) return;
  if (started_in.exchange(getpid()) == getpid()) {
    if (Recorder* running = recorder; running && is_inside_cuinit) running->note_cuda_start();
    return;
  }
  recorder = new Recorder(std::move(*settings), stop_at_exit);
  recorder.load()->start(is_inside_cuinit);
  stop_at_exit();
  python_host::install(kStopWithForkedWorker);
} catch (const std::exception& error) {
  std::fprintf(stderr, "pynvmlx: this process is not recorded: %s\n", error.what());
}

}  // namespace

void start_early() noexcept try {
  const char* tool = std::getenv("CUDA_INJECTION64_PATH");
  if (tool && std::filesystem::equivalent(tool, discovery::core_library_path())) start(false);
} catch (const std::exception&) {
  // There is no such file, so the driver will start no recording either.
}

}  // namespace pynvmlx::recording

// The driver calls this inside the first cuInit. Whatever happens, the program is to go on.
extern "C" int InitializeInjection() {
  const int error = errno;
  pynvmlx::recording::start(true);
  errno = error;
  return 1;
}
