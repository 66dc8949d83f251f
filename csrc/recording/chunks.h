#pragma once

// The bytes of a .pnx file, as docs/format.md specifies them.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "storage/column.h"

namespace pynvmlx::recording {

constexpr size_t kMostRowsInChunk = 1 << 16;

struct Layout {
  std::vector<Column> columns;
  size_t row_bytes;

  template <class Row>
  static Layout of() {
    const auto columns = Row::columns();
    return {{columns.begin(), columns.end()}, sizeof(Row)};
  }
};

std::string file_header();

// A chunk whose body is JSON, or nothing.
std::string text_chunk(const char* kind, uint64_t source, std::string_view body);

std::string rows_chunk(const char* kind, uint64_t source, const Layout& layout, const char* rows,
                       size_t count);

}  // namespace pynvmlx::recording
