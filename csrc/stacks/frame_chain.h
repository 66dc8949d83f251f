#pragma once

// A Python thread's frames as they lie in memory, before any is given a name.

#include <optional>
#include <vector>

#include "stacks/interpreter.h"
#include "stacks/memory.h"

namespace pynvmlx::stacks {

struct Link {
  Address address, code;
  intptr_t position;
  bool is_generator;
  Address first_local;

  bool is_same_call(const Link& other) const {
    return address == other.address && code == other.code;
  }
  bool operator==(const Link& other) const {
    return is_same_call(other) && position == other.position;
  }
};

using Chain = std::vector<Link>;  // Outermost first.

struct PythonThread {
  Address state;
  int32_t id;  // The system's; -1 if unknown.
};

void read_own_chain(const Interpreter& interpreter, Address thread, Chain& chain);

// Reads the frames of threads that go on running meanwhile.
class OtherThreads {
 public:
  explicit OtherThreads(const Interpreter& interpreter) : interpreter_(interpreter) {}

  std::vector<PythonThread> list();
  std::optional<PythonThread> identify(Address state);

  // False if they changed so that they make no sense. `chain` comes with an earlier reading, or
  // empty. Only the calls that two readings agree on are kept, since a frame that has returned
  // stays in memory while its caller moves on to other lines.
  bool read(Address state, Chain& chain);

  // With one system call.
  bool is_unchanged(const Chain& chain);

 private:
  std::optional<Layout::Thread> thread_at(Address state);
  PythonThread identify(Address state, const Layout::Thread& thread);
  bool read_once(Address state, Chain& chain);

  const Interpreter& interpreter_;
  CopiedMemory memory_{CopiedMemory::kPageBytes};
  Chain other_;
  std::vector<Span> spans_;
  std::vector<size_t> offsets_;
  std::vector<char> copy_;
};

}  // namespace pynvmlx::stacks
