#include "recording/source_lines.h"

#include <sys/stat.h>

#include <algorithm>

#include "base/clock.h"
#include "discovery/places.h"

namespace pynvmlx::recording {
namespace {

constexpr off_t kLargestFileBytes = 4 << 20;
constexpr size_t kLongestLine = 400;

std::string trimmed(std::string_view line) {
  constexpr char kSpace[] = " \t\f";
  line.remove_prefix(std::min(line.find_first_not_of(kSpace), line.size()));
  return std::string(line.substr(0, std::min(line.find_last_not_of(kSpace) + 1, kLongestLine)));
}

// A relative path was relative to a folder that the program may have left. The script of a runner,
// as in `python -m mpi4py job.py`, is worth that risk.
bool is_certain(const std::string& path) {
  if (path[0] == '/') return true;
  const std::vector<std::string> words = discovery::command_words();
  return std::find(words.begin(), words.end(), path) != words.end();
}

}  // namespace

std::vector<std::string> SourceLines::read(const std::string& path) const {
  struct stat file;
  if (!is_certain(path) || stat(path.c_str(), &file) != 0 || !S_ISREG(file.st_mode) ||
      file.st_size > kLargestFileBytes || file.st_mtim.tv_sec > unchanged_since_ns_ / kSecond) {
    return {};
  }
  const std::string bytes = discovery::read_file(path);
  std::vector<std::string> lines;
  for (size_t start = bytes.rfind("\xEF\xBB\xBF", 0) == 0 ? 3 : 0; start < bytes.size();) {
    const size_t end = std::min(bytes.find_first_of("\r\n", start), bytes.size());
    lines.push_back(trimmed(std::string_view(bytes).substr(start, end - start)));
    start = end + (bytes.compare(end, 2, "\r\n") == 0 ? 2 : 1);
  }
  return lines;
}

std::string SourceLines::text(const std::string& path, int32_t line) {
  const auto [entry, is_new] = files_.try_emplace(path);
  if (is_new) entry->second = read(path);
  return 0 < line && size_t(line) <= entry->second.size() ? entry->second[line - 1] : "";
}

}  // namespace pynvmlx::recording
