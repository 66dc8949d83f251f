#include "recording/capture_requests.h"

#include <algorithm>
#include <charconv>

#include "base/descriptor.h"
#include "recording/settings.h"

namespace pynvmlx::recording {
namespace {

constexpr size_t kMostRequestBytes = 1 << 16;
constexpr int64_t kLongestCaptureNs = 24 * 3600 * kSecond;

// The clock of the host that wrote the request may differ from ours.
constexpr int64_t kClockSlackNs = 300 * kSecond;

// -1 unless the whole text is a number.
int64_t whole_number(const std::string& text) {
  int64_t value = -1;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? value : -1;
}

CaptureRequest refused(const std::string& why) {
  return {0, 0, {}, "A request for a capture was ignored, because it " + why + "."};
}

CaptureRequest parsed(const std::string& text) {
  auto options = parse_options(text.substr(0, text.find('\n')));
  CaptureRequest request{
      whole_number(options["capture"]), whole_number(options["duration_ns"]), {}, ""};
  const int64_t expires_ns = whole_number(options["expires_ns"]);
  bool is_sound = 0 < request.number && request.number <= INT32_MAX && 0 < request.duration_ns &&
                  request.duration_ns <= kLongestCaptureNs && expires_ns > 0;
  for (const std::string& run : split(options["ranks"], '+')) {
    const size_t dash = run.find('-');
    const auto& [first, last] = request.ranks.emplace_back(whole_number(run.substr(0, dash)),
                                                           whole_number(run.substr(dash + 1)));
    is_sound &= 0 <= first && first <= last;
  }
  if (!is_sound) return refused("is malformed");
  return now_ns() - kClockSlackNs > expires_ns ? refused("is stale") : request;
}

}  // namespace

bool CaptureRequest::is_for(int64_t rank) const {
  return ranks.empty() || std::any_of(ranks.begin(), ranks.end(), [&](const auto& run) {
           return run.first <= rank && rank <= run.second;
         });
}

std::optional<CaptureRequest> read_capture_request(const std::string& folder) {
  // Opening the folder makes NFS look at it again, and so forget that the file was missing.
  Descriptor directory, file;
  directory.reset(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  file.reset(
      openat(directory.get(), "capture-request", O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  struct stat status;
  // An empty one is still being written.
  if (fstat(file.get(), &status) != 0 || status.st_size == 0) return std::nullopt;
  if (!S_ISREG(status.st_mode) || status.st_uid != geteuid() ||
      status.st_mode & (S_IWGRP | S_IWOTH)) {
    return refused("is not a file that only the job's user can write");
  }
  std::string text(kMostRequestBytes, 0);
  text.resize(std::max<ssize_t>(read(file.get(), text.data(), text.size()), 0));
  return text.empty() || text.back() != '\n' ? refused("is malformed") : parsed(text);
}

}  // namespace pynvmlx::recording
