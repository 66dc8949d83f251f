#pragma once

namespace pynvmlx::hooks {

// Makes a loaded library call `replacement` wherever it calls the function `name` through its table
// of imports. That includes calls to its own exported functions. Returns whether there was an
// entry.
bool redirect_import(void* library, const char* name, void* replacement);

}  // namespace pynvmlx::hooks
