#include "simulated/script.h"

#include <pthread.h>
#include <sys/stat.h>
#include <time.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>
#include <mutex>
#include <set>
#include <sstream>

namespace pynvmlx::simulated {
namespace {

struct Script {
  std::mutex mutex;
  std::map<std::string, std::string> values;
  std::set<std::string> kept;
  std::string path;
  off_t bytes_read = 0;

  void take(const std::string& line) {
    const size_t equals = line.find('=');
    if (equals != line.npos) return void(values[line.substr(0, equals)] = line.substr(equals + 1));
    values.erase(line);
    values.erase(values.lower_bound(line + '.'), values.lower_bound(line + char('.' + 1)));
  }

  void follow() {
    struct stat status;
    if (stat(path.c_str(), &status) != 0 || status.st_size <= bytes_read) return;
    std::ifstream file(path);
    file.seekg(bytes_read);
    // A line that has no end yet is still being written.
    for (std::string line; std::getline(file, line) && !file.eof(); bytes_read += line.size() + 1) {
      take(line);
    }
  }

  void reset() {
    values.clear();
    const char* variable = std::getenv("PYNVMLX_SIMULATION");
    path = variable ? variable : "";
    bytes_read = 0;
    follow();
  }
};

Script& script() {
  static Script* instance = [] {
    auto* made = new Script;
    made->reset();
    const auto unlock = [] { script().mutex.unlock(); };
    pthread_atfork([] { script().mutex.lock(); }, unlock, unlock);
    return made;
  }();
  return *instance;
}

}  // namespace

void follow_script() {
  std::lock_guard lock(script().mutex);
  script().follow();
}

void set(const std::string& key, const std::string& value) {
  std::lock_guard lock(script().mutex);
  script().values[key] = value;
}

std::optional<std::string> text(const std::string& key) {
  std::lock_guard lock(script().mutex);
  const auto entry = script().values.find(key);
  if (entry == script().values.end()) return std::nullopt;
  const size_t tab = entry->second.find('\t');
  std::string first = entry->second.substr(0, tab);
  if (tab != std::string::npos) entry->second.erase(0, tab + 1);
  return first;
}

const char* kept(const std::string& words) {
  std::lock_guard lock(script().mutex);
  return script().kept.insert(words).first->c_str();
}

int64_t number(const std::string& key, int64_t fallback) {
  const auto value = text(key);
  return value ? std::strtoull(value->c_str(), nullptr, 10) : fallback;
}

std::vector<std::string> list(const std::string& key) {
  std::vector<std::string> items;
  std::istringstream all(text(key).value_or(""));
  for (std::string item; std::getline(all, item, ',');) items.push_back(item);
  return items;
}

int64_t add(const std::string& key, int64_t amount) {
  std::lock_guard lock(script().mutex);
  std::string& value = script().values[key];
  const int64_t sum = std::atoll(value.c_str()) + amount;
  value = std::to_string(sum);
  return sum;
}

int enter(const std::string& function) {
  add("calls." + function, 1);
  sleep_ns(number(function + ".delay_us") * 1000);
  return number(function + ".status");
}

int64_t clock_ns(int clock) {
  timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * 1'000'000'000LL + time.tv_nsec;
}

void sleep_ns(int64_t duration) {
  if (duration <= 0) return;
  const int64_t end_ns = clock_ns(CLOCK_MONOTONIC) + duration;
  const timespec end{end_ns / 1'000'000'000, end_ns % 1'000'000'000};
  while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, nullptr) == EINTR) continue;
}

void crash(const char* why) {
  std::fprintf(stderr, "simulated crash: %s\n", why);
  std::abort();
}

}  // namespace pynvmlx::simulated

// A null argument goes back to what the file says.
PYNVMLX_EXPORT void pynvmlx_simulate(const char* lines) {
  auto& script = pynvmlx::simulated::script();
  std::lock_guard lock(script.mutex);
  if (!lines) return script.reset();
  std::istringstream stream(lines);
  for (std::string line; std::getline(stream, line);) script.take(line);
}

PYNVMLX_EXPORT int64_t pynvmlx_simulated_number(const char* key) {
  return pynvmlx::simulated::number(key);
}

// The calls so far, a line each, with what went into them. It then starts anew.
PYNVMLX_EXPORT const char* pynvmlx_simulated_log() {
  thread_local std::string lines;
  lines = pynvmlx::simulated::text("log").value_or("");
  pynvmlx::simulated::set("log", "");
  return lines.c_str();
}
