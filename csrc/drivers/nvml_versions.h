#pragma once

// The queries that NVML has in several versions, each behind one function that uses the best
// version that the driver has.

#include <vector>

#include "drivers/nvml_api.h"

namespace pynvmlx::nvml {

// An old driver counts the reserved memory as used; `version` is then 0.
nvmlReturn_t get_memory(nvmlDevice_t device, nvmlMemory_v2_t* memory);

nvmlReturn_t get_temperature(nvmlDevice_t device, unsigned sensor, int* celsius);

nvmlReturn_t get_clocks_event_reasons(nvmlDevice_t device, unsigned long long* reasons);

nvmlReturn_t get_processes(nvmlDevice_t device, unsigned mode,
                           std::vector<nvmlProcessInfo_v2_t>* processes);

struct RetiredPage {
  unsigned long long address, timestamp;
};

nvmlReturn_t get_retired_pages(nvmlDevice_t device, unsigned cause,
                               std::vector<RetiredPage>* pages);

// `type` is the nvmlValueType_t that says which member holds the value.
double value_as_double(unsigned type, const nvmlValue_t& value);

}  // namespace pynvmlx::nvml
