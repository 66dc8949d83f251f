#include "recording/chunks.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/clock.h"
#include "base/error.h"
#include "recording/json.h"

namespace pynvmlx::recording {
namespace {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "numbers are written as they are held");

constexpr uint32_t kVersion = 1, kStored = 0, kZlib = 1;

using Values = std::vector<int64_t>;

struct Span {
  int64_t first_ns = 0, last_ns = 0;
};

// The system's zlib is opened at run time, so that building needs no development package.
template <class Function>
Function* from_zlib(const char* name) {
  void* library = dlopen("libz.so.1", RTLD_NOW | RTLD_LOCAL);
  void* function = library ? dlsym(library, name) : nullptr;
  if (function) return reinterpret_cast<Function*>(function);
  throw Error(ErrorKind::kLibraryNotFound,
              "Recording needs zlib (libz.so.1), which was not found. Install the system's zlib "
              "package, or add its folder to LD_LIBRARY_PATH.");
}

uint32_t crc32(std::string_view data) {
  static const auto checksum =
      from_zlib<unsigned long(unsigned long, const char*, unsigned)>("crc32");
  return checksum(0, data.data(), data.size());
}

// Empty if compressing would not make it shorter.
std::string compressed(std::string_view raw) {
  static const auto compress =
      from_zlib<int(char*, unsigned long*, const char*, unsigned long, int)>("compress2");
  std::string packed(raw.size(), '\0');
  unsigned long size = packed.size();
  constexpr int kFastest = 1;
  if (compress(packed.data(), &size, raw.data(), raw.size(), kFastest) != 0) size = 0;
  packed.resize(size);
  return packed;
}

template <class Number>
void append(std::string& bytes, Number number) {
  bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
}

std::string chunk(const char* kind, uint64_t source, std::string_view body, size_t rows,
                  Span span) {
  const std::string packed = body.empty() ? "" : compressed(body);
  const std::string_view stored = packed.empty() ? body : packed;
  std::string bytes = std::string("\xf5pnc") + kind;
  bytes.resize(20);
  append(bytes, source);
  append(bytes, span.first_ns);
  append(bytes, span.last_ns);
  append<uint32_t>(bytes, rows);
  append(bytes, packed.empty() ? kStored : kZlib);
  append<uint32_t>(bytes, body.size());
  append<uint32_t>(bytes, stored.size());
  append(bytes, crc32(stored));
  append(bytes, crc32(bytes));
  return bytes += stored;
}

class Rows {
 public:
  Rows(const Layout& layout, const char* data, size_t count)
      : layout_(layout), data_(data), count_(count) {}

  // Empty if there is no such column. A float is taken as the integer that has its bits.
  Values operator[](std::string_view name) const {
    for (const Column& column : layout_.columns) {
      if (column.name != name) continue;
      return column.type[1] == '4' ? gather<int32_t>(column) : gather<int64_t>(column);
    }
    return {};
  }

  Span span() const {
    if (count_ == 0) return {};
    Values starts = (*this)["time_ns"], ends = starts;
    if (starts.empty()) {
      starts = (*this)["start_ns"];
      ends = (*this)["end_ns"];
      if (starts.empty() || ends.empty()) return {0, kNever};
      const Values launches = (*this)["launch_ns"];
      for (size_t row = 0; row < count_; ++row) {
        if (starts[row] < 0 && !launches.empty()) starts[row] = launches[row];
        if (ends[row] < 0) ends[row] = kNever;
      }
    }
    return {*std::min_element(starts.begin(), starts.end()),
            *std::max_element(ends.begin(), ends.end())};
  }

 private:
  template <class Number>
  Values gather(const Column& column) const {
    Values values(count_);
    for (size_t row = 0; row < count_; ++row) {
      Number value;
      std::memcpy(&value, data_ + row * layout_.row_bytes + column.offset, sizeof value);
      values[row] = value;
    }
    return values;
  }

  const Layout& layout_;
  const char* const data_;
  const size_t count_;
};

// It wraps around, as the reader's sums do.
int64_t minus(int64_t a, int64_t b) { return uint64_t(a) - uint64_t(b); }

// Appends the column's bytes to `planes`, and returns its description.
json::Object encode(const Column& column, const Rows& rows, std::string& planes) {
  json::Object description;
  description.set("name", column.name).set("type", column.type);
  Values values = rows[column.name];
  if (column.after) {
    description.set("after", column.after);
    const Values bases = rows[column.after];
    std::transform(values.begin(), values.end(), bases.begin(), values.begin(), minus);
  } else if (column.as_steps) {
    int64_t previous = values[0];
    description.set("steps_from", previous);
    for (int64_t& value : values) value = minus(value, std::exchange(previous, value));
  }
  const auto [lowest, highest] = std::minmax_element(values.begin(), values.end());
  const int64_t least = *lowest;
  const uint64_t spread = minus(*highest, least);
  int width = planes.empty();  // The format wants at least one byte a row.
  while (width < 8 && spread >> 8 * width) ++width;
  for (int byte = 0; byte < width; ++byte) {
    planes.resize(planes.size() + values.size());
    std::transform(values.begin(), values.end(), planes.end() - values.size(),
                   [&](int64_t value) { return char(uint64_t(minus(value, least)) >> 8 * byte); });
  }
  return description.set("least", least).set("width", width);
}

}  // namespace

std::string file_header() {
  std::string bytes = "\x89PNX\r\n\x1a\n";
  append(bytes, kVersion);
  append(bytes, crc32(bytes));
  return bytes;
}

std::string text_chunk(const char* kind, uint64_t source, std::string_view body) {
  return chunk(kind, source, body, 0, {});
}

std::string rows_chunk(const char* kind, uint64_t source, const Layout& layout, const char* data,
                       size_t count) {
  const Rows rows(layout, data, count);
  json::List columns;
  std::string planes;
  for (const Column& column : layout.columns) {
    if (count > 0) columns.add(encode(column, rows, planes).text());
  }
  const std::string body = json::Object().set("columns", columns).text() + '\n' + planes;
  return chunk(kind, source, body, count, rows.span());
}

}  // namespace pynvmlx::recording
