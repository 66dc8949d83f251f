#include "simulated/script.h"

#include <pthread.h>
#include <time.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>
#include <mutex>
#include <sstream>

namespace pynvmlx::simulated {
namespace {

struct Script {
  std::mutex mutex;
  std::map<std::string, std::string> values;

  void read(std::istream& lines) {
    for (std::string line; std::getline(lines, line);) {
      const size_t equals = line.find('=');
      if (equals != std::string::npos) values[line.substr(0, equals)] = line.substr(equals + 1);
    }
  }

  void reset() {
    values.clear();
    const char* path = std::getenv("PYNVMLX_SIMULATION");
    std::ifstream file(path ? path : "");
    read(file);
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

std::optional<std::string> text(const std::string& key) {
  std::lock_guard lock(script().mutex);
  const auto entry = script().values.find(key);
  return entry == script().values.end() ? std::nullopt : std::optional(entry->second);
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
  timespec left{duration / 1'000'000'000, duration % 1'000'000'000};
  while (duration > 0 && nanosleep(&left, &left) != 0) continue;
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
  script.read(stream);
}

PYNVMLX_EXPORT int64_t pynvmlx_simulated_number(const char* key) {
  return pynvmlx::simulated::number(key);
}
