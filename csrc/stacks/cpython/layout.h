#pragma once

// All that depends on the version of CPython. It is a library of its own, built with that version's
// headers. Its functions only look at bytes that they are given, which may be a copy or garbage.

#include <cstddef>
#include <cstdint>

namespace pynvmlx::stacks {

using Address = uintptr_t;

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

  // For the calling thread alone, whose frames it reads in place: writes words that no other stack
  // has had, and returns how many. -1 if there are none such, or they do not fit.
  ptrdiff_t (*fingerprint)(Address thread, uint64_t* words, size_t most);
};

}  // namespace pynvmlx::stacks

extern "C" __attribute__((visibility("default"))) const pynvmlx::stacks::Layout* pynvmlx_layout();
