#pragma once

// The queries that NVML has in several versions, each behind one function that uses the best
// version that the driver has.

#include <vector>

#include "drivers/nvml_api.h"

namespace pynvmlx::nvml {

// An old driver counts the reserved memory as used; `version` is then 0.
nvmlReturn_t get_memory(nvmlDevice_t device, nvmlMemory_v2_t* memory);

nvmlReturn_t get_temperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor, int* celsius);

nvmlReturn_t get_clocks_event_reasons(nvmlDevice_t device, unsigned long long* reasons);

nvmlReturn_t get_compute_processes(nvmlDevice_t device,
                                   std::vector<nvmlProcessInfo_v2_t>* processes);

// A field's value as a double, whichever type it came in.
double field_as_double(const nvmlFieldValue_t& field);

}  // namespace pynvmlx::nvml
