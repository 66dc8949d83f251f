#include "hooks/nvtx_strings.h"

#include <pthread.h>

#include <mutex>
#include <unordered_set>

#include "storage/name_table.h"

namespace pynvmlx::tracing::nvtx {
namespace {

constexpr size_t kMostBytes = 64 << 20;

std::mutex strings_mutex;
size_t bytes = 0;
auto& strings = *new std::unordered_set<std::string>;
[[maybe_unused]] const int strings_fork_handler = pthread_atfork(
    [] { strings_mutex.lock(); }, [] { strings_mutex.unlock(); }, [] { strings_mutex.unlock(); });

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
