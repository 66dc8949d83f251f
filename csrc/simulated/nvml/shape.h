#pragma once

// The header's types as data, so that one piece of code can answer every function.

#include <cstddef>
#include <type_traits>
#include <vector>

#include "simulated/nvml/call.h"

namespace pynvmlx::simulated {

struct Shape;

// A field of a struct, or an argument of a function.
struct Member {
  const char* name;
  const Shape* shape;
  size_t offset;
};

struct Shape {
  enum Kind {
    kUnsigned,
    kSigned,
    kEnum,
    kDouble,
    kChar,
    kHandle,
    kPointer,
    kArray,
    kStruct,
    kUnion
  };

  Kind kind;
  size_t size;
  const Shape* element = nullptr;  // Of a pointer or an array.
  HandleKind handle = HandleKind::kDevice;
  std::vector<Member> members = {};
};

// The build specialises this for every struct.
template <class T>
std::vector<Member> members_of();

template <class T>
constexpr std::optional<HandleKind> handle_kind() {
  if (std::is_same_v<T, nvmlDevice_t>) return HandleKind::kDevice;
  if (std::is_same_v<T, nvmlGpuInstance_t>) return HandleKind::kGpuInstance;
  if (std::is_same_v<T, nvmlComputeInstance_t>) return HandleKind::kComputeInstance;
  if (std::is_same_v<T, nvmlEventSet_t>) return HandleKind::kEventSet;
  if (std::is_same_v<T, nvmlSystemEventSet_t>) return HandleKind::kSystemSet;
  if (std::is_same_v<T, nvmlGpmSample_t>) return HandleKind::kSample;
  return std::nullopt;
}

template <class T>
const Shape* shape_of();

template <class T>
Shape describe() {
  if constexpr (std::is_void_v<T>) {
    return {Shape::kUnsigned, 1};
  } else if constexpr (handle_kind<T>().has_value()) {
    return {Shape::kHandle, sizeof(T), nullptr, *handle_kind<T>()};
  } else if constexpr (std::is_pointer_v<T>) {
    return {Shape::kPointer, sizeof(T), shape_of<std::remove_cv_t<std::remove_pointer_t<T>>>()};
  } else if constexpr (std::is_array_v<T>) {
    return {Shape::kArray, sizeof(T), shape_of<std::remove_extent_t<T>>()};
  } else if constexpr (std::is_class_v<T> || std::is_union_v<T>) {
    const auto kind = std::is_union_v<T> ? Shape::kUnion : Shape::kStruct;
    return {kind, sizeof(T), nullptr, HandleKind::kDevice, members_of<T>()};
  } else if constexpr (std::is_enum_v<T>) {
    return {Shape::kEnum, sizeof(T)};
  } else if constexpr (std::is_same_v<T, char> || std::is_same_v<T, double>) {
    return {std::is_same_v<T, char> ? Shape::kChar : Shape::kDouble, sizeof(T)};
  } else {
    return {std::is_signed_v<T> ? Shape::kSigned : Shape::kUnsigned, sizeof(T)};
  }
}

// Never destroyed, since a sampling thread may outlive main().
template <class T>
const Shape* shape_of() {
  static const Shape* shape = new Shape(describe<T>());
  return shape;
}

// A member, and where it is.
struct Place {
  std::string_view name;
  const Shape* shape;
  void* address;
};

// Answers any function from the script. What has no answer there is not supported.
nvmlReturn_t answer(const char* function, const std::vector<Place>& arguments);

}  // namespace pynvmlx::simulated
