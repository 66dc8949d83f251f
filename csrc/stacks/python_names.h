#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "stacks/frame_chain.h"
#include "stacks/module_names.h"
#include "stacks/stack_table.h"

namespace pynvmlx::stacks {

// Gives frames their functions, files and lines, and remembers them by their code's address.
//
// Without the GIL we can hold no reference, so a code object may have been freed and another put in
// its place. What is remembered is therefore compared with what is there, every time.
template <class Memory>
class PythonNames {
 public:
  PythonNames(const Interpreter& interpreter, Need need) : interpreter_(interpreter), need_(need) {}

  // Replaces `frames`. False if the chain does not hold together.
  bool name(const Chain& chain, std::vector<Id>& frames);

  // The code through which PyTorch's modules are called, or 0 if no chain has had it yet.
  Address module_call() const { return module_call_; }

  // Whether the last chain had a module that may get a name later.
  bool has_unnamed_module() const { return has_unnamed_module_; }

 private:
  struct Text {
    std::string bytes;
    size_t unit_bytes;
  };

  struct Code {
    Layout::Code header{};
    Text name, file, line_table;
    bool calls_module = false;
    std::unordered_map<intptr_t, Id> frames;  // By instruction.
    intptr_t last_instruction = -2;
    Id last_frame = kNone;
  };

  Code* code_at(Address address, size_t depth);
  bool is_still(const Code& code, const Layout::Code& header);
  bool learn(Address address, const Layout::Code& header, Code& code);
  bool read_header(Address address, Layout::Code& header);
  bool read_text(Address address, bool is_str, std::string_view& bytes, size_t& unit_bytes);
  Id frame_at(Code& code, intptr_t instruction);
  Id module_frame(Address module, module_names::Call caller);

  const Interpreter& interpreter_;
  const Need need_;
  Memory memory_;
  std::unordered_map<Address, Code> codes_;
  std::vector<std::pair<Address, Code*>> at_depth_;  // In the last chain that went so deep.
  std::vector<Address> first_arguments_;  // Of the calls so far in the chain that is being named.
  size_t bytes_ = 0;
  Address module_call_ = 0;
  bool has_unnamed_module_ = false;
};

}  // namespace pynvmlx::stacks
