#include "recording/identity.h"

#include <sys/syscall.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "discovery/search_paths.h"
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

// pynvmlx/_base/launchers.py chooses alike, and says why.
Rank rank_from_environment(const Settings& settings) {
  Rank lone;
  for (const Settings::Launcher& launcher : settings.launchers) {
    const Rank rank{number_in(launcher.rank), number_in(launcher.size)};
    if (rank.number < 0 || (launcher.needs_size && rank.world_size < 0)) continue;
    if (rank.world_size != 1) return rank;
    if (lone.number < 0) lone = rank;
  }
  return lone;
}

json::Object process_facts(const Settings& settings) {
  json::Object facts, environment;
  for (const std::string& name : settings.kept_variables) {
    if (const char* value = std::getenv(name.c_str())) environment.set(name, value);
  }
  facts.set("role", "process").set("host", host_name()).set("pid", getpid());
  facts.set("rank", rank_from_environment(settings).number);
  if (settings.keeps_command) facts.set("command", command_line());
  if (!settings.keeps_source) facts.set("keeps_source", 0);
  return facts.set("environment", environment).set("created_ns", creation_ns());
}

}  // namespace pynvmlx::recording
