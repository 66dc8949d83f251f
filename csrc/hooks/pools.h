#pragma once

// The memory pools of PyTorch and CuPy tell of each block that they give out and take back.
namespace pynvmlx::hooks::pools {

void choose(bool wants_memory, bool wants_cupy) noexcept;

// A framework may be imported after tracing has begun.
void notice_new_libraries() noexcept;

// For the callback of a driver call that allocates, and not on a stream. True if PyTorch's pool
// makes the call. If CuPy makes it, its pools are followed from now on.
bool is_pytorch_reserving(bool is_whole_segment) noexcept;

// Whether cupy.cuda.memory is on the native stack.
bool is_cupy_calling() noexcept;

}  // namespace pynvmlx::hooks::pools
