#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace pynvmlx::recording {

// What `pynvmlx capture` asks for. pynvmlx/_cli/capture/request.py writes it.
struct CaptureRequest {
  int64_t number = 0, duration_ns = 0;
  std::vector<std::pair<int64_t, int64_t>> ranks;  // Each is a first and a last. None means all.
  std::string problem;                             // If it is not empty, the rest is void.

  bool is_for(int64_t rank) const;
};

// Nothing if the folder has no request.
std::optional<CaptureRequest> read_capture_request(const std::string& folder);

}  // namespace pynvmlx::recording
