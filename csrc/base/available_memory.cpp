#include "base/available_memory.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <string>
#include <vector>

namespace pynvmlx {
namespace {

// The two versions of control groups.
struct Hierarchy {
  const char *in_list, *mount, *limit, *anonymous, *shared;
};
constexpr Hierarchy kHierarchies[] = {
    {"0::", "/sys/fs/cgroup", "/memory.max", "anon ", "shmem "},
    {":memory:", "/sys/fs/cgroup/memory", "/memory.limit_in_bytes", "total_rss ", "total_shmem "},
};

std::vector<std::string> lines_of(const std::string& path) {
  std::vector<std::string> lines;
  if (FILE* file = std::fopen(path.c_str(), "re")) {
    for (char line[4096]; std::fgets(line, sizeof line, file);) {
      lines.emplace_back(line, std::strcspn(line, "\n"));
    }
    std::fclose(file);
  }
  return lines;
}

// The number on the line that starts with the key. A limit of "max" is none.
std::optional<int64_t> number_in(const std::string& path, const char* key = "") {
  for (const std::string& line : lines_of(path)) {
    if (line.rfind(key, 0) != 0) continue;
    const char* start = line.c_str() + std::strlen(key);
    char* end = nullptr;
    if (const int64_t number = std::strtoll(start, &end, 10); end != start) return number;
  }
  return std::nullopt;
}

int64_t left_in(const Hierarchy& hierarchy, const std::string& group) {
  const std::string folder = hierarchy.mount + group, usage = folder + "/memory.stat";
  return number_in(folder + hierarchy.limit).value_or(INT64_MAX) -
         number_in(usage, hierarchy.anonymous).value_or(0) -
         number_in(usage, hierarchy.shared).value_or(0);
}

}  // namespace

int64_t available_memory() {
  int64_t bytes = number_in("/proc/meminfo", "MemAvailable:").value_or(0) * 1024;
  for (const std::string& line : lines_of("/proc/self/cgroup")) {
    for (const Hierarchy& hierarchy : kHierarchies) {
      const size_t found = line.find(hierarchy.in_list);
      if (found == line.npos) continue;
      // Each group above this one has a limit of its own.
      const std::string group = line.substr(found + std::strlen(hierarchy.in_list)) + "/";
      for (size_t end = 0; end != group.npos; end = group.find('/', end + 1)) {
        bytes = std::min(bytes, left_in(hierarchy, group.substr(0, end)));
      }
    }
  }
  return std::max<int64_t>(bytes, 0);
}

}  // namespace pynvmlx
