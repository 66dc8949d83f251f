#pragma once

#include <string>
#include <string_view>

#include "base/utf8.h"

// The text that NVTX's callers pass, and the strings that they register.
namespace pynvmlx::tracing::nvtx {

inline std::string_view to_text(const char* text) { return text ? text : ""; }

inline std::string to_text(const wchar_t* text) {
  std::string utf8;
  for (; text && *text; ++text) append_utf8(utf8, *text);
  return utf8;
}

// The handle of a domain or a registered string is the address of its text, which lives for good.
const std::string* intern(std::string text);

inline std::string_view text_of_handle(const void* handle) {
  return handle ? std::string_view(*static_cast<const std::string*>(handle)) : "";
}

}  // namespace pynvmlx::tracing::nvtx
