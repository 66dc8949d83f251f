#include "recording/secrets.h"

#include <iterator>
#include <vector>

#include "recording/pattern.h"
#include "secret_patterns.h"

namespace pynvmlx::recording {
namespace {

using namespace secret_patterns;

struct Patterns {
  const std::vector<Pattern> everywhere{std::begin(kEverywhere), std::end(kEverywhere)};
  const std::vector<Pattern> unquoted{std::begin(kUnquoted), std::end(kUnquoted)};
  const Pattern literal{kLiteral};
};

// They are never destroyed, since the recorder still writes while the process exits.
const Patterns& patterns() {
  static const Patterns* const compiled = new Patterns;
  return *compiled;
}

std::string masked(std::string_view text, const std::vector<Pattern>& secrets) {
  std::string result(text);
  for (const Pattern& secret : secrets) {
    result = secret.replace_groups(result, [](std::string_view) { return kMask; });
  }
  return result;
}

}  // namespace

std::string mask_command(std::string_view line) {
  return masked(masked(line, patterns().everywhere), patterns().unquoted);
}

std::string mask_source(std::string_view line) {
  return patterns().literal.replace_groups(
      masked(line, patterns().everywhere),
      [](std::string_view literal) { return masked(literal, patterns().unquoted); });
}

}  // namespace pynvmlx::recording
