#include "recording/pattern.h"

#include <algorithm>
#include <cstdint>

namespace pynvmlx::recording {

// The patterns are constants that Python has compiled too, so it looks for no syntax errors.
class Pattern::Parser {
 public:
  explicit Parser(std::string_view source) : rest_(source) {}

  // Up to and including the closing parenthesis.
  Node group(Node::Kind kind, bool ignores_case) {
    Node node{kind};
    node.alternatives.emplace_back();
    while (!rest_.empty() && !take(")")) {
      if (take("|")) {
        node.alternatives.emplace_back();
      } else if (take("(")) {
        add_group(node.alternatives.back(), ignores_case);
      } else {
        node.alternatives.back().push_back(repeated(bytes(ignores_case)));
      }
    }
    return node;
  }

 private:
  using Bytes = std::bitset<256>;

  bool take(std::string_view prefix) {
    if (rest_.substr(0, prefix.size()) != prefix) return false;
    rest_.remove_prefix(prefix.size());
    return true;
  }

  uint8_t next() {
    const uint8_t byte = rest_.front();
    rest_.remove_prefix(1);
    return byte;
  }

  void add_group(Sequence& sequence, bool ignores_case) {
    if (!take("?")) {
      sequence.insert(sequence.end(), {Node{Node::kCaptureStart}, group(Node::kGroup, ignores_case),
                                       Node{Node::kCaptureEnd}});
    } else if (const bool sets_flag = take("i:"); sets_flag || take(":")) {
      sequence.push_back(group(Node::kGroup, ignores_case || sets_flag));
      if (take("?")) sequence.back().alternatives.emplace_back();
    } else {
      const Node::Kind kind = take("<") ? Node::kLookbehind : Node::kLookahead;
      const bool is_negated = next() == '!';
      sequence.push_back(group(kind, ignores_case));
      sequence.back().is_negated = is_negated;
    }
  }

  static Bytes range(int first, int last) { return ~Bytes() >> (255 - last + first) << first; }

  Bytes item(bool is_in_class) {
    if (take("\\d")) return range('0', '9');
    if (take("\\n")) return Bytes().set('\n');
    if (take("\\s")) return range('\t', '\r').set(' ');
    if (take("\\w")) return (range('0', '9') | range('A', 'Z') | range('a', 'z')).set('_');
    take("\\");
    const uint8_t first = next();
    return range(first, is_in_class && rest_.substr(0, 2) != "-]" && take("-") ? next() : first);
  }

  Bytes bytes(bool ignores_case) {
    if (take(".")) return ~Bytes();
    const bool is_class = take("["), is_negated = is_class && take("^");
    Bytes set = item(is_class);
    while (is_class && !take("]")) set |= item(true);
    constexpr int kToLower = 'a' - 'A';
    if (ignores_case) {
      set |= (set & range('A', 'Z')) << kToLower | (set & range('a', 'z')) >> kToLower;
    }
    return is_negated ? ~set : set;
  }

  size_t number() {
    size_t value = 0;
    while (rest_.front() != ',' && rest_.front() != '}') value = 10 * value + next() - '0';
    return value;
  }

  Node repeated(const Bytes& set) {
    Node node{Node::kBytes, set};
    if (take("?")) {
      node.min = 0;
    } else if (const bool may_be_absent = take("*"); may_be_absent || take("+")) {
      node.min = may_be_absent ? 0 : 1;
      node.max = SIZE_MAX;
    } else if (take("{")) {
      node.min = number();
      node.max = take(",") ? number() : node.min;
      take("}");
    }
    node.is_lazy = take("?");
    return node;
  }

  std::string_view rest_;
};

class Pattern::Matcher {
 public:
  explicit Matcher(std::string_view text) : text_(text) {}

  bool matches(const Sequence& sequence, size_t at) { return matches({sequence, 0, nullptr}, at); }

  // Of the last match.
  size_t capture_start = 0, capture_end = 0, end = 0;

 private:
  // What is still to match: a sequence from an index on, and then what follows its group.
  struct Rest {
    const Sequence& sequence;
    size_t index;
    const Rest* outer;
  };

  // Of a lookbehind's contents, which Python requires to be fixed.
  static size_t width(const Sequence& sequence) {
    size_t total = 0;
    for (const Node& node : sequence) {
      if (node.kind == Node::kBytes) total += node.min;
      if (node.kind == Node::kGroup) total += width(node.alternatives.front());
    }
    return total;
  }

  bool repeats(const Node& node, const Rest& after, size_t at) {
    const size_t most = std::min(node.max, text_.size() - at);
    size_t count = 0;
    const auto extend = [&] { return count < most && node.bytes[uint8_t(text_[at + count])]; };
    for (; extend(); ++count) {
      if (node.is_lazy && count >= node.min && matches(after, at + count)) return true;
    }
    const size_t least = node.is_lazy ? std::max(node.min, count) : node.min;
    for (++count; count-- > least;) {
      if (matches(after, at + count)) return true;
    }
    return false;
  }

  bool sees(const Node& node, size_t at) {
    return std::any_of(node.alternatives.begin(), node.alternatives.end(), [&](const auto& each) {
      const size_t back = node.kind == Node::kLookbehind ? width(each) : 0;
      return back <= at && matches(each, at - back);
    });
  }

  bool matches(const Rest& rest, size_t at) {
    if (rest.index == rest.sequence.size()) {
      end = at;
      return !rest.outer || matches(*rest.outer, at);
    }
    const Node& node = rest.sequence[rest.index];
    const Rest after{rest.sequence, rest.index + 1, rest.outer};
    switch (node.kind) {
      case Node::kBytes:
        return repeats(node, after, at);
      case Node::kGroup:
        return std::any_of(node.alternatives.begin(), node.alternatives.end(),
                           [&](const Sequence& each) { return matches({each, 0, &after}, at); });
      case Node::kLookahead:
      case Node::kLookbehind:
        return sees(node, at) != node.is_negated && matches(after, at);
      default:
        if (!matches(after, at)) return false;
        (node.kind == Node::kCaptureStart ? capture_start : capture_end) = at;
        return true;
    }
  }

  const std::string_view text_;
};

Pattern::Pattern(std::string_view source) : root_{Parser(source).group(Node::kGroup, false)} {}

std::string Pattern::replace_groups(
    std::string_view text, const std::function<std::string(std::string_view)>& replacement) const {
  Matcher matcher(text);
  std::string result;
  size_t copied = 0;
  for (size_t at = 0; at < text.size();) {
    if (!matcher.matches(root_, at)) {
      ++at;
      continue;
    }
    const size_t start = matcher.capture_start;
    result += text.substr(copied, start - copied);
    result += replacement(text.substr(start, matcher.capture_end - start));
    copied = matcher.capture_end;
    at = matcher.end;
  }
  return result += text.substr(copied);
}

}  // namespace pynvmlx::recording
