#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace pynvmlx::stacks {

// What an installer put into folders of PYTHONPATH, as `pip install --target` does. Such a folder
// may hold the user's files too, so it goes by the lists that the installer left.
class InstalledFiles {
 public:
  InstalledFiles();

  // From now on this top-level package or module does not count.
  void leave_out(const std::string& package);

  bool holds(std::string_view file) const;

 private:
  struct Folder {
    std::string path;  // As it begins the names of its files, with the slash.
    std::set<std::string, std::less<>> entries;
  };

  void add(const std::string& folder);

  std::vector<Folder> folders_;
};

}  // namespace pynvmlx::stacks
