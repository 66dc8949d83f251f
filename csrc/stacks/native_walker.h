#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "stacks/cpython/layout.h"
#include "stacks/modules.h"
#include "stacks/stack_table.h"

namespace pynvmlx::stacks {

// The frame of an instruction, or kNone if it is the driver's, CUPTI's or ours.
Id add_native_frame(const modules::Module& module, Address instruction, Need need);

// The calling thread's C stack, without the frames of the driver, of CUPTI and of ours.
//
// The compiler's unwinder takes many microseconds, so each step that it made is remembered: from
// this return address in this place on the stack, to the place of the next. A later walk follows
// those steps while it finds the same addresses there, and unwinds afresh when it does not.
//
// A frame whose size varies, as with alloca, may end elsewhere the next time. Such a frame has a
// frame pointer, so that register is followed too, and must be what it was.
class NativeWalker {
 public:
  // `interpreter` is an address in Python's machine code, or 0.
  explicit NativeWalker(Address interpreter);

  // Replaces `frames`, outermost first.
  void walk(bool stops_at_interpreter, std::vector<Id>& frames);

 private:
  struct Return {
    Address place, address;
    Address frame_pointer = 0;  // The register, in the frame that it returns to.
    bool operator==(const Return& other) const {
      return place == other.place && address == other.address;
    }
  };

  struct Hash {
    size_t operator()(const Return& at) const { return at.place * 31 + at.address; }
  };

  struct Site {
    Id frame;  // kNone if it is left out.
    bool is_interpreter;
  };

  struct Step {
    Site site;
    Address next_place;     // 0 at the outermost frame.
    Address frame_pointer;  // 0 unless it points into this frame.
    Address saved_at;       // Where the caller's is; 0 if it is the same.
  };

  static std::optional<Step> step_between(const Return& at, const Return& next, Site site);
  bool follow_known_steps(Address place, Address frame_pointer, bool stops_at_interpreter,
                          std::vector<Id>& frames);
  void unwind(Address first_place, bool stops_at_interpreter, std::vector<Id>& frames);
  Site site_of(Address return_address);
  bool holds(const Return& at) const;

  const Address interpreter_;
  Address stack_start_ = 0, stack_end_ = 0;
  uint64_t unloaded_ = 0;
  std::unordered_map<Return, Step, Hash> steps_;
  std::unordered_map<Address, Site> sites_;
  std::vector<Return> returns_;
};

}  // namespace pynvmlx::stacks
