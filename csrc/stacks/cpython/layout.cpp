#include "layout.h"

#include <Python.h>

// Without a layout, tracing goes on with no Python stacks.
#if PY_VERSION_HEX >= 0x030F0000 || defined(Py_GIL_DISABLED) || defined(Py_TRACE_REFS)
const pynvmlx::stacks::Layout* pynvmlx_layout() { return nullptr; }
#else

#define Py_BUILD_CORE
#if PY_MINOR_VERSION == 10
#include <frameobject.h>
#elif PY_MINOR_VERSION <= 13
#include <internal/pycore_frame.h>
#else
#include <internal/pycore_interpframe_structs.h>
#endif

#include <cstring>

namespace pynvmlx::stacks {
namespace {

template <class Pointer>
Address address_of(Pointer* pointer) {
  return reinterpret_cast<Address>(pointer);
}

// A count of references has 32 bits, and later versions keep flags in the top 16. The allocator
// puts a pointer or a zero there when it frees the object.
Layout::Object object_of(const void* bytes) {
  uint64_t count;
  std::memcpy(&count, bytes, sizeof count);
  return {address_of(static_cast<const PyObject*>(bytes)->ob_type),
          count != 0 && (count >> 32 & 0xFFFF) == 0};
}

Layout::Text str_of(const void* bytes) {
  const auto& str = *static_cast<const PyASCIIObject*>(bytes);
  size_t offset = str.state.ascii ? sizeof(PyASCIIObject) : sizeof(PyCompactUnicodeObject);
  if (!str.state.compact) offset = offsetof(PyUnicodeObject, data);
  return {object_of(bytes), size_t(str.length), str.state.kind, offset, !str.state.compact};
}

Layout::Text bytes_of(const void* bytes) {
  const size_t length = static_cast<const PyVarObject*>(bytes)->ob_size;
  return {object_of(bytes), length, 1, offsetof(PyBytesObject, ob_sval), false};
}

Layout::Code code_of(const void* bytes) {
  const auto& code = *static_cast<const PyCodeObject*>(bytes);
  Layout::Code seen{};
  seen.object = object_of(bytes);
  seen.file = address_of(code.co_filename);
  seen.line_table = address_of(code.co_linetable);
  seen.first_line = code.co_firstlineno;
  seen.has_arguments = code.co_argcount > 0;
  seen.can_suspend = code.co_flags & (CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR);
#if PY_MINOR_VERSION == 10
  seen.name = address_of(code.co_name);
  seen.first_complete = -1;
  seen.instructions = INT32_MAX;
#else
  seen.name = address_of(code.co_qualname);
  seen.first_complete = code._co_firsttraceable;
  seen.instructions = code.ob_base.ob_size;
#endif
#if PY_MINOR_VERSION >= 12
  seen.version = code.co_version;
#endif
  return seen;
}

Layout::Thread thread_of(const void* bytes, [[maybe_unused]] Address address) {
  const auto& state = *static_cast<const PyThreadState*>(bytes);
  Layout::Thread seen{address_of(state.interp), address_of(state.next), 0, state.thread_id, 0};
#if PY_MINOR_VERSION == 10
  seen.frame_holder = address + offsetof(PyThreadState, frame);
#elif PY_MINOR_VERSION <= 12
  seen.frame_holder = address_of(state.cframe) + offsetof(_PyCFrame, current_frame);
#else
  seen.frame_holder = address + offsetof(PyThreadState, current_frame);
#endif
#if PY_MINOR_VERSION >= 11
  seen.id = state.native_thread_id;
#endif
  return seen;
}

#if PY_MINOR_VERSION == 10

constexpr size_t kFrameBytes = offsetof(PyFrameObject, f_localsplus) + sizeof(Address);
constexpr size_t kCodeBytes = sizeof(PyCodeObject);
constexpr size_t kFirstThreadOffset = sizeof(void*);  // It follows the link to the next one.

Layout::Frame frame_of(const void* bytes) {
  const auto& frame = *static_cast<const PyFrameObject*>(bytes);
  // Freed frames are linked as live ones are, and their list must not pass for a stack.
  constexpr Address kUnreadable = 1;
  const bool is_freed = frame.ob_base.ob_base.ob_refcnt == 0;
  return {address_of(frame.f_code), is_freed ? kUnreadable : address_of(frame.f_back),
          frame.f_lasti, false, address_of(frame.f_localsplus[0])};
}

intptr_t instruction_at(Address, intptr_t position) { return position; }

// The table is pairs of bytes: how much code follows, and how far the line moves for it.
int32_t line_of(const uint8_t* table, size_t size, int32_t first_line, intptr_t instruction) {
  if (instruction < 0) return first_line;
  int64_t line = first_line, left = 2 * instruction;
  for (size_t at = 0; at + 1 < size; at += 2) {
    const auto step = static_cast<int8_t>(table[at + 1]);
    if (step != INT8_MIN) line += step;
    if ((left -= table[at]) < 0) return step == INT8_MIN ? -1 : line;
  }
  return -1;
}

#else

constexpr size_t kFrameBytes = offsetof(_PyInterpreterFrame, localsplus) + sizeof(Address);
constexpr size_t kCodeBytes = offsetof(PyCodeObject, co_code_adaptive);
constexpr size_t kFirstThreadOffset = 0;

Layout::Frame frame_of(const void* bytes) {
  const auto& frame = *static_cast<const _PyInterpreterFrame*>(bytes);
#if PY_MINOR_VERSION <= 12
  const Address code = address_of(frame.f_code), position = address_of(frame.prev_instr);
#elif PY_MINOR_VERSION == 13
  const Address code = address_of(frame.f_executable), position = address_of(frame.instr_ptr);
#else
  const Address code = frame.f_executable.bits & ~Address{3},
                position = address_of(frame.instr_ptr);
#endif
  Address first_local;  // Since 3.14 its low bits are a tag.
  std::memcpy(&first_local, frame.localsplus, sizeof first_local);
  return {frame.owner > FRAME_OWNED_BY_FRAME_OBJECT ? 0 : code, address_of(frame.previous),
          intptr_t(position), frame.owner == FRAME_OWNED_BY_GENERATOR, first_local & ~Address{3}};
}

intptr_t instruction_at(Address code, intptr_t position) {
  return intptr_t(position - code - kCodeBytes) / 2;
}

// An entry begins at a byte with its top bit set, which also has the entry's form and for how many
// instructions it holds. Some forms are followed by the line's step, six bits at a time.
int32_t line_of(const uint8_t* table, size_t size, int32_t first_line, intptr_t instruction) {
  constexpr int kSameLine = 10, kFirstWithStep = 13, kNoLine = 15;
  if (instruction < 0) return first_line;
  int64_t line = first_line;
  for (size_t at = 0; at < size; ++at) {
    if (table[at] < 0x80) continue;
    const int form = table[at] >> 3 & 15;
    if (kSameLine < form && form < kFirstWithStep) {
      line += form - kSameLine;
    } else if (kFirstWithStep <= form && form < kNoLine) {
      int64_t step = 0;
      for (size_t i = 0; i < 6 && at + 1 + i < size; ++i) {
        step |= int64_t{table[at + 1 + i] & 63} << 6 * i;
        if (!(table[at + 1 + i] & 64)) break;
      }
      line += step & 1 ? -(step >> 1) : step >> 1;
    }
    if ((instruction -= (table[at] & 7) + 1) < 0) return form == kNoLine ? -1 : line;
  }
  return -1;
}

#endif

const char* class_name_of(Address object) {
  return reinterpret_cast<const PyObject*>(object)->ob_type->tp_name;
}

uint64_t folded_product(uint64_t a, uint64_t b) {
  __extension__ const auto product = static_cast<unsigned __int128>(a) * b;
  return uint64_t(product) ^ uint64_t(product >> 64);
}

[[gnu::flatten]] std::optional<Fingerprint> fingerprint_of(Address thread, Address method,
                                                           uint64_t (*version_of)(Address)) {
  if (PY_MINOR_VERSION < 12) return std::nullopt;
  Fingerprint digest{0, 0};
  const auto add = [&](uint64_t a, uint64_t b) {
    digest.first = folded_product(digest.first ^ a ^ 0x9E3779B97F4A7C15, b ^ 0xC2B2AE3D27D4EB4F);
    digest.second = folded_product(digest.second ^ b ^ 0xD6E8FEB86659FD93, a ^ 0xA0761D6478BD642F);
  };
  const auto at = [](Address address) { return reinterpret_cast<const void*>(address); };
  Address address = *static_cast<const Address*>(at(thread_of(at(thread), thread).frame_holder));
  while (address != 0) {
    const Layout::Frame frame = frame_of(at(address));
    address = frame.caller;
    if (frame.code == 0) continue;
    const Layout::Code code = code_of(at(frame.code));
    if (code.version == 0) return std::nullopt;
    add(frame.code | frame.is_generator,
        uint64_t{code.version} << 32 | uint32_t(frame.position - frame.code));
    if (frame.code == method) add(frame.first_local, version_of(frame.first_local));
  }
  return digest;
}

// Later patch releases add fields to the end of a thread's state, and none of those is read.
constexpr size_t kThreadBytes = offsetof(PyThreadState, thread_id) + 2 * sizeof(long);

constexpr Layout kLayout{kThreadBytes,
                         kFrameBytes,
                         kCodeBytes,
                         sizeof(PyASCIIObject),
                         sizeof(PyVarObject),
                         kFirstThreadOffset,
                         thread_of,
                         frame_of,
                         code_of,
                         str_of,
                         bytes_of,
                         instruction_at,
                         line_of,
                         class_name_of,
                         fingerprint_of};

}  // namespace
}  // namespace pynvmlx::stacks

const pynvmlx::stacks::Layout* pynvmlx_layout() { return &pynvmlx::stacks::kLayout; }

#endif
