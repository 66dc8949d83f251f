#pragma once

// Reads PyTorch's modules through Python's C interface. All of it needs the GIL, and none of it
// runs Python code.

#include <functional>
#include <string>

#include "base/python_host.h"
#include "stacks/cpython/layout.h"

namespace pynvmlx::stacks {

class ModuleWalk {
 public:
  using Object = void*;
  // It returns whether to go on to the module's children.
  using Visit = std::function<bool(Address module, const std::string& path)>;

  // The module that an argument is, or that it holds as a closure's cell. Otherwise 0.
  Address module_in(Address argument) const;

  // The module that torch.compile has wrapped in this one, or else this one.
  Address unwrapped(Address module) const;

  // Visits the modules of a tree level by level, and each only once. A module has the same path as
  // its wrapper.
  void visit_tree(Address root, const std::string& root_path, size_t most,
                  const Visit& visit) const;

  // Makes a weak reference, whose callback gets the module's address as an int, and must release
  // it.
  bool watch(Address module, Object (*on_death)(Object address, Object reference)) const;

 private:
#define PYTHON(member, name, ...) \
  std::add_pointer_t<__VA_ARGS__> member = python_host::function<__VA_ARGS__>(name)
  PYTHON(get_dict_, "PyObject_GenericGetDict", Object(Object, void*));
  PYTHON(get_item_, "PyDict_GetItemString", Object(Object, const char*));
  PYTHON(next_, "PyDict_Next", int(Object, ptrdiff_t*, Object*, Object*));
  PYTHON(as_utf8_, "PyUnicode_AsUTF8", const char*(Object));
  PYTHON(type_of_, "PyObject_Type", Object(Object));
  PYTHON(is_subtype_, "PyType_IsSubtype", int(Object, Object));
  PYTHON(content_of_cell_, "PyCell_Get", Object(Object));
  PYTHON(from_pointer_, "PyLong_FromVoidPtr", Object(void*));
  PYTHON(new_function_, "PyCFunction_NewEx", Object(void*, Object, Object));
  PYTHON(new_reference_, "PyWeakref_NewRef", Object(Object, Object));
  PYTHON(release_, "Py_DecRef", void(Object));
  PYTHON(clear_error_, "PyErr_Clear", void());
#undef PYTHON

  Object find_module_class() const;
  Object children_of(Address module) const;
  bool is_instance(Object object, Object type) const;

  const Object module_class_ = find_module_class();
  const Object cell_class_ = python_host::function<char>("PyCell_Type");
};

}  // namespace pynvmlx::stacks
