#pragma once

// Reads the DWARF call frame information in .eh_frame, as far as x86-64 code needs it.

#include <optional>

#include "stacks/checked_reader.h"

namespace pynvmlx::stacks {

// How to get from a frame, at one instruction, to its caller's. The canonical frame address (CFA)
// is the caller's stack pointer.
struct UnwindRule {
  enum Base : uint8_t { kUnchanged, kUndefined, kUnsupported, kCfa, kSp, kFp };
  struct Location {
    Base base = kUnchanged;
    int64_t offset = 0;
  };

  Location cfa, frame_pointer, return_address;
  bool is_cfa_indirect = false;  // The CFA is stored at its location, as in a realigned frame.
  bool is_signal_frame = false;
  int64_t saved_bytes = 0;  // How far below the CFA the saved registers reach.
  Address function = 0;
};

// `index` is the address of the module's .eh_frame_hdr. It neither allocates nor locks.
std::optional<UnwindRule> find_unwind_rule(CheckedReader& memory, Address index, Address pc);

}  // namespace pynvmlx::stacks
