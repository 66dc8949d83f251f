#include "stacks/own_code.h"

#include <algorithm>
#include <filesystem>
#include <string>
#include <vector>

#include "discovery/places.h"

namespace pynvmlx::stacks {
namespace {

constexpr std::string_view kLibraryPlaces[] = {"/site-packages/", "/dist-packages/",
                                               "/lib/python3.",   "/lib64/python3.",
                                               "/torchinductor_", "/torch_compile_cache/"};

// Under `python -m` these run the user's code, and are not it.
constexpr std::string_view kRunners[] = {
    "IPython", "accelerate", "coverage", "debugpy", "deepspeed", "ipykernel", "ipykernel_launcher",
    "ipdb",    "mpi4py",     "pynvmlx",  "pytest",  "ray",       "torch"};

bool contains(std::string_view text, std::string_view part) { return text.find(part) != text.npos; }
bool begins(std::string_view text, std::string_view start) { return text.rfind(start, 0) == 0; }

// The package in `python -m package.module`, or nothing.
std::string main_package(const std::vector<std::string>& words) {
  for (size_t i = 1; i < words.size() && begins(words[i], "-"); ++i) {
    const std::string& word = words[i];
    const size_t letter = word.find_first_of("cmWX");
    if (begins(word, "--") || letter == word.npos) continue;
    std::string value = word.substr(letter + 1);
    if (value.empty() && i + 1 < words.size()) value = words[++i];
    if (word[letter] == 'c') break;
    if (word[letter] == 'm') return value.substr(0, value.find('.'));
  }
  return {};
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
    is_spawned = is_from_multiprocessing(words);
    for (std::string pid = "self"; is_from_multiprocessing(words);) {
      pid = discovery::process_field(pid, 4);  // Its parent.
      words = pid.empty() ? decltype(words)() : discovery::command_words(pid);
    }
    const std::string package = main_package(words);
    if (!package.empty() && !std::count(std::begin(kRunners), std::end(kRunners), package)) {
      installed_main = {"-packages/" + package + "/", "-packages/" + package + ".py"};
    }
  }

  const std::string our_folder =
      std::filesystem::path(discovery::core_library_path()).lexically_normal().remove_filename();
  std::vector<std::string> installed_main;
  bool is_spawned;  // Then the code of `python -c` is multiprocessing's.
};

const Process& process() {
  static const auto* process = new Process;
  return *process;
}

}  // namespace

void prepare_users_files() { process(); }

bool is_users_file(std::string_view file) {
  if (file == "<string>") return !process().is_spawned;
  if (begins(file, "<")) {
    return begins(file, "<stdin") || begins(file, "<ipython-input") ||
           begins(file, "<python-input");
  }
  const auto is_in = [&](const auto& places) {
    return std::any_of(std::begin(places), std::end(places),
                       [&](std::string_view place) { return contains(file, place); });
  };
  if (begins(file, process().our_folder)) return false;
  return is_in(process().installed_main) || !is_in(kLibraryPlaces);
}

}  // namespace pynvmlx::stacks
