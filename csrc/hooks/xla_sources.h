#pragma once

// Finds the source lines of an HLO instruction in the text that XLA gives to profilers.

#include <string>
#include <string_view>
#include <vector>

namespace pynvmlx::hooks::xla {

struct Line {
  std::string file, function;
  int number;

  bool is_in_function_of(const Line& other) const {
    return file == other.file && function == other.function;
  }
  bool operator==(const Line& other) const {
    return number == other.number && is_in_function_of(other);
  }
  bool operator!=(const Line& other) const { return !(*this == other); }
};

using Lines = std::vector<Line>;  // A stack, outermost first.

struct ThunkText {
  std::string_view instruction;
  // The stacks of all that it calls, merged into a tree. A row is like
  // `-- file:line:column[function] op_name`, with the op_name only where a stack ends.
  std::string_view locations;
  std::string_view called;        // For a fusion, its instructions.
  std::string_view common_lines;  // Those that all stacks of the module begin with.
};

struct Sources {
  Lines main;  // Of the operation that does the most work.
  std::string_view
      op_name;        // Its name, such as `jit(f)/transpose(jvp(Model))/Dense_0/dot_general`.
  size_t common = 0;  // How many of its lines all stacks of the module share.
  std::vector<Lines> others;  // Of a fusion's other operations.
};

Sources sources_of(const ThunkText& text);

}  // namespace pynvmlx::hooks::xla
