#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// Just enough to write the JSON of a recording.
namespace pynvmlx::recording::json {

// Bytes that are not UTF-8 pass as they are; the reader replaces them.
inline std::string quote(std::string_view text) {
  std::string quoted = "\"";
  for (const unsigned char byte : text) {
    if (byte < 0x20 || byte == '"' || byte == '\\') {
      quoted += {'\\', 'u', '0', '0', "0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
    } else {
      quoted += static_cast<char>(byte);
    }
  }
  return quoted + '"';
}

class List {
 public:
  void add(const std::string& value) { (items_ += items_.empty() ? "" : ",") += value; }
  size_t bytes() const { return items_.size(); }
  std::string text(char open = '[', char close = ']') const { return open + items_ + close; }

 private:
  std::string items_;
};

class Object {
 public:
  Object& set(std::string_view key, int64_t value) { return put(key, std::to_string(value)); }
  Object& set(std::string_view key, std::string_view value) { return put(key, quote(value)); }
  Object& set(std::string_view key, const List& value) { return put(key, value.text()); }
  Object& set(std::string_view key, const Object& value) { return put(key, value.text()); }
  std::string text() const { return members_.text('{', '}'); }

 private:
  Object& put(std::string_view key, const std::string& value) {
    members_.add(quote(key) + ':' + value);
    return *this;
  }

  List members_;
};

}  // namespace pynvmlx::recording::json
