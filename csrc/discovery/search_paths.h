#pragma once

#include <string>
#include <vector>

namespace pynvmlx::discovery {

// A folder that may hold a library, and why we look there.
struct SearchPath {
  std::string folder;
  std::string source;
};
using SearchPaths = std::vector<SearchPath>;

// The folders in which Python packages live. The core alone knows only the one that holds itself.
void set_package_folders(std::vector<std::string> folders);

// More of them, which come after those: the folders of the Python that ran `pynvmlx record`.
void suggest_package_folders(std::vector<std::string> folders);

// Puts every system path (the loader's folders, the driver's homes, /proc) under another root.
void set_system_root(std::string root);
std::string system_path(const std::string& path);

// Each of these lists only absolute folders, so the working directory is never searched.
SearchPaths wheel_paths();
SearchPaths loader_paths(const std::string& stem);
SearchPaths hinted_paths();
SearchPaths toolkit_paths();
SearchPaths driver_paths();

// The paths of all the shared libraries in this process.
std::vector<std::string> loaded_libraries();
std::string core_library_path();

// Empty if the file cannot be read.
std::string read_file(const std::string& path);

// A process's program and arguments.
std::vector<std::string> command_words(const std::string& pid = "self");

// Where this process began, as far as it can be told once it has changed its working directory.
// There are several guesses, any of which may be wrong.
std::vector<std::string> starting_folders();

// A field of /proc/PID/stat, from the third on; empty if it cannot be read.
std::string process_field(const std::string& pid, int number);

}  // namespace pynvmlx::discovery
