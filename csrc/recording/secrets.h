#pragma once

// Mask what looks like a secret, by the patterns and in the steps of pynvmlx/_base/secrets.py.

#include <string>
#include <string_view>

namespace pynvmlx::recording {

std::string mask_command(std::string_view line);

std::string mask_source(std::string_view line);

}  // namespace pynvmlx::recording
