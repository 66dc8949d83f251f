#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace pynvmlx::recording {

// The text of lines in the program's source files. It keeps each file that it has read.
class SourceLines {
 public:
  // With secrets masked and without the space around it; empty if it cannot be had. A file that
  // has changed since the process began may no longer be what runs, and gives no text.
  std::string text(const std::string& path, int32_t line);

 private:
  std::map<std::string, std::vector<std::string>> files_;
};

}  // namespace pynvmlx::recording
