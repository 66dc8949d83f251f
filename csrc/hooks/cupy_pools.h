#pragma once

// Each block of any of CuPy's pools is a PooledMemory object, so we watch that type's slots.
// CuPy's own MemoryHook serves only the thread that enters it.
namespace pynvmlx::hooks::cupy_pools {

// A trace has begun or ended.
void start_anew(bool wants_small);

// The calling thread may have made a pool grow.
void expect_new_totals();

// Whether the pools are wanted, and no attempt to follow them has been made.
bool is_awaited();

// If CuPy has been imported. The first takes the GIL, and the second leaves it to the main thread.
void follow_now() noexcept;
void follow_soon();

// A sentence, if the pools cannot be followed. Otherwise null.
const char* problem();

}  // namespace pynvmlx::hooks::cupy_pools
