#pragma once

// All that depends on the version of CPython. It is a library of its own, built with that version's
// headers. Its functions only look at bytes that they are given, which may be a copy or garbage.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

namespace pynvmlx::stacks {

using Address = uintptr_t;

using Fingerprint = std::pair<uint64_t, uint64_t>;

struct Layout {
  struct Thread {
    Address interpreter, next;
    Address frame_holder;  // Where the address of its innermost frame is.
    Address pthread;
    int32_t id;  // The system's, or 0 if this version does not keep it.
  };

  struct Frame {
    Address code;  // 0 in a frame that only links others.
    Address caller;
    intptr_t position;
    bool is_generator;
    Address first_local;  // Anything at all, unless its code has a local that is set.
  };

  // What all objects begin with.
  struct Object {
    Address type;
    bool may_be_alive;
  };

  struct Code {
    Object object;
    Address name, file, line_table;
    uint32_t version;  // Unless 0, no other code object has had it.
    int32_t first_line;
    int32_t first_complete;  // A frame that has not reached this instruction is still being made.
    intptr_t instructions;
    bool can_suspend;
    bool has_arguments;  // Then the first local of its frames is an object, or 0.
  };

  // Of str and of bytes.
  struct Text {
    Object object;
    size_t length, unit_bytes;
    size_t offset;     // Of the characters,
    bool is_indirect;  // or else of their address.
  };

  size_t thread_bytes, frame_bytes, code_bytes, str_bytes, bytes_bytes;

  // Where an interpreter keeps its first thread; 0 if it is never freed, and so may be asked.
  size_t first_thread_offset;

  Thread (*thread)(const void* bytes, Address address);
  Frame (*frame)(const void* bytes);
  Code (*code)(const void* bytes);
  Text (*str)(const void* bytes);
  Text (*bytes)(const void* bytes);

  // The number of the instruction at a frame's position; -1 before the first.
  intptr_t (*instruction)(Address code, intptr_t position);

  // -1 if the instruction has no line.
  int32_t (*line)(const uint8_t* table, size_t size, int32_t first_line, intptr_t instruction);

  // The rest are for the calling thread alone, and read in place what its frames keep alive.

  const char* (*class_name)(Address object);

  // A digest of the stack, or nothing if there is no telling this stack from all others. In the
  // frames of `method`, the first local and its version count too.
  std::optional<Fingerprint> (*fingerprint)(Address thread, Address method,
                                            uint64_t (*version_of)(Address));
};

}  // namespace pynvmlx::stacks

extern "C" __attribute__((visibility("default"))) const pynvmlx::stacks::Layout* pynvmlx_layout();
