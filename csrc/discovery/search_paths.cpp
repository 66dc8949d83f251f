#include "discovery/search_paths.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <link.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <mutex>

#include "build_config.h"

namespace pynvmlx::discovery {
namespace {

namespace fs = std::filesystem;

#if defined(__aarch64__)
const std::string kTriplet = "aarch64-linux-gnu";
#else
const std::string kTriplet = "x86_64-linux-gnu";
#endif

std::mutex settings_mutex;
std::vector<std::string> package_folders, suggested_folders;
std::string system_root;

void add(SearchPaths& search_paths, const std::string& folder, const std::string& source) {
  if (!folder.empty() && folder.front() == '/') search_paths.push_back({folder, source});
}

void add_list(SearchPaths& search_paths, const char* list, const std::string& source) {
  const std::string text = list ? list : "";
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find_first_of(":;", start), text.size());
    add(search_paths, text.substr(start, end - start), source);
    start = end + 1;
  }
}

// Last name first, which among versioned folders is the newest.
std::vector<std::string> expand_system_pattern(const std::string& pattern) {
  std::vector<std::string> paths;
  glob_t found{};
  if (glob(system_path(pattern).c_str(), GLOB_NOCHECK, nullptr, &found) == 0) {
    for (size_t i = found.gl_pathc; i > 0; --i) paths.emplace_back(found.gl_pathv[i - 1]);
  }
  globfree(&found);
  return paths;
}

void add_toolkit(SearchPaths& search_paths, const std::string& home, const std::string& source) {
  if (home.empty()) return;
  for (const char* folder : {"/lib64", "/lib", "/extras/CUPTI/lib64", "/targets/x86_64-linux/lib",
                             "/targets/sbsa-linux/lib"}) {
    add(search_paths, home + folder, source);
  }
}

// Every version of the cache's format keeps whole paths as plain C strings.
void add_loader_cache(SearchPaths& search_paths, const std::string& stem) {
  const std::string cache = read_file(system_path("/etc/ld.so.cache"));
  const std::string needle = "/" + stem;
  for (size_t at = cache.find(needle); at != std::string::npos; at = cache.find(needle, at + 1)) {
    const size_t start = cache.find('/', cache.rfind('\0', at) + 1);
    add(search_paths, system_path(cache.substr(start, at - start)), "the loader's cache");
  }
}

}  // namespace

void set_package_folders(std::vector<std::string> folders) {
  std::lock_guard lock(settings_mutex);
  package_folders = std::move(folders);
}

void suggest_package_folders(std::vector<std::string> folders) {
  std::lock_guard lock(settings_mutex);
  suggested_folders = std::move(folders);
}

void set_system_root(std::string root) {
  std::lock_guard lock(settings_mutex);
  system_root = std::move(root);
}

std::string system_path(const std::string& path) {
  std::lock_guard lock(settings_mutex);
  return system_root + path;
}

SearchPaths wheel_paths() {
  std::unique_lock lock(settings_mutex);
  std::vector<std::string> folders = package_folders;
  const bool has_own = !folders.empty();
  folders.insert(folders.end(), suggested_folders.begin(), suggested_folders.end());
  lock.unlock();
  if (!has_own) folders.push_back(fs::path(core_library_path()).parent_path().parent_path());
  SearchPaths search_paths;
  for (const char* wheel : {"/nvidia/cu13/lib", "/nvidia/cuda_cupti/lib"}) {
    for (const auto& folder : folders) add(search_paths, folder + wheel, "an installed wheel");
  }
  return search_paths;
}

// We follow the loader's order ourselves, because letting it search would load whatever comes
// first: a stub, or a file in the working directory when LD_LIBRARY_PATH has an empty entry.
SearchPaths loader_paths(const std::string& stem) {
  SearchPaths search_paths;
  add_list(search_paths, std::getenv("LD_LIBRARY_PATH"), "LD_LIBRARY_PATH");
  add_loader_cache(search_paths, stem);
  for (const std::string prefix : {"/usr", ""}) {
    for (const std::string& folder : {"/lib/" + kTriplet, std::string("/lib64"), {"/lib"}}) {
      add(search_paths, system_path(prefix + folder), "the loader's folders");
    }
  }
  return search_paths;
}

