#pragma once

#include <string_view>

#include "hooks/nvtx_schemas.h"
#include "stacks/stack_table.h"

// XLA puts an NVTX range around each compiled function and each operation in it, which it calls a
// module and a thunk. Their payloads say which Python lines the operation was traced from.
namespace pynvmlx::hooks::xla {

// The origin of the work in a range that is being opened. It is kNone unless that is a thunk's.
stacks::Id origin_of(const void* domain, std::string_view name,
                     tracing::nvtx::Payloads payloads) noexcept;

// A sentence, if a module's payload could not be read since the last call. Otherwise null.
const char* take_problem();

}  // namespace pynvmlx::hooks::xla
