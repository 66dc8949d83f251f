// The core's masking as a filter. Each text ends with a zero byte, and so does each answer.

#include <iostream>

#include "recording/secrets.h"

int main(int, char** arguments) {
  using namespace pynvmlx::recording;
  const auto mask = std::string_view(arguments[1]) == "command" ? mask_command : mask_source;
  for (std::string text; std::getline(std::cin, text, '\0');) std::cout << mask(text) << '\0';
}