SearchPaths hinted_paths() {
  SearchPaths search_paths;
  add_list(search_paths, kLibraryHints, "LDFLAGS at build time");
  return search_paths;
}

SearchPaths toolkit_paths() {
  SearchPaths search_paths;
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"}) {
    if (const char* home = std::getenv(variable)) add_toolkit(search_paths, home, variable);
  }
  for (const char* pattern : {"/usr/local/cuda", "/usr/local/cuda-[0-9]*", "/opt/cuda"}) {
    for (const auto& home : expand_system_pattern(pattern))
      add_toolkit(search_paths, home, "a toolkit");
  }
  return search_paths;
}

SearchPaths driver_paths() {
  const std::string patterns[] = {
      "/usr/lib/wsl/lib",
      "/usr/local/nvidia/lib64",
      "/usr/local/nvidia/lib",
      "/run/nvidia/driver/usr/lib/" + kTriplet,
      "/run/nvidia/driver/usr/lib64",
      "/.singularity.d/libs",
      "/home/kubernetes/bin/nvidia/lib64",
      "/usr/lib64/nvidia",
      "/usr/lib64-nvidia",
      "/usr/lib/nvidia",
      "/usr/lib/nvidia-[0-9]*",
      "/usr/lib/" + kTriplet + "/nvidia",
      "/usr/lib/" + kTriplet + "/nvidia/current",
      "/run/opengl-driver/lib",
      "/cm/local/apps/cuda/libs/current/lib64",
  };
  SearchPaths search_paths;
  for (const auto& pattern : patterns) {
    for (const auto& folder : expand_system_pattern(pattern)) {
      add(search_paths, folder, "a home of the driver");
    }
  }
  return search_paths;
}

std::vector<std::string> loaded_libraries() {
  std::vector<std::string> paths;
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* out) {
        try {
          static_cast<std::vector<std::string>*>(out)->emplace_back(library->dlpi_name);
          return 0;
        } catch (const std::bad_alloc&) {
          return 1;
        }
      },
      &paths);
  return paths;
}

std::string core_library_path() {
  Dl_info info{};
  dladdr(reinterpret_cast<void*>(&core_library_path), &info);
  std::error_code error;
  const fs::path path = fs::canonical(info.dli_fname, error);
  return error ? info.dli_fname : path.string();
}

std::string read_file(const std::string& path) {
  std::string content;
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return content;
  char piece[16384];
  for (ssize_t size; (size = read(file, piece, sizeof piece)) > 0;) content.append(piece, size);
  close(file);
  return content;
}

std::vector<std::string> command_words(const std::string& pid) {
  std::string line = read_file("/proc/" + pid + "/cmdline");
  // A program that has retitled itself leaves a run of zeros behind.
  line.erase(line.find_last_not_of('\0') + 1);
  std::vector<std::string> words;
  for (size_t start = 0; start < line.size(); start += words.back().size() + 1) {
    words.emplace_back(&line[start]);
  }
  return words;
}

std::vector<std::string> starting_folders() {
  std::vector<std::string> folders{"/proc/" + process_field("self", 4) + "/cwd"};
  if (const char* told = std::getenv("PWD")) folders.push_back(told);
  return folders;
}

std::string process_field(const std::string& pid, int number) {
  const std::string fields = read_file("/proc/" + pid + "/stat");
  size_t at = fields.rfind(')');  // Field 2 is a name in brackets that may hold anything.
  for (int field = 2; field < number && at != fields.npos; ++field) at = fields.find(' ', at + 1);
  return at == fields.npos ? "" : fields.substr(at + 1, fields.find(' ', at + 1) - at - 1);
}

}  // namespace pynvmlx::discovery
