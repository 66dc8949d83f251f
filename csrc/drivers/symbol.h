#pragma once

#include <dlfcn.h>

#include <atomic>

namespace pynvmlx {

// A function of a library that is opened at run time. Calling it before the library is loaded
// answers kUnloaded, and calling one that the library lacks answers kMissing.
template <class Function, auto kUnloaded, auto kMissing>
class Symbol;

template <class Status, class... Arguments, auto kUnloaded, auto kMissing>
class Symbol<Status(Arguments...), kUnloaded, kMissing> {
  using Pointer = Status (*)(Arguments...);

 public:
  void load(void* library, const char* name) {
    const auto found = reinterpret_cast<Pointer>(dlsym(library, name));
    pointer_.store(found ? found : missing, std::memory_order_release);
    exists_.store(found != nullptr, std::memory_order_release);
  }

  // The pointer cannot tell, since each shared library has its own copy of `missing`.
  bool exists() const { return exists_.load(std::memory_order_acquire); }

  Status operator()(Arguments... arguments) const {
    return pointer_.load(std::memory_order_acquire)(arguments...);
  }

 private:
  static Status unloaded(Arguments...) { return kUnloaded; }
  static Status missing(Arguments...) { return kMissing; }

  std::atomic<Pointer> pointer_{unloaded};
  std::atomic<bool> exists_{false};
};

// Looks up one function in a library that has not been accepted yet.
#define PYNVMLX_FIND(library, function) \
  reinterpret_cast<decltype(&function)>(dlsym(library, #function))

}  // namespace pynvmlx
