#pragma once

// JAX reaches XLA's plug-in through PJRT, a table of C functions whose places never change. We wrap
// those that make and end buffers, and leave the allocator itself alone.
namespace pynvmlx::hooks::xla_pool {

// The handle is that of xla_cuda_plugin.so.
void follow(void* library);
bool is_followed();

// A trace has begun or ended.
void start_anew(bool is_wanted, bool wants_small);

// A sentence, if the pool cannot be followed. Otherwise null.
const char* problem();

}  // namespace pynvmlx::hooks::xla_pool
