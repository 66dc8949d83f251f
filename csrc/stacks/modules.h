#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "stacks/cpython/layout.h"

// The executable and the libraries of this process. All of it needs the lock.
namespace pynvmlx::stacks::modules {

// The loader's own lock would stay taken in a child that is forked while we hold it. This one makes
// fork wait.
std::unique_lock<std::mutex> lock();

struct Module {
  Address start = 0, end = 0;
  Address bias = 0;  // Is added to the addresses in its file.
  std::string path, build_id;

  bool holds(Address address) const { return start <= address && address < end; }
};

// One with no path if the address is in none, as generated code is.
Module at(Address address);

// The paths of the libraries, unless none has been loaded since `loads` was last passed. Another
// thread may still be loading some of them.
std::vector<std::string> paths_if_changed(uint64_t& loads);

// Where each module's unwind table is. Reading one needs no lock.
struct UnwindIndex {
  struct Code {
    Address start, end, table;
  };

  // The address of the .eh_frame_hdr that covers this instruction, or 0.
  Address table_of(Address pc) const;

  std::vector<Code> segments;  // Sorted.
  uint64_t changes = 0;
};

// Replaces the index if it is null or a library has been loaded or unloaded, and returns whether.
bool update(std::shared_ptr<const UnwindIndex>& index);

// How many have been unloaded. After one, an address may mean something else.
uint64_t unloaded();

}  // namespace pynvmlx::stacks::modules
