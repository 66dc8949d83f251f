#include "stacks/installed_files.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "discovery/search_paths.h"

namespace pynvmlx::stacks {
namespace {

namespace fs = std::filesystem;

template <typename Visit>
void for_each_part(std::string_view text, char separator, Visit visit) {
  for (size_t start = 0, end; start < text.size(); start = end + 1) {
    end = std::min(text.find(separator, start), text.size());
    if (end > start) visit(text.substr(start, end - start));
  }
}

}  // namespace

InstalledFiles::InstalledFiles() {
  const char* list = std::getenv("PYTHONPATH");
  for_each_part(list ? list : "", ':', [&](std::string_view folder) {
    std::error_code error;
    const fs::path path = (fs::absolute(folder, error) / "").lexically_normal();
    if (!error) add(path);
  });
}

void InstalledFiles::add(const std::string& path) {
  Folder folder{path, {}};
  std::error_code error, ignored;
  for (fs::directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error)) {
    const fs::path list = entry->path() / "RECORD";
    if (entry->path().extension() != ".dist-info" || !fs::is_regular_file(list, ignored)) continue;
    for_each_part(discovery::read_file(list), '\n', [&](std::string_view line) {
      folder.entries.emplace(line.substr(0, line.find_first_of("/,")));
    });
  }
  if (!folder.entries.empty()) folders_.push_back(std::move(folder));
}

void InstalledFiles::leave_out(const std::string& package) {
  for (Folder& folder : folders_) {
    folder.entries.erase(package);
    folder.entries.erase(package + ".py");
  }
}

bool InstalledFiles::holds(std::string_view file) const {
  return std::any_of(folders_.begin(), folders_.end(), [&](const Folder& folder) {
    if (file.rfind(folder.path, 0) != 0) return false;
    const std::string_view below = file.substr(folder.path.size());
    return folder.entries.count(below.substr(0, below.find('/'))) > 0;
  });
}

}  // namespace pynvmlx::stacks
