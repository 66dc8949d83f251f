#include "stacks/user_code.h"

#include <algorithm>
#include <filesystem>
#include <string>
#include <vector>

#include "discovery/search_paths.h"
#include "stacks/installed_files.h"

namespace pynvmlx::stacks {
namespace {

constexpr std::string_view kLibraryPlaces[] = {"/site-packages/", "/dist-packages/",
                                               "/lib/python3.",   "/lib64/python3.",
                                               "/torchinductor_", "/torch_compile_cache/"};

constexpr std::string_view kSystemRoots[] = {"/usr/include/",       "/usr/lib/",
                                             "/usr/local/include/", "/usr/local/cuda",
                                             "/opt/nvidia/",        "/opt/cuda/"};

// CUDA's headers, wherever the toolkit is.
constexpr std::string_view kToolkitPlaces[] = {
    "-linux/include/",  "/include/crt/",      "/include/cccl/",   "/include/cub/",
    "/include/thrust/", "/include/cuda/std/", "/include/cuda_fp", "/include/cuda_bf"};

constexpr std::string_view kTypedIn[] = {"<stdin", "<python-input", "<ipython-input", "<timed ",
                                         "<magic-timeit"};

// Under `python -m`, or as commands, these run the user's code, and are not it.
constexpr std::string_view kRunners[] = {
    "IPython", "accelerate", "coverage", "debugpy", "deepspeed", "ipykernel", "ipykernel_launcher",
    "ipdb",    "mpi4py",     "pynvmlx",  "pytest",  "_pytest",   "ray",       "torch"};

bool contains(std::string_view text, std::string_view part) { return text.find(part) != text.npos; }
bool begins(std::string_view text, std::string_view start) { return text.rfind(start, 0) == 0; }

template <typename Test, typename Parts>
bool fits_any(std::string_view text, Test test, const Parts& parts) {
  return std::any_of(std::begin(parts), std::end(parts),
                     [&](std::string_view part) { return test(text, part); });
}

// What Python was told to run: "-c", "-m" and the module, or a script.
std::string main_option(const std::vector<std::string>& words) {
  for (size_t i = 1; i < words.size(); ++i) {
    const std::string& word = words[i];
    if (!begins(word, "-")) return word;
    const size_t letter = word.find_first_of("cmWX");
    if (begins(word, "--") || letter == word.npos) continue;
    std::string value = word.substr(letter + 1);
    if (value.empty() && i + 1 < words.size()) value = words[++i];
    if (word[letter] == 'c') return "-c";
    if (word[letter] == 'm') return "-m" + value;
  }
  return {};
}

// The module that it calls, if the script is one that an installer wrote for a package's command.
std::string module_of_command(const std::string& script) {
  constexpr uintmax_t kLongestBytes = 1024;
  constexpr std::string_view kImport = "\nfrom ";
  std::error_code ignored;  // The size is then the greatest, as it is for a pipe.
  if (std::filesystem::file_size(script, ignored) > kLongestBytes) return {};
  const std::string text = discovery::read_file(script);
  const size_t at = text.find(kImport), start = at + kImport.size();
  const bool is_command = contains(text, "sys.argv[0] = ") && contains(text, "sys.exit(");
  return is_command && at != text.npos ? text.substr(start, text.find(' ', start) - start) : "";
}

bool is_from_multiprocessing(const std::vector<std::string>& words) {
  return std::any_of(words.begin(), words.end(), [](const std::string& word) {
    return contains(word, "from multiprocessing.spawn import") ||
           contains(word, "from multiprocessing.forkserver import");
  });
}

struct Process {
  Process() {
    std::vector<std::string> words = discovery::command_words();
    runs_users_string = main_option(words) == "-c" && !is_from_multiprocessing(words);
    for (std::string pid = "self"; is_from_multiprocessing(words);) {
      pid = discovery::process_field(pid, 4);  // Its parent.
      words = pid.empty() ? decltype(words)() : discovery::command_words(pid);
    }
    const std::string option = main_option(words);
    const std::string module = begins(option, "-m") ? option.substr(2) : find_command(option);
    const std::string package = module.substr(0, module.find('.'));
    if (!package.empty() && !std::count(std::begin(kRunners), std::end(kRunners), package)) {
      installed_main = {"-packages/" + package + "/", "-packages/" + package + ".py"};
      libraries.leave_out(package);
    }
  }

  std::string find_command(const std::string& script) {
    std::vector<std::string> folders = discovery::starting_folders();
    folders.insert(folders.begin(), ".");
    for (const std::string& folder : folders) {
      const std::filesystem::path path = std::filesystem::path(folder) / script;
      if (std::string module = module_of_command(path); !module.empty()) {
        std::error_code ignored;
        command = std::filesystem::canonical(path, ignored);
        command_name = std::filesystem::path(script).filename();
        return module;
      }
    }
    return {};
  }

  bool is_command(std::string_view file) const {
    std::error_code ignored;
    return !command.empty() && file.substr(file.rfind('/') + 1) == command_name &&
           std::filesystem::equivalent(file, command, ignored);
  }

  const std::string our_folder =
      std::filesystem::path(discovery::core_library_path()).lexically_normal().remove_filename();
  std::vector<std::string> installed_main;
  InstalledFiles libraries;
  std::string command, command_name;  // The installer's script, if one is run.
  bool runs_users_string;
};

const Process& process() {
  static const auto* process = new Process;
  return *process;
}

}  // namespace

// Wherever torch.compile's cache is, a file has a hash for its name, and its folder a part of that.
bool is_from_inductor(std::string_view file) {
  constexpr size_t kNameBytes = 55;
  if (file.size() < kNameBytes + 4) return false;
  const std::string_view end = file.substr(file.size() - kNameBytes - 4);
  return end.substr(3, 2) == "/c" && end[0] == '/' && end.substr(1, 2) == end.substr(5, 2);
}

void prepare_users_files() { process(); }

bool is_users_code(std::string_view file, std::string_view function) {
  // Libraries make such code too, as dataclasses do.
  if (file == "<string>") return process().runs_users_string && !begins(function, "__create_fn__");
  if (begins(file, "<")) return fits_any(file, begins, kTypedIn);
  if (begins(file, process().our_folder) || is_from_inductor(file)) return false;
  if (process().is_command(file) || process().libraries.holds(file)) return false;
  return fits_any(file, contains, process().installed_main) ||
         !fits_any(file, contains, kLibraryPlaces);
}

bool is_users_kernel_source(std::string_view file) {
  return !fits_any(file, begins, kSystemRoots) && !fits_any(file, contains, kToolkitPlaces) &&
         is_users_code(file, "");
}

}  // namespace pynvmlx::stacks
