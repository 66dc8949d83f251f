#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "tracing/session/trace_data.h"

namespace pynvmlx::recording {

std::vector<std::string> split(const std::string& text, char separator);

// Reads "key:value,key:value".
std::map<std::string, std::string> parse_options(const std::string& text);

// What `pynvmlx record` asks for. pynvmlx/_cli/record/settings.py writes the variables.
struct Settings {
  // The variables in which a launcher tells a rank its number, and how many there are.
  struct Launcher {
    std::string rank, size;
    bool needs_size;
  };

  // Nothing unless this process is a part of a recorded job.
  static std::optional<Settings> from_environment();

  std::string folder;
  std::string run;  // The same in all the processes of a recording, on any host.
  std::vector<std::string> package_folders;
  std::vector<std::string> kept_variables;
  std::vector<Launcher> launchers;  // The innermost first.
  bool keeps_command = true, keeps_source = true;

  tracing::TraceOptions trace;
  int64_t timeout_ns = 10 * kSecond;
  bool detach = false;

  double hz = 0;
  std::vector<std::string> metrics;

  // The delay counts from when the job began, by the clock of the host that began it.
  std::string origin_host;
  int64_t origin_ns = 0, delay_ns = 0, duration_ns = kNever / 4;

  // In all but the first, the duration is that of a window at the start, if it is given.
  enum Mode { kWhole, kStandby, kContinuous, kProfilerRange };
  int mode = kWhole;
  int64_t keep_ns = kNever;

  // The limits of the windows.
  int64_t overhead_ppm = 0, most_finalizations = 0, bytes_per_s = 0, least_pause_ns = 0;
};

}  // namespace pynvmlx::recording
