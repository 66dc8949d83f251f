#include "base/python_host.h"

#include <initializer_list>

namespace pynvmlx::python_host {
namespace {

using Object = void*;

Object call_back(Object hook, Object arguments) {
  long first = 0, second = 0;
  const auto parse = function<int(Object, const char*, ...)>("PyArg_ParseTuple");
  if (!parse(arguments, "|ll", &first, &second)) return nullptr;
  static_cast<const Hook*>(function<void*(Object)>("PyLong_AsVoidPtr")(hook))
      ->callback(first, second);
  return function<Object(const char*, ...)>("Py_BuildValue")("");
}

bool run_source(void* hook) {
  constexpr int kTakesATuple = 1, kStatements = 257;
  static Method method{"pynvmlx_callback", call_back, kTakesATuple};
  const auto build = function<Object(const char*, ...)>("Py_BuildValue");
  const auto compile = function<Object(const char*, const char*, int)>("Py_CompileString");
  Object callback = nullptr, names = nullptr, code = nullptr, result = nullptr;
  const Object address = function<Object(void*)>("PyLong_FromVoidPtr")(hook);
  if (address) {
    callback = function<Object(void*, Object, Object)>("PyCFunction_NewEx")(&method, address, 0);
  }
  if (callback) {
    const Object builtins = function<Object()>("PyEval_GetBuiltins")();
    names = build("{sOsO}", "callback", callback, "__builtins__", builtins);
  }
  if (names) code = compile(static_cast<const Hook*>(hook)->source, "<pynvmlx>", kStatements);
  if (code)
    result = function<Object(Object, Object, Object)>("PyEval_EvalCode")(code, names, names);
  for (const Object each : {result, code, names, callback, address}) {
    function<void(Object)>("Py_DecRef")(each);
  }
  return result;
}

int run_pending(void* hook) {
  if (run_source(hook)) return 0;
  for (const char* ours : {"PyExc_ImportError", "PyExc_RecursionError", "PyExc_MemoryError"}) {
    if (function<int(Object)>("PyErr_ExceptionMatches")(*function<Object>(ours))) {
      function<void()>("PyErr_Clear")();
      return 0;
    }
  }
  return -1;  // A signal's handler raised meanwhile, and that is the program's exception.
}

}  // namespace

bool is_running() {
  const auto is_initialised = function<int()>("Py_IsInitialized");
  return is_initialised && is_initialised();
}

bool call_soon(int (*body)(void*), const void* argument) {
  const auto add = function<int(int (*)(void*), const void*)>("Py_AddPendingCall");
  return is_running() && add(body, argument) == 0;
}

void install(const Hook& hook) { call_soon(run_pending, &hook); }

void run(const Hook& hook) {
  if (!is_running() || !function<void*()>("PyGILState_GetThisThreadState")()) return;
  const int state = function<int()>("PyGILState_Ensure")();
  if (!run_source(const_cast<Hook*>(&hook))) {
    // There is no caller to raise it to, so Ctrl-C has to come again.
    const Object interrupt = *function<Object>("PyExc_KeyboardInterrupt");
    if (function<int(Object)>("PyErr_ExceptionMatches")(interrupt))
      function<void()>("PyErr_SetInterrupt")();
    function<void()>("PyErr_Clear")();
  }
  function<void(int)>("PyGILState_Release")(state);
}

}  // namespace pynvmlx::python_host
