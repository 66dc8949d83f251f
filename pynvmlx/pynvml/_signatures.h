#pragma once

// The core's table of NVML functions, with their parameters as data, for calls made by name.

#include <cstdint>
#include <iterator>

#include "pynvmlx/nvml/_call.h"

namespace pynvmlx::nvml {

enum Kind { kUnsigned, kSigned, kChar, kStruct, kFirstHandle };
constexpr int kMostParameters = 6;

// For a pointer, the kind and size are those of what it points to.
struct Parameter {
  int kind;
  size_t size;
  bool is_pointer = false, is_const = false, is_versioned = false;
};

template <class T, class = void>
constexpr bool kHasVersion = false;
template <class T>
constexpr bool kHasVersion<T, std::void_t<decltype(T::version)>> = true;

struct Signature {
  const char* name;
  int count;
  Parameter parameters[kMostParameters];
  const void* function;
  int (*invoke)(const void* function, const uint64_t* words);
  bool (*exists)(const void* function);
};

// In the order of HANDLES in _structure.py.
template <class T>
constexpr int handle_number() {
  constexpr bool matches[] = {std::is_same_v<T, nvmlDevice_t>, std::is_same_v<T, nvmlGpuInstance_t>,
                              std::is_same_v<T, nvmlComputeInstance_t>,
                              std::is_same_v<T, nvmlEventSet_t>,
                              std::is_same_v<T, nvmlGpmSample_t>};
  for (size_t n = 0; n < std::size(matches); ++n) {
    if (matches[n]) return n;
  }
  return -1;
}

template <class T>
constexpr Parameter parameter() {
  if constexpr (handle_number<T>() >= 0) {
    return {kFirstHandle + handle_number<T>(), sizeof(T)};
  } else if constexpr (std::is_pointer_v<T>) {
    using Target = std::remove_pointer_t<T>;
    const Parameter target = parameter<std::remove_cv_t<Target>>();
    return {target.kind, target.size, true, std::is_const_v<Target>, kHasVersion<Target>};
  } else if constexpr (std::is_class_v<T> || std::is_same_v<T, char>) {
    return {std::is_class_v<T> ? kStruct : kChar, sizeof(T)};
  } else {
    return {std::is_signed_v<T> ? kSigned : kUnsigned, sizeof(T)};
  }
}

template <class... Parameters>
struct Invoker {
  using Called = Function<nvmlReturn_t(Parameters...)>;

  template <size_t... kIndex>
  static int spread(const Called& function, [[maybe_unused]] const uint64_t* words,
                    std::index_sequence<kIndex...>) {
    return function((Parameters)words[kIndex]...);
  }

  static int invoke(const void* function, const uint64_t* words) {
    return spread(*static_cast<const Called*>(function), words,
                  std::index_sequence_for<Parameters...>());
  }

  static bool exists(const void* function) {
    return static_cast<const Called*>(function)->exists();
  }
};

template <class... Parameters>
constexpr Signature signature(const char* name,
                              const Function<nvmlReturn_t(Parameters...)>& function) {
  using Its = Invoker<Parameters...>;
  return {name,      sizeof...(Parameters), {parameter<Parameters>()...},
          &function, Its::invoke,           Its::exists};
}

inline const Signature kSignatures[] = {
#define X(name) signature("nvml" #name, api.name),
    PYNVMLX_NVML_FUNCTIONS(X)
#undef X
};

inline constexpr size_t kSignatureCount = std::size(kSignatures);

}  // namespace pynvmlx::nvml
