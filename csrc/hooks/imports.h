#pragma once

namespace pynvmlx::hooks {

// Replaces a pointer in a library, even if the loader has made it read-only.
bool overwrite(void* slot, void* value);

// Makes a loaded library call `replacement` wherever it calls the function `name` through its table
// of imports. That includes calls to its own exported functions. Returns whether there was an
// entry.
bool redirect_import(void* library, const char* name, void* replacement);

}  // namespace pynvmlx::hooks
