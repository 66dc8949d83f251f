#pragma once

// A libnvidia-ml whose answers are scripted. A key is "<gpu>.<function>[.<inputs>][.<output>]":
//   <gpu>       an index, or "*" for all. The MIG instances of GPU g are "g/0", "g/1" and so on.
//   <function>  with or without its version.
//   <inputs>    the numbers that it was called with, to answer each in its own way.
//   <output>    a position among several, a field or an item; "length" is that of a list.
// "<gpu>.<function>.status" and "<gpu>.status" make calls fail, and ".delay_us" makes them slow.
// ".fault" is a status too, which can be taken away again without touching the other.

#define NVML_NO_UNVERSIONED_FUNC_DEFS
#pragma GCC visibility push(default)
#include <nvml.h>
#pragma GCC visibility pop

#include <atomic>
#include <optional>
#include <string>

#include "simulated/script.h"

namespace pynvmlx::simulated {

extern std::atomic<int> references;

// While it is scripted not to start, references from before that do not count.
bool is_running();

// Handles are small numbers, so that a wrong one is seen and never followed.
enum class HandleKind { kDevice, kGpuInstance, kComputeInstance, kEventSet, kSystemSet, kSample };
constexpr uintptr_t kHandlesOfAKind = 0x100000;

nvmlDevice_t handle_of(unsigned gpu, int instance = -1);

std::string without_version(std::string function);

// NVML_SUCCESS if there is a driver to initialise.
nvmlReturn_t driver_status();
bool was_forked_inside_a_call();

nvmlReturn_t copy_text(const std::string& text, char* out, unsigned length);

// One call to the library: its status, and the scripted parts of its answer.
class Call {
 public:
  explicit Call(const char* function, nvmlDevice_t device = handle_of(0), std::string inputs = "");
  ~Call();

  // `output` is empty or begins with a dot.
  std::optional<std::string> find(const std::string& output) const;
  unsigned long long value(const std::string& output) const;

  // Under the key "distinct", whatever is not scripted has a value that nothing else has.
  bool is_distinct() const { return number("distinct"); }
  uint64_t distinct(const std::string& output) const;

  // Adds to what pynvmlx_simulated_log() tells, under the key "logs".
  void log(const std::string& arguments) const;

  nvmlReturn_t status;
  unsigned gpu;
  int instance;
  std::string device_name;

 private:
  std::string function_, stem_, inputs_;
};

}  // namespace pynvmlx::simulated
