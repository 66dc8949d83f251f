#pragma once

// How a binding calls NVML: without the GIL, and with its arguments checked against the header by
// the compiler. What returns an int gives -1, and what returns an object null, with an exception
// set.

#include <Python.h>

#include <cstdint>
#include <cstring>
#include <iterator>
#include <tuple>
#include <type_traits>
#include <utility>

#include "drivers/nvml_lists.h"
#include "drivers/nvml_versions.h"
#include "pynvmlx/_native/errors.h"

namespace pynvmlx::nvml {

[[gnu::cold, gnu::noinline]] inline int raise_status(nvmlReturn_t status, const char* function) {
  try {
    check(status, function);
  } catch (...) {
    raise_python_error();
  }
  return -1;
}

inline int checked(int status, const char* function) {
  return status == NVML_SUCCESS ? 0 : raise_status(nvmlReturn_t(status), function);
}

class WithoutGil {
 public:
  WithoutGil() : thread_(PyEval_SaveThread()) {}
  // Python may end a daemon thread in here by unwinding it.
  ~WithoutGil() noexcept(false) { PyEval_RestoreThread(thread_); }

 private:
  PyThreadState* thread_;
};

// Cython knows NVML's enums as unsigned ints, and its handles as void pointers.
template <class Parameter, class Given>
Parameter pass(Given given) {
  if constexpr (std::is_enum_v<Parameter> || std::is_same_v<Given, void*>) {
    return static_cast<Parameter>(given);
  } else if constexpr (std::is_enum_v<std::remove_pointer_t<Parameter>>) {
    static_assert(sizeof *given == sizeof(std::remove_pointer_t<Parameter>));
    return reinterpret_cast<Parameter>(given);
  } else if constexpr (std::is_same_v<Given, void**>) {
    static_assert(std::is_pointer_v<std::remove_pointer_t<Parameter>>);
    return reinterpret_cast<Parameter>(given);
  } else {
    return given;
  }
}

template <class Field, class Given>
void put(Field* field, Given given) {
  *field = pass<Field>(given);
}

template <class Struct>
Struct* zeroed(Struct* value) {
  return static_cast<Struct*>(std::memset(value, 0, sizeof *value));
}

template <class Struct>
Struct* versioned(Struct* value, unsigned version) {
  zeroed(value)->version = version;
  return value;
}

template <class... Parameters, class... Given>
nvmlReturn_t attempt(const Function<nvmlReturn_t(Parameters...)>& function, Given... given) {
  const WithoutGil unlocked;
  return function(pass<Parameters>(given)...);
}

template <class Signature, class... Given>
int call(const Function<Signature>& function, Given... given) {
  return checked(attempt(function, given...), function.name);
}

// For the queries that take under a microsecond, where releasing the GIL adds a tenth. The GIL is
// kept if the process has no other Python thread.
template <class... Parameters, class... Given>
nvmlReturn_t attempt_quick(const Function<nvmlReturn_t(Parameters...)>& function, Given... given) {
  const PyThreadState* thread = PyThreadState_Get();
  if (thread->prev || thread->next) return attempt(function, given...);
  return function(pass<Parameters>(given)...);
}

template <class Signature, class... Given>
int call_quick(const Function<Signature>& function, Given... given) {
  return checked(attempt_quick(function, given...), function.name);
}

template <class Number>
PyObject* to_python(Number number) {
  if constexpr (std::is_signed_v<Number> || sizeof number < sizeof(long)) {
    return PyLong_FromLong(number);
  } else {
    return PyLong_FromUnsignedLongLong(number);
  }
}

template <class... Parameters, size_t... kOutput, class... Given>
PyObject* read_outputs(const Function<nvmlReturn_t(Parameters...)>& function,
                       std::index_sequence<kOutput...>, Given... given) {
  using All = std::tuple<std::remove_pointer_t<Parameters>*...>;
  std::tuple<std::remove_pointer_t<std::tuple_element_t<sizeof...(Given) + kOutput, All>>...> out;
  if (call(function, given..., &std::get<kOutput>(out)...) < 0) return nullptr;
  if constexpr (sizeof...(kOutput) == 1) {
    return to_python(std::get<0>(out));
  } else {
    const char format[] = {(void(kOutput), 'N')..., '\0'};
    return Py_BuildValue(format, to_python(std::get<kOutput>(out))...);
  }
}

// The parameters after the given ones point to integers. Returns the one, or a tuple of them.
template <class... Parameters, class... Given>
PyObject* read(const Function<nvmlReturn_t(Parameters...)>& function, Given... given) {
  constexpr size_t kOutputs = sizeof...(Parameters) - sizeof...(Given);
  return read_outputs(function, std::make_index_sequence<kOutputs>(), given...);
}

// The parameters after the given ones are a buffer and its size.
template <class Signature, class... Given>
PyObject* read_text(const Function<Signature>& function, Given... given) {
  char text[4096] = {};  // The longest is the path of a program.
  if (call(function, given..., text, unsigned{sizeof text - 1}) < 0) return nullptr;
  return PyUnicode_DecodeUTF8(text, std::strlen(text), "replace");
}

struct Rows {
  const char* data;
  size_t count, size;
};

// An array's or a vector's first `count` records; the driver's count is not trusted to fit.
template <class Records>
Rows rows(const Records& records, size_t count = SIZE_MAX) {
  return {reinterpret_cast<const char*>(std::data(records)), std::min(count, std::size(records)),
          sizeof records[0]};
}

// A list whose length the driver reports. `count()` and `items()` stand for it among the arguments.
template <class Item>
class List {
 public:
  struct Items {
    Item* const* current;
    template <class Declared>
    operator Declared*() const {
      static_assert(sizeof(Declared) == sizeof(Item));
      return reinterpret_cast<Declared*>(*current);
    }
  };

  unsigned* count() { return &count_; }
  Items items() { return {&items_}; }

  template <class Signature, class... Given>
  int fetch(const Function<Signature>& function, Given... given) {
    return fetch_through(&count_, &items_, function, given...);
  }

  // For a function that takes the count and the items as fields of a struct.
  template <class Pointer, class Signature, class... Given>
  int fetch_through(unsigned* count, Pointer* items, const Function<Signature>& function,
                    Given... given) {
    const auto query = [&](unsigned* room, Item* buffer) {
      *count = *room;
      *items = buffer;
      const nvmlReturn_t status = attempt(function, given...);
      *room = *count;
      return status;
    };
    try {
      return checked(read_list(&found, query), function.name);
    } catch (const std::bad_alloc&) {
      PyErr_NoMemory();
      return -1;
    }
  }

  std::vector<Item> found;

 private:
  unsigned count_ = 0;
  Item* items_ = nullptr;
};

}  // namespace pynvmlx::nvml
