#include "recording/settings.h"

#include <algorithm>
#include <cstdlib>

#include "base/python_host.h"

namespace pynvmlx::recording {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

}  // namespace

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    parts.push_back(text.substr(start, end - start));
    start = end + 1;
  }
  return parts;
}

std::map<std::string, std::string> parse_options(const std::string& text) {
  std::map<std::string, std::string> options;
  for (const std::string& option : split(text, ',')) {
    const size_t colon = option.find(':');
    if (colon != option.npos) options[option.substr(0, colon)] = option.substr(colon + 1);
  }
  return options;
}

std::optional<Settings> Settings::from_environment() {
  Settings settings;
  settings.folder = variable("PYNVMLX_RECORD_FOLDER");
  if (settings.folder.empty()) return std::nullopt;
  settings.package_folders = split(variable("PYNVMLX_RECORD_PACKAGES"), ':');

  auto options = parse_options(variable("PYNVMLX_RECORD_OPTIONS"));
  // All numbers are whole, since the program's locale may spell fractions in any way.
  const auto read = [&](const char* key, auto& value) {
    if (options.count(key)) value = std::strtoll(options[key].c_str(), nullptr, 10);
  };
  int64_t period_ns = 0;
  read("api", settings.trace.api);
  read("allocations", settings.trace.allocations);
  read("memory", settings.trace.memory);
  read("small_arrays", settings.trace.small_arrays);
  read("whole_graphs", settings.trace.whole_graphs);
  read("stacks", settings.trace.stacks);
  read("native_stacks", settings.trace.native_stacks);
  read("operators", settings.trace.operators);
  read("pc_sampling", settings.trace.pc_sampling);
  read("keeps_source", settings.keeps_source);
  read("max_bytes", settings.trace.max_bytes);
  read("timeout_ns", settings.timeout_ns);
  read("detach", settings.detach);
  read("keeps_command", settings.keeps_command);
  read("period_ns", period_ns);
  read("origin_ns", settings.origin_ns);
  read("delay_ns", settings.delay_ns);
  read("duration_ns", settings.duration_ns);
  read("mode", settings.mode);
  read("keep_ns", settings.keep_ns);
  read("overhead_ppm", settings.overhead_ppm);
  read("most_finalizations", settings.most_finalizations);
  read("bytes_per_s", settings.bytes_per_s);
  read("least_pause_ns", settings.least_pause_ns);
  settings.trace.has_windows = settings.mode != kWhole;
  settings.trace.starts_paused = settings.trace.has_windows && !options.count("duration_ns");
  settings.trace.small_arrays |= settings.trace.memory && settings.trace.allocations;
  settings.trace.default_calls = !settings.trace.api;
  settings.trace.native_call_stacks =
      settings.trace.stacks && !python_host::function<int()>("Py_IsInitialized");
  settings.hz = period_ns > 0 ? double(kSecond) / period_ns : 0;
  settings.run = settings.trace.run = options["run"];
  settings.origin_host = options["origin_host"];
  settings.metrics = split(options["metrics"], '+');
  settings.kept_variables = split(options["kept_variables"], '+');
  for (const std::string& launcher : split(options["rank_variables"], '+')) {
    const std::vector<std::string> parts = split(launcher, '/');
    if (parts.size() == 3) settings.launchers.push_back({parts[0], parts[1], parts[2] == "1"});
  }
  return settings;
}

}  // namespace pynvmlx::recording
