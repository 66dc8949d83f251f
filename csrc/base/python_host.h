#pragma once

// The Python that the core may find itself in. Nothing here depends on its version.

#include <dlfcn.h>

namespace pynvmlx::python_host {

// Null if the process has none of that name.
template <class Function>
Function* function(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

bool is_running();

// The main thread calls it between two instructions, as it does a signal's handler. Any thread may
// ask for that, without the GIL. False if no Python is running, or too many such calls wait.
bool call_soon(int (*body)(void*), const void* argument);

// A PyMethodDef.
struct Method {
  const char* name;
  void* (*body)(void* self, void* arguments);
  int flags;
  const char* doc = nullptr;
};

// Python source that arranges for `callback` to be called, which it knows by that name. It may pass
// two integers, which are otherwise 0.
struct Hook {
  const char* source;
  void (*callback)(long, long);
};

// Runs the source through call_soon(). The hook must last for ever.
void install(const Hook& hook);

// The same on the calling thread, which takes the GIL if it is a thread of Python.
void run(const Hook& hook);

}  // namespace pynvmlx::python_host
