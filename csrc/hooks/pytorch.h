#pragma once

// PyTorch's record_function scopes and operators become ranges, and each backward node gets the
// stack of its forward operation. Nothing happens in a process that has not loaded PyTorch.
namespace pynvmlx::hooks::pytorch {

// With stacks come the scopes and the backward nodes. With neither, the callbacks are removed.
void choose(bool wants_stacks, bool wants_operators) noexcept;

// PyTorch, or an extension of it, may be imported after tracing has begun.
void notice_new_libraries() noexcept;

// A sentence, if this PyTorch has failed the check. Otherwise null.
const char* problem();

}  // namespace pynvmlx::hooks::pytorch
