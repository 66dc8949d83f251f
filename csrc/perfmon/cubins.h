#pragma once

#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "perfmon/pc_context.h"

namespace pynvmlx::perfmon {

struct SourceLine {
  std::string file;  // Empty if it is not known.
  int32_t line = -1;
};

// Copies of the modules that have line information. The program may unload its own at any time.
class Cubins {
 public:
  // Any thread may call this, at every launch. It makes no call to CUPTI.
  void note(const CUpti_ModuleResourceData& module);

  // One thread at a time may call these.
  const SourceLine& line_of(const PcCounts::Instruction& instruction);
  void clear();

  // Whether a module was passed over for lack of space.
  bool is_full() const;

 private:
  void take_in_new();

  mutable std::mutex mutex_;
  std::set<std::pair<uint32_t, const char*>> seen_;
  std::vector<std::string> new_;
  size_t bytes_ = 0;
  bool is_full_ = false;

  std::map<uint64_t, std::string> by_checksum_;
  std::map<PcCounts::Instruction, SourceLine> lines_;
};

}  // namespace pynvmlx::perfmon
