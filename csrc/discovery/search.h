#pragma once

#include <functional>
#include <string>
#include <vector>

#include "discovery/search_paths.h"

namespace pynvmlx::discovery {

// One file or folder that was tried. The chosen file has no `reason`.
struct Attempt {
  std::string path;
  std::string source;
  std::string reason;
};

struct Report {
  std::string path;  // Empty if nothing was chosen.
  std::vector<Attempt> attempts;

  // The attempts, as indented lines for an error message.
  std::string describe() const;
};

// The step of a search that a library has to pass; it returns why not, or nothing.
struct Wanted {
  std::string stem;      // "libcupti.so"
  std::string variable;  // Final when set.
  std::function<SearchPaths()> search_paths;
  // Judges a file by its real name, before it is loaded. May be empty.
  std::function<std::string(const std::string& file_name)> screen;
  // Judges a loaded library. One that passes stays loaded for good.
  std::function<std::string(void* handle, const std::string& path)> adopt;
};

Report search(const Wanted& wanted);

// "libnvidia-ml.so.535.54.03" gives "535.54.03".
std::string version_in_name(const std::string& file_name);
std::string real_file_name(const std::string& path);

}  // namespace pynvmlx::discovery
