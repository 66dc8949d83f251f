#pragma once

namespace pynvmlx::tracing {

// How many libraries have attached their NVTX calls to the core.
int nvtx_clients();

}  // namespace pynvmlx::tracing
