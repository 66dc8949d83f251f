#include "recording/identity.h"

#include <sys/syscall.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "base/error.h"
#include "drivers/cuda_api.h"
#include "drivers/nvml_api.h"
#include "recording/secrets.h"

namespace pynvmlx::recording {
namespace {

const std::string kPlain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";

std::string shell_word(const std::string& word) {
  if (!word.empty() && word.find_first_not_of(kPlain + "@%+=:,/") == word.npos) return word;
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? "'\"'\"'" : std::string(1, letter);
  return quoted + "'";
}

std::string command_line() {
  std::string line;
  for (const std::string& word : discovery::command_words()) {
    line += (line.empty() ? "" : " ") + shell_word(word);
  }
  return mask_command(line);
}

int64_t number_in(const std::string& variable) {
  const char* value = std::getenv(variable.c_str());
  const size_t digits = value ? std::strspn(value, "0123456789") : 0;
  return 0 < digits && digits < 10 && value[digits] == '\0' ? std::atoi(value) : -1;
}

// pynvmlx/_launchers.py chooses alike, and says why.
int64_t rank(const Settings& settings) {
  int64_t lone_rank = -1;
  for (const Settings::Launcher& launcher : settings.launchers) {
    const int64_t rank = number_in(launcher.rank), size = number_in(launcher.size);
    if (rank < 0 || (launcher.needs_size && size < 0)) continue;
    if (size != 1) return rank;
    if (lone_rank < 0) lone_rank = rank;
  }
  return lone_rank;
}

std::string uuid_digits(const std::string& bytes) {
  std::string text;
  for (size_t i = 0; i < bytes.size(); ++i) {
    if (i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    text += {"0123456789abcdef"[bytes[i] >> 4 & 15], "0123456789abcdef"[bytes[i] & 15]};
  }
  return text;
}

Gpu as_nvml_knows_it(const cuda::Device& device) {
  const std::string digits = uuid_digits(device.uuid);
  for (const char* prefix : {"GPU-", "MIG-"}) {
    nvmlDevice_t handle;
    if (nvml::api.DeviceGetHandleByUUID((prefix + digits).c_str(), &handle) != NVML_SUCCESS) {
      continue;
    }
    if (prefix[0] == 'M') nvml::api.DeviceGetDeviceHandleFromMigDeviceHandle(handle, &handle);
    unsigned index;
    const bool has_index = nvml::api.DeviceGetIndex(handle, &index) == NVML_SUCCESS;
    return {prefix + digits, device.name, has_index ? int(index) : -1};
  }
  return {"GPU-" + digits, device.name};
}

}  // namespace

std::string host_name() {
  utsname system{};
  uname(&system);
  return system.nodename;
}

std::string plain_host_name() {
  std::string name = host_name();
  std::replace_if(
      name.begin(), name.end(), [](char c) { return kPlain.find(c) == kPlain.npos; }, '_');
  return name;
}

int64_t creation_ns(const std::string& pid) {
  const int64_t ticks = std::strtoll(discovery::process_field(pid, 22).c_str(), nullptr, 10);
  timespec uptime;
  if (clock_gettime(CLOCK_BOOTTIME, &uptime) != 0) return -1;
  const int64_t born_ns = ticks * (kSecond / sysconf(_SC_CLK_TCK));
  const int64_t age_ns = uptime.tv_sec * kSecond + uptime.tv_nsec - born_ns;
  return born_ns > 0 && age_ns >= 0 ? now_ns() - age_ns : -1;
}

uint64_t random_number() {
  uint64_t number = now_ns() ^ uint64_t(getpid()) << 40;  // This stays if the system refuses.
  syscall(SYS_getrandom, &number, sizeof number, 0);
  return number;
}

json::Object process_facts(const Settings& settings) {
  json::Object facts, environment;
  for (const std::string& name : settings.kept_variables) {
    if (const char* value = std::getenv(name.c_str())) environment.set(name, value);
  }
  facts.set("role", "process").set("host", host_name()).set("pid", getpid());
  facts.set("rank", rank(settings));
  if (settings.keeps_command) facts.set("command", command_line());
  if (!settings.keeps_source) facts.set("keeps_source", 0);
  return facts.set("environment", environment).set("created_ns", creation_ns());
}

std::vector<Gpu> visible_gpus() {
  const std::vector<cuda::Device> devices = cuda::devices();
  if (devices.empty()) return {};
  try {
    nvml::ensure_ready();
  } catch (const Error&) {
    // Its functions then fail, and CUDA's answers have to do.
  }
  std::vector<Gpu> gpus(devices.size());
  std::transform(devices.begin(), devices.end(), gpus.begin(), as_nvml_knows_it);
  return gpus;
}

}  // namespace pynvmlx::recording
