#pragma once

// The host, rank and command line of this process.

#include <string>

#include "recording/json.h"
#include "recording/settings.h"

namespace pynvmlx::recording {

struct Rank {
  int64_t number = -1, world_size = -1;
};

std::string host_name();

// With only the characters that are safe in a file's name.
std::string plain_host_name();

// When a process began, on the recording's clock; -1 if the system does not say.
int64_t creation_ns(const std::string& pid = "self");

uint64_t random_number();

Rank rank_from_environment(const Settings& settings);

json::Object process_facts(const Settings& settings);

}  // namespace pynvmlx::recording
