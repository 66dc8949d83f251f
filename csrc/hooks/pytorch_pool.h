#pragma once

// PyTorch's caching allocator tells its profiler of every block and every failure, through the
// imports of libc10_cuda.so. Its async backend does not, but asks the driver for each block.
namespace pynvmlx::hooks::pytorch_pool {

void follow(void* library);
bool is_followed();

// The driver has given this thread a segment for the pool, which should now report a block. A pool
// that keeps failing to is followed no longer.
void expect_report();

// A sentence, if the pool cannot be followed. Otherwise null.
const char* problem();

}  // namespace pynvmlx::hooks::pytorch_pool
