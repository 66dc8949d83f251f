#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace pynvmlx::recording {

// The text of lines in the program's source files. It keeps each file that it has read.
class SourceLines {
 public:
  // A file that was changed after this time may no longer be what runs, and gives no text.
  explicit SourceLines(int64_t unchanged_since_ns) : unchanged_since_ns_(unchanged_since_ns) {}

  // Without the space around it; empty if it cannot be had.
  std::string text(const std::string& path, int32_t line);

 private:
  std::vector<std::string> read(const std::string& path) const;

  const int64_t unchanged_since_ns_;
  std::map<std::string, std::vector<std::string>> files_;
};

}  // namespace pynvmlx::recording
