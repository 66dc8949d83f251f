#pragma once

// The names of PyTorch's nn.Module objects, which a stack shows as frames of their own.

#include <string_view>
#include <vector>

#include "stacks/interpreter.h"
#include "stacks/stack_table.h"

namespace pynvmlx::stacks::module_names {

// Whether this is the function through which a module is called. Its first local is the module.
bool is_module_call(std::string_view file, std::string_view function);

struct Call {
  Address module = 0;
  Id frame = kNone;
};

// kNone unless the module has been named. `caller` is the module that is calling it, if any. One
// that is no part of its caller's model, such as a loss that a model makes, is named as its child.
Id frame_of(Address module, Call caller, Need need);

// Names a module and all below it. `owners` are the first arguments of the calls around it,
// outermost first, and last itself. Its parent may be among them without being called itself, as a
// LightningModule is. The calling thread's own frames must keep them all alive. False if it was not
// possible to ask.
//
// Only the GIL makes it safe to read a module's children, and a launch must never take that. So
// another thread does, and this one waits for a limited time.
bool learn(const Interpreter& interpreter, Address module, const std::vector<Address>& owners);

// For a module that cannot be named: a frame as for a root, which is named by its class.
Id frame_of_class(const char* name, Call caller);

// This changes whenever the module at that address is named, renamed or freed.
uint64_t version_of(Address module);

}  // namespace pynvmlx::stacks::module_names
