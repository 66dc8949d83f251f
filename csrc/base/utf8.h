#pragma once

#include <cstdint>
#include <string>

namespace pynvmlx {

inline void append_utf8(std::string& text, uint32_t code) {
  if (code > 0x10FFFF) code = 0xFFFD;
  const int extra = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  constexpr unsigned kLead[] = {0x00, 0xC0, 0xE0, 0xF0};
  text += static_cast<char>(kLead[extra] | code >> (6 * extra));
  for (int i = extra - 1; i >= 0; --i) text += static_cast<char>(0x80 | (code >> (6 * i) & 0x3F));
}

}  // namespace pynvmlx
