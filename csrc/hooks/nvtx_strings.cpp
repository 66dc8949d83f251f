#include "hooks/nvtx_strings.h"

#include <mutex>
#include <unordered_set>

#include "base/fork_lock.h"
#include "storage/name_table.h"

namespace pynvmlx::tracing::nvtx {
namespace {

constexpr size_t kMostBytes = 64 << 20;

std::mutex strings_mutex;
size_t bytes = 0;
auto& strings = *new std::unordered_set<std::string>;
[[maybe_unused]] const bool strings_fork_handler = lock_during_forks<strings_mutex>();

}  // namespace

const std::string* intern(std::string text) {
  std::lock_guard lock(strings_mutex);
  if (!strings.count(text)) {
    bytes += NameTable::cost_of(text);
    if (bytes > kMostBytes) text = "(too many registered NVTX strings)";
  }
  return &*strings.insert(std::move(text)).first;
}

}  // namespace pynvmlx::tracing::nvtx
