#pragma once

#include <cstddef>

namespace pynvmlx {

// Where one column is in a row, and how a file stores it.
struct Column {
  const char* name;
  const char* type;  // "i4", "i8" or "f8".
  size_t offset;
  bool as_steps = false;        // As the difference from the row before.
  const char* after = nullptr;  // As the difference from this earlier column.
};

}  // namespace pynvmlx
