#pragma once

// Who this process is, and which GPUs it sees.

#include <string>
#include <vector>

#include "recording/json.h"
#include "recording/settings.h"

namespace pynvmlx::recording {

struct Gpu {
  std::string uuid;  // As NVML spells it.
  std::string name;
  int nvml_index = -1;  // Also if NVML does not know it.
};

std::string host_name();

// With only the characters that are safe in a file's name.
std::string plain_host_name();

// When a process began, on the recording's clock; -1 if the system does not say.
int64_t creation_ns(const std::string& pid = "self");

uint64_t random_number();

json::Object process_facts(const Settings& settings);

// In CUDA's order; none until cuInit has returned, so never call this from inside it.
std::vector<Gpu> visible_gpus();

}  // namespace pynvmlx::recording
