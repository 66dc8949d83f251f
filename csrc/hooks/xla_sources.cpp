#include "hooks/xla_sources.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <optional>

namespace pynvmlx::hooks::xla {
namespace {

using Text = std::string_view;

// A stack that ends in an operation. XLA has cut off the start of the name that all of them share.
struct Leaf {
  Lines lines;
  std::string op_name;
};

using Leaves = std::vector<const Leaf*>;

struct Operation {
  Text opcode, op_name;
  double elements = 1;
  bool has_reducer = false;
};

// Removes the text up to the separator, and that too.
Text take_until(Text& text, char separator) {
  const Text head = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(head.size() + 1, text.size()));
  return head;
}

template <class Number>
bool take_number(Text& text, Number& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error == std::errc()) text.remove_prefix(end - text.data());
  return error == std::errc();
}

bool take_character(Text& text, char character) {
  if (text.empty() || text.front() != character) return false;
  text.remove_prefix(1);
  return true;
}

std::string unescaped(Text text) {
  std::string plain;
  while (!text.empty()) {
    const Text start = text.substr(0, 4);
    const bool is_escape = start == "&lt;" || start == "&gt;";
    plain += !is_escape ? text[0] : start[1] == 'l' ? '<' : '>';
    text.remove_prefix(is_escape ? 4 : 1);
  }
  return plain;
}

// Reads `file:line:column[function] op_name`, and leaves the op_name. A file's name may have
// colons.
std::optional<Line> take_line(Text& row) {
  for (size_t colon = row.find(':'); colon != row.npos; colon = row.find(':', colon + 1)) {
    Text rest = row.substr(colon + 1);
    int number, column;
    if (!take_number(rest, number) || (take_character(rest, ':') && !take_number(rest, column)) ||
        !take_character(rest, '[')) {
      continue;
    }
    Line line{unescaped(row.substr(0, colon)), unescaped(take_until(rest, ']')), number};
    take_character(row = rest, ' ');
    return line;
  }
  return std::nullopt;
}

// There are none if a row cannot be read.
std::vector<Leaf> leaves_of(const ThunkText& text, Lines& common) {
  for (Text rows = text.common_lines; !rows.empty();) {
    Text row = take_until(rows, '\n');
    if (const auto line = take_line(row)) common.push_back(*line);
  }
  std::vector<Leaf> leaves;
  Lines path = common;
  for (Text rows = text.locations; !rows.empty();) {
    Text row = take_until(rows, '\n');
    if (row.empty()) continue;
    const size_t depth = common.size() + take_until(row, ' ').size();
    const auto line = take_line(row);
    if (!line || depth == common.size() || depth > path.size() + 1)
      return common.clear(), std::vector<Leaf>();
    if (depth > path.size() && !leaves.empty() && leaves.back().op_name.empty()) leaves.pop_back();
    path.resize(depth - 1);
    path.push_back(*line);
    leaves.push_back({path, unescaped(row)});
  }
  return leaves;
}

// Reads `name = f32[8,4]{1,0} opcode(operands), metadata={op_name="..."}`.
Operation operation_of(Text row) {
  Operation operation;
  if (const size_t start = row.find("op_name=\""); start != row.npos) {
    Text rest = row.substr(start + 9);
    operation.op_name = take_until(rest, '"');
  }
  operation.has_reducer = row.find("to_apply=") != row.npos;
  take_until(row, '=');
  take_character(row, ' ');
  Text shape = row;
  take_until(shape, '[');
  for (int64_t size; take_number(shape, size); take_character(shape, ','))
    operation.elements *= size;
  for (int depth = 0; !row.empty() && (depth > 0 || row.front() != ' '); row.remove_prefix(1)) {
    depth += (row.front() == '(') - (row.front() == ')');
  }
  take_character(row, ' ');
  operation.opcode = take_until(row, '(');
  return operation;
}

// A fusion is named after its last operation, which may be trivial beside a reduction before it.
std::pair<int, double> work_of(const Operation& operation) {
  const auto is_any = [&](std::initializer_list<Text> opcodes) {
    return std::find(opcodes.begin(), opcodes.end(), operation.opcode) != opcodes.end();
  };
  const int rank = is_any({"dot", "scaled-dot", "ragged-dot", "convolution"}) ? 3
                   : is_any({"reduce", "reduce-window", "scatter", "sort"})   ? 2
                   : is_any({"parameter", "constant", "broadcast", "bitcast", "reshape", "iota",
                             "tuple", "get-tuple-element", "dynamic-update-slice"})
                       ? 0
                       : 1;
  return {rank, operation.elements};
}

