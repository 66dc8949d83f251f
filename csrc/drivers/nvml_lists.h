#pragma once

#include <algorithm>
#include <vector>

#include "drivers/nvml_api.h"

namespace pynvmlx::nvml {

// Reads a list whose length only the driver knows, through `query(&count, items)`. The size of
// `items` is a first guess. Asked with no room, some of NVML's functions give the length with
// NVML_SUCCESS and others with NVML_ERROR_INSUFFICIENT_SIZE.
template <class Item, class Query>
nvmlReturn_t read_list(std::vector<Item>* items, const Query& query) {
  constexpr int kAttempts = 8;  // The list may grow between one call and the next.
  nvmlReturn_t status = NVML_ERROR_INSUFFICIENT_SIZE;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const size_t room = items->size();
    auto count = static_cast<unsigned>(room);
    status = query(&count, room ? items->data() : nullptr);
    if (status == NVML_SUCCESS && count <= room) {
      items->resize(count);
      return status;
    }
    if (status == NVML_SUCCESS) status = NVML_ERROR_INSUFFICIENT_SIZE;
    if (status != NVML_ERROR_INSUFFICIENT_SIZE) break;
    items->resize(room ? 2 * std::max<size_t>(count, room) : std::max(count, 1U));
  }
  items->clear();
  return status;
}

}  // namespace pynvmlx::nvml
