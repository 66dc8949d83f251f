#include "discovery/search.h"

#include <dirent.h>
#include <dlfcn.h>
#include <string.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <set>

namespace pynvmlx::discovery {
namespace {

namespace fs = std::filesystem;

constexpr char kNotHere[] = "not here";

// Real drivers are megabytes long, so only small files are read.
constexpr uintmax_t kLargestStub = 512 << 10;

fs::path real_path(const std::string& path) {
  std::error_code error;
  const fs::path real = fs::canonical(path, error);
  return error ? fs::path(path) : real;
}

bool is_stub(const std::string& path) {
  if (real_path(path).parent_path().filename() == "stubs") return true;
  std::error_code error;
  return fs::file_size(path, error) <= kLargestStub &&
         read_file(path).find("is a stub library") != std::string::npos;
}

bool is_named(const std::string& file_name, const std::string& stem) {
  return file_name.compare(0, stem.size(), stem) == 0 &&
         file_name.find_first_not_of(".0123456789", stem.size()) == std::string::npos;
}

// The name that the loader would ask for comes first, then full versions, newest first, and last
// the bare name, which belongs to a development package.
void sort_by_preference(std::vector<std::string>& paths) {
  const auto rank = [](const std::string& name) {
    const std::string version = version_in_name(name);
    return version.empty() ? 2 : version.find('.') == std::string::npos ? 0 : 1;
  };
  std::stable_sort(paths.begin(), paths.end(), [&](const fs::path& a, const fs::path& b) {
    const std::string first = a.filename(), second = b.filename();
    if (rank(first) != rank(second)) return rank(first) < rank(second);
    return strverscmp(first.c_str(), second.c_str()) > 0;
  });
}

std::vector<std::string> files_in(const std::string& folder, const std::string& stem) {
  std::vector<std::string> paths;
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.c_str()), closedir);
  while (const dirent* entry = listing ? readdir(listing.get()) : nullptr) {
    if (is_named(entry->d_name, stem)) paths.push_back(fs::path(folder) / entry->d_name);
  }
  sort_by_preference(paths);
  return paths;
}

class Search {
 public:
  explicit Search(const Wanted& wanted) : wanted_(wanted) {}

  Report run() {
    const char* named = std::getenv(wanted_.variable.c_str());
    if (named && *named) {
      try_named(fs::absolute(named));
    } else if (!try_loaded()) {
      for (const SearchPath& search_path : wanted_.search_paths()) {
        if (try_folder(search_path)) break;
      }
    }
    return std::move(report_);
  }

 private:
  void try_named(const std::string& path) {
    std::error_code error;
    if (fs::is_directory(path, error)) {
      try_folder({path, wanted_.variable});
    } else {
      try_file(path, wanted_.variable);
    }
  }

  bool try_loaded() {
    std::vector<std::string> copies;
    for (const std::string& path : loaded_libraries()) {
      if (is_named(fs::path(path).filename(), wanted_.stem)) copies.push_back(path);
    }
    sort_by_preference(copies);
    return std::any_of(copies.begin(), copies.end(),
                       [&](const auto& path) { return try_file(path, "already loaded"); });
  }

  bool try_folder(const SearchPath& search_path) {
    if (!seen_.insert(real_path(search_path.folder)).second) return false;
    const auto paths = files_in(search_path.folder, wanted_.stem);
    if (paths.empty())
      report_.attempts.push_back({search_path.folder, search_path.source, kNotHere});
    return std::any_of(paths.begin(), paths.end(),
                       [&](const auto& path) { return try_file(path, search_path.source); });
  }

  bool try_file(const std::string& path, const std::string& source) {
    if (!seen_.insert(real_path(path)).second) return false;
    report_.attempts.push_back({path, source, judge(path)});
    if (report_.attempts.back().reason.empty()) report_.path = path;
    return !report_.path.empty();
  }

  std::string judge(const std::string& path) const {
    if (is_stub(path)) return "a stub for linking, not the real library";
    if (wanted_.screen) {
      std::string reason = wanted_.screen(fs::path(path).filename());
      if (!reason.empty()) return reason;
    }
    void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (!handle) return std::string("does not load: ") + dlerror();
    std::string reason = wanted_.adopt(handle, path);
    if (!reason.empty()) dlclose(handle);
    return reason;
  }

  const Wanted& wanted_;
  std::set<std::string> seen_;
  Report report_;
};

}  // namespace

std::string Report::describe() const {
  std::string text;
  for (const Attempt& attempt : attempts) {
    text += "\n  " + attempt.path + " (" + attempt.source + "): " + attempt.reason;
  }
  return text;
}

Report search(const Wanted& wanted) { return Search(wanted).run(); }

std::string version_in_name(const std::string& file_name) {
  const size_t at = file_name.find(".so.");
  return at == std::string::npos ? "" : file_name.substr(at + 4);
}

std::string real_file_name(const std::string& path) { return real_path(path).filename(); }

}  // namespace pynvmlx::discovery