// The leaves with the longest end of that name.
Leaves leaves_named(const std::vector<Leaf>& leaves, Text name) {
  Leaves found;
  for (const Leaf& leaf : leaves) {
    const size_t size = leaf.op_name.size();
    if (name.empty() || size > name.size() || name.substr(name.size() - size) != leaf.op_name)
      continue;
    if (size != 0 && size != name.size() && name[name.size() - size - 1] != '/') continue;
    if (!found.empty() && found[0]->op_name.size() < size) found.clear();
    if (found.empty() || found[0]->op_name.size() == size) found.push_back(&leaf);
  }
  return found;
}

size_t count_shared(const Lines& a, const Lines& b) {
  return std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first - a.begin();
}

// The one leaf that is nearer than all others to one of `certain`, or null if there is none.
const Leaf* nearest(const Leaves& leaves, const Leaves& certain) {
  const Leaf* best = nullptr;
  size_t most = 0;
  for (const Leaf* leaf : leaves) {
    size_t score = 1;
    for (const Leaf* other : certain) {
      const Lines &a = leaf->lines, &b = other->lines;
      const size_t shared = count_shared(a, b);
      const bool is_in_same_call =
          shared < std::min(a.size(), b.size()) && a[shared].is_in_function_of(b[shared]);
      score = std::max(score, 1 + 2 * shared + is_in_same_call);
    }
    if (score > most) best = leaf;
    if (score == most && best && best->lines != leaf->lines) best = nullptr;
    most = std::max(most, score);
  }
  return best;
}

// The heaviest first. Of equal ones the last comes first, and a fusion itself after them all.
std::vector<Operation> operations_of(const ThunkText& text) {
  std::vector<Operation> operations{operation_of(text.instruction)};
  for (Text rows = operations[0].opcode == "fusion" ? text.called : ""; !rows.empty();) {
    const Operation operation = operation_of(take_until(rows, '\n'));
    // A constant's line is that of any user of its value.
    if (!operation.op_name.empty() && operation.opcode != "constant")
      operations.push_back(operation);
  }
  std::reverse(operations.begin(), operations.end());
  std::stable_sort(operations.begin(), operations.end() - 1,
                   [](const auto& a, const auto& b) { return work_of(a) > work_of(b); });
  return operations;
}

}  // namespace

// Only its name ties an operation to a leaf, and several lines may have operations of one name.
// Worse, XLA merges equal reducers, and each brings the line of one of its users into the trees of
// all. So the leaves of a reduction's name are in doubt, and the nearest to the others is taken.
Sources sources_of(const ThunkText& text) {
  Sources sources;
  const std::vector<Leaf> leaves = leaves_of(text, sources.main);
  sources.common = sources.main.size();
  const std::vector<Operation> operations = operations_of(text);
  sources.op_name = operations[0].op_name;

  std::vector<Text> names;
  std::map<Text, bool> is_in_doubt;
  for (const Operation& operation : operations) {
    if (!is_in_doubt.count(operation.op_name)) names.push_back(operation.op_name);
    is_in_doubt[operation.op_name] |= operation.has_reducer;
  }
  std::vector<Leaves> named;
  Leaves certain;
  for (const Text name : names) {
    const Leaves& own = named.emplace_back(leaves_named(leaves, name));
    if (own.size() == 1 || !is_in_doubt[name])
      certain.insert(certain.end(), own.begin(), own.end());
  }
  for (const Leaf* leaf : operations.size() > 1 ? certain : Leaves())
    sources.others.push_back(leaf->lines);

  for (size_t i = 0; i < names.size(); ++i) {
    Leaves others;
    std::copy_if(certain.begin(), certain.end(), std::back_inserter(others), [&](const Leaf* leaf) {
      return !named[i].empty() && leaf->op_name != named[i][0]->op_name;
    });
    const Leaf* main = nearest(named[i], others);
    if (!main && !named[i].empty() && !is_in_doubt[names[i]]) main = named[i].back();
    if (main) return sources.main = main->lines, sources;
  }
  if (!leaves.empty()) sources.main = leaves[0].lines;
  for (const Leaf& leaf : leaves) sources.main.resize(count_shared(sources.main, leaf.lines));
  return sources;
}

}  // namespace pynvmlx::hooks::xla
