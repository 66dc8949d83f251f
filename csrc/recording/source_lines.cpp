#include "recording/source_lines.h"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "base/clock.h"
#include "discovery/search_paths.h"
#include "recording/identity.h"
#include "recording/secrets.h"
#include "stacks/user_code.h"

namespace pynvmlx::recording {
namespace {

constexpr off_t kLargestFileBytes = 4 << 20, kLargestGeneratedBytes = 32 << 20;
constexpr size_t kLongestLine = 400, kLongestUncut = 10 * kLongestLine;

std::string trimmed(std::string_view line) {
  constexpr char kSpace[] = " \t\f";
  line.remove_prefix(std::min(line.find_first_not_of(kSpace), line.size()));
  return std::string(line.substr(0, line.find_last_not_of(kSpace) + 1));
}

bool is_where_it_started() {
  std::error_code ignored;
  for (const std::string& folder : discovery::starting_folders()) {
    if (std::filesystem::equivalent(".", folder, ignored)) return true;
  }
  return false;
}

// A relative path was relative to a folder that the program may have left. Only for the script of a
// runner, as in `python -m mpi4py job.py`, is it known which.
bool is_certain(const std::string& path) {
  if (path[0] == '/') return true;
  const std::vector<std::string> words = discovery::command_words();
  return std::find(words.begin(), words.end(), path) != words.end() && is_where_it_started();
}

// A forked worker runs the code that its parent has read.
std::string process_that_began_the_program() {
  constexpr int kParent = 4;
  std::string pid = "self";
  const std::vector<std::string> words = discovery::command_words();
  while (!words.empty()) {
    const std::string parent = discovery::process_field(pid, kParent);
    if (parent.empty() || discovery::command_words(parent) != words) break;
    pid = parent;
  }
  return pid;
}

// Copying and moving can keep a file's time of modification, but not that of its last change.
bool has_changed(const struct stat& file) {
  // The system tells when a process was created only to a tick of its clock.
  constexpr int64_t kTickNs = 10 * kMillisecond;
  const int64_t created_ns = creation_ns(process_that_began_the_program());
  const int64_t since_ns = (created_ns < 0 ? now_ns() : created_ns) + kTickNs;
  return std::max(file.st_mtim.tv_sec, file.st_ctim.tv_sec) > since_ns / kSecond;
}

std::vector<std::string> read_lines(const std::string& path, bool is_generated) {
  struct stat file;
  if (!is_certain(path) || stat(path.c_str(), &file) != 0 || !S_ISREG(file.st_mode)) return {};
  if (file.st_size > (is_generated ? kLargestGeneratedBytes : kLargestFileBytes)) return {};
  // A generated file is named by the hash of its content.
  if (!is_generated && has_changed(file)) return {};
  const std::string bytes = discovery::read_file(path);
  std::vector<std::string> lines;
  for (size_t start = bytes.rfind("\xEF\xBB\xBF", 0) == 0 ? 3 : 0; start < bytes.size();) {
    const size_t end = std::min(bytes.find_first_of("\r\n", start), bytes.size());
    lines.push_back(trimmed(std::string_view(bytes).substr(start, end - start)));
    start = end + (bytes.compare(end, 2, "\r\n") == 0 ? 2 : 1);
  }
  return lines;
}

// Whether Inductor may put this line between a comment and the kernel's call that it describes.
bool only_prepares_launch(std::string_view line) {
  const auto has = [&](const char* part) { return line.find(part) != line.npos; };
  const bool computes_size = has(" = ") && line.find("numel") < line.find(" = ");
  return !has("(") || line[0] == '#' || computes_size || has("get_raw_stream(") ||
         has("= empty_strided") || has(".zero_()");
}

// Some calls have no comment, and must not get that of the call before them.
std::string comment_on_call(const std::vector<std::string>& lines, size_t index) {
  while (index-- > 0 && only_prepares_launch(lines[index])) {
    if (lines[index].find("Source Nodes: [") != std::string::npos) return lines[index];
  }
  return "";
}

}  // namespace

std::string SourceLines::text(const stacks::Frame& frame) {
  const bool is_generated =
      frame.kind == stacks::Frame::kPython && stacks::is_from_inductor(frame.file);
  if (!frame.is_user && !is_generated) return "";
  const auto [entry, is_new] = files_.try_emplace(frame.file);
  std::vector<std::string>& lines = entry->second;
  if (is_new) lines = read_lines(frame.file, is_generated);
  if (frame.line <= 0 || size_t(frame.line) > lines.size()) return "";
  const size_t index = frame.line - 1;
  if (is_generated) return mask_source(comment_on_call(lines, index).substr(0, kLongestUncut));
  // It is cut after masking, as a secret that is cut in two may no longer look like one.
  return mask_source(lines[index].substr(0, kLongestUncut)).substr(0, kLongestLine);
}

}  // namespace pynvmlx::recording
