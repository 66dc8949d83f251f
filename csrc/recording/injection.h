#pragma once

namespace pynvmlx::recording {

// In a recorded job, starts the recording now rather than at cuInit, so that it and not the
// program's own use of CUPTI decides what is traced. Elsewhere it does nothing.
void start_early() noexcept;

}  // namespace pynvmlx::recording
