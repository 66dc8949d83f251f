#pragma once

#include <bitset>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace pynvmlx::recording {

// A regular expression that means what it does in Python with re.ASCII and re.DOTALL. std::regex
// recurses for each character of the text; here the depth depends only on the pattern.
//
// It has classes, \d \n \s \w, alternatives, (?:) (?i:), lookahead and lookbehind. A single
// character or class takes any repeat, greedy or lazy, and a group takes only `?`. Exactly one
// capturing group must take part in a match, and no match may be empty.
class Pattern {
 public:
  explicit Pattern(std::string_view source);

  // The text with the captured group of each match replaced.
  std::string replace_groups(std::string_view text,
                             const std::function<std::string(std::string_view)>& replacement) const;

 private:
  struct Node;
  using Sequence = std::vector<Node>;
  struct Node {
    enum Kind { kBytes, kGroup, kLookahead, kLookbehind, kCaptureStart, kCaptureEnd } kind;
    std::bitset<256> bytes = {};
    size_t min = 1, max = 1;
    bool is_lazy = false, is_negated = false;
    std::vector<Sequence> alternatives = {};
  };
  class Parser;
  class Matcher;

  Sequence root_;
};

}  // namespace pynvmlx::recording
