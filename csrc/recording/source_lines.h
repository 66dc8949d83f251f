#pragma once

#include <map>
#include <string>
#include <vector>

#include "stacks/stack_table.h"

namespace pynvmlx::recording {

// The text of lines in the program's source files. It keeps each file that it has read.
class SourceLines {
 public:
  // The user's own line, with secrets masked and without the space around it; empty if it cannot be
  // had. A file that has changed since the process began may no longer be what runs, and gives no
  // text. For a kernel's call in code that Inductor generated, it is the comment on its origin.
  std::string text(const stacks::Frame& frame);

 private:
  std::map<std::string, std::vector<std::string>> files_;
};

}  // namespace pynvmlx::recording
