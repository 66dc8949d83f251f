#pragma once

#include <Python.h>

#include "base/error.h"

namespace pynvmlx {

// Sets the Python exception that stands for the C++ exception being handled.
inline void raise_python_error() {
  try {
    throw;
  } catch (const Error& error) {
    constexpr const char* kClasses[] = {"Error", "LibraryNotFoundError", "NVMLError", "CUPTIError",
                                        "ProfilerBusyError"};
    const char* name = kClasses[static_cast<int>(error.kind)];
    PyObject* module = PyImport_ImportModule("pynvmlx._base.errors");
    PyObject* message = module ? PyUnicode_DecodeFSDefault(error.what()) : nullptr;
    PyObject* exception = nullptr;
    if (message && error.function.empty()) {
      exception = PyObject_CallMethod(module, name, "(O)", message);
    } else if (message) {
      exception =
          PyObject_CallMethod(module, name, "Ois", message, error.status, error.function.c_str());
    }
    if (exception) PyErr_SetObject(reinterpret_cast<PyObject*>(Py_TYPE(exception)), exception);
    Py_XDECREF(exception);
    Py_XDECREF(message);
    Py_XDECREF(module);
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::invalid_argument& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
}

}  // namespace pynvmlx
