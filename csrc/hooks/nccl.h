#pragma once

#include <string_view>

#include "hooks/nvtx_schemas.h"

// Reads NCCL's calls from the payloads of its NVTX ranges. It counts them even while nothing is
// traced, so that a call has the same number on every rank.
namespace pynvmlx::hooks::nccl {

bool is_domain(const void* domain) noexcept;

// Called after the range has been noted.
void on_push(std::string_view name, tracing::nvtx::Payloads payloads) noexcept;
void on_pop(tracing::nvtx::Payloads payloads) noexcept;

}  // namespace pynvmlx::hooks::nccl
