#pragma once

#include <array>
#include <cstdint>

// The memory pools of PyTorch, XLA and CuPy tell of each block that they give out and take back.
namespace pynvmlx::hooks::pools {

// An event costs a launch-bound loop of CuPy or JAX up to 4%. So their small arrays count only in
// the pool's totals, until they hold this much or a trace asks for them. Then all are followed.
constexpr int64_t kMostSmallBytes = 64 << 20;

void choose(bool wants_memory, bool wants_small_arrays) noexcept;

// A sentence for each pool that cannot be followed, and otherwise null.
std::array<const char*, 3> problems();

// A framework may be imported after tracing has begun.
void notice_new_libraries() noexcept;

enum class Way { kWhole, kPage, kOnStream };

// For the callback of a driver call that allocates: the pool of PyTorch or XLA, if that makes the
// call, or else kNoPool. If CuPy makes it, its pools are followed from now on.
uint64_t reserving_pool(Way way, bool is_done) noexcept;

// Whether cupy.cuda.memory is on the native stack.
bool is_cupy_calling() noexcept;

}  // namespace pynvmlx::hooks::pools
