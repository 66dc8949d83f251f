#include "stacks/interpreter.h"

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <cstdio>
#include <cstring>
#include <filesystem>

#include "base/clock.h"
#include "base/python_host.h"
#include "base/threads.h"
#include "build_config.h"
#include "discovery/search_paths.h"
#include "stacks/memory.h"

namespace pynvmlx::stacks {
namespace {

std::atomic<int> visitors{0};
std::atomic<bool> is_closed{false};
thread_local bool has_closed = false;

using python_host::function;

Address symbol(const char* name) { return reinterpret_cast<Address>(dlsym(RTLD_DEFAULT, name)); }

int (*finalizing_test())() {
  auto* test = function<int()>("Py_IsFinalizing");
  return test ? test : function<int()>("_Py_IsFinalizing");
}

// Python calls this before it frees any thread's frames.
void close_at_exit(long, long) {
  has_closed = is_closed = true;
  for (const int64_t end = monotonic_ns() + kSecond; visitors > 0 && monotonic_ns() < end;) {
    sleep_for(50 * kMicrosecond);
  }
}

constexpr python_host::Hook kClosing{"import atexit; atexit.register(callback)", close_at_exit};

const Layout* load_layout(const std::string& version) {
  const auto path = std::filesystem::path(discovery::core_library_path())
                        .replace_filename("libpynvmlx-cpython-" + version + ".so");
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library ? dlsym(library, "pynvmlx_layout") : nullptr;
  return entry ? reinterpret_cast<decltype(&pynvmlx_layout)>(entry)() : nullptr;
}

}  // namespace

Interpreter::Interpreter(const Layout& layout)
    : layout(layout),
      code_type(symbol("PyCode_Type")),
      bytes_type(symbol("PyBytes_Type")),
      inside(symbol("PyEval_EvalCode")),
      this_thread_(function<void*()>("PyGILState_GetThisThreadState")),
      main_(function<void*()>("PyInterpreterState_Main")),
      first_thread_(function<void*(void*)>("PyInterpreterState_ThreadHead")),
      is_finalizing_(finalizing_test()) {
  pthread_atfork(nullptr, nullptr, [] { visitors = 0; });
  python_host::install(kClosing);
}

// Only ever called under the session's lock.
const Interpreter* Interpreter::find(std::string& problem) {
  static const Interpreter* found = nullptr;
  const auto is_initialised = function<int()>("Py_IsInitialized");
  if (found || !is_initialised) return found;
  if (!is_initialised()) {
    problem = "There are no Python stacks: the program started CUDA before its Python, if any.";
    return nullptr;
  }
  int major = 0, minor = 0;
  std::sscanf(function<const char*()>("Py_GetVersion")(), "%d.%d", &major, &minor);
  const std::string version = std::to_string(major) + "." + std::to_string(minor);
  // Only builds whose objects are laid out otherwise export these.
  const bool is_unusual =
      symbol("_Py_MergeZeroLocalRefcount") || (minor <= 12 && symbol("_Py_ForgetReference"));
  if (const Layout* layout = is_unusual ? nullptr : load_layout(version)) {
    return found = new Interpreter(*layout);
  }
  problem = "There are no Python stacks: ";
  if (is_unusual || major != 3 || minor < 10 || minor > 14) {
    problem += "they need CPython 3.10 to 3.14 with the GIL, and the program runs on " +
               (is_unusual ? "a special build of " + version : version) + ".";
  } else {
    problem += "the program runs on Python " + version + ", and this pynvmlx was built for " +
               kPythonVersion + ". Install pynvmlx for the program's Python, and use that one.";
  }
  return nullptr;
}

bool Interpreter::is_exiting() const { return is_closed || is_finalizing_(); }

Address Interpreter::main() const { return reinterpret_cast<Address>(main_()); }

Address Interpreter::first_thread() const {
  Address first = 0;
  if (void* state = main_(); state && layout.first_thread_offset == 0) {
    first = reinterpret_cast<Address>(first_thread_(state));
  } else if (state) {
    copy_safely({{reinterpret_cast<Address>(state) + layout.first_thread_offset, sizeof first}},
                &first);
  }
  return first;
}

Interpreter::Visit::Visit(const Interpreter& interpreter) {
  ++visitors;
  if (has_closed || !interpreter.is_exiting()) {
    thread_ = reinterpret_cast<Address>(interpreter.this_thread_());
  }
}

Interpreter::Visit::~Visit() { --visitors; }

}  // namespace pynvmlx::stacks
