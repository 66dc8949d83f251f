#include "hooks/xla_sources.h"

#include <algorithm>
#include <charconv>
#include <optional>

namespace pynvmlx::hooks::xla {
namespace {

using Text = std::string_view;

// A stack that ends in an operation. XLA has cut off the start of the name that all of them share.
struct Leaf {
  Lines lines;
  std::string op_name;
};

struct Operation {
  Text opcode, op_name;
  double elements = 1;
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

// The leaves with the longest end of that name. A reducer's own leaf has only the last part, and
// may come from any function that shares the reducer.
std::vector<const Leaf*> leaves_named(const std::vector<Leaf>& leaves, Text name) {
  std::vector<const Leaf*> found;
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

Lines shared_by(const std::vector<const Leaf*>& leaves) {
  Lines lines = leaves[0]->lines;
  for (const Leaf* leaf : leaves) {
    lines.erase(
        std::mismatch(lines.begin(), lines.end(), leaf->lines.begin(), leaf->lines.end()).first,
        lines.end());
  }
  return lines;
}

bool are_in_one_call(const std::vector<const Leaf*>& leaves) {
  const size_t shared = shared_by(leaves).size();
  return std::all_of(leaves.begin(), leaves.end(), [&](const Leaf* leaf) {
    return leaf->lines.size() <= shared + 1 &&
           leaf->lines.back().is_in_function_of(leaves[0]->lines.back());
  });
}

}  // namespace

Sources sources_of(const ThunkText& text) {
  Sources sources;
  const std::vector<Leaf> leaves = leaves_of(text, sources.main);
  std::vector<Operation> operations{operation_of(text.instruction)};
  const bool is_fusion = operations[0].opcode == "fusion";
  for (Text rows = is_fusion ? text.called : ""; !rows.empty();) {
    operations.push_back(operation_of(take_until(rows, '\n')));
  }
  // Of operations with the same work, the last comes first, and the fusion itself after them all.
  std::reverse(operations.begin(), operations.end());
  std::stable_sort(operations.begin(), operations.end() - 1,
                   [](const auto& a, const auto& b) { return work_of(a) > work_of(b); });
  const Leaf* main = nullptr;
  std::vector<const Leaf*> all;
  for (const Operation& operation : operations) {
    const std::vector<const Leaf*> named = leaves_named(leaves, operation.op_name);
    // Several lines may have an operation of one name, and nothing says which of them this is.
    if (!main && !named.empty() && are_in_one_call(named)) main = named.back();
    if (sources.op_name.empty()) sources.op_name = operation.op_name;
    if (operation.opcode == "constant") continue;  // Its line is that of any user of the value.
    for (const Leaf* leaf : named) {
      if (std::find(all.begin(), all.end(), leaf) == all.end()) all.push_back(leaf);
    }
  }
  if (main || !all.empty()) sources.main = main ? main->lines : shared_by(all);
  for (const Leaf* leaf : is_fusion ? all : decltype(all)()) sources.others.push_back(leaf->lines);
  return sources;
}

}  // namespace pynvmlx::hooks::xla
