#include "tracing/session/traced_graphs.h"

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "base/fork_lock.h"

namespace pynvmlx::tracing::traced_graphs {
namespace {

constexpr size_t kMostGraphs = 1 << 16;

std::mutex mutex;
[[maybe_unused]] const bool fork_handler = lock_during_forks<mutex>();
auto& is_at_risk = *new std::unordered_map<const void*, bool>;  // By graph.
bool is_tracing = false, has_unlisted = false, is_unlisted_at_risk = false;

}  // namespace

void set_tracing(bool is_on) {
  std::lock_guard lock(mutex);
  is_tracing = is_on;
}

bool note_replay(const void* executable) noexcept {
  std::lock_guard lock(mutex);
  if (const auto known = is_at_risk.find(executable); known != is_at_risk.end()) {
    known->second = !is_tracing;
  } else if (!is_tracing) {
    is_unlisted_at_risk |= has_unlisted;
  } else {
    try {
      if (is_at_risk.size() < kMostGraphs && is_at_risk.emplace(executable, false).second)
        return true;
    } catch (const std::bad_alloc&) {
    }
    has_unlisted = true;
  }
  return is_tracing;
}

void note_unsubscribing() {
  std::lock_guard lock(mutex);
  for (auto& [executable, is_risky] : is_at_risk) is_risky = true;
  is_unlisted_at_risk |= has_unlisted;
  is_tracing = false;
}

void note_finalizing() {
  std::lock_guard lock(mutex);
  is_at_risk.clear();
  is_tracing = has_unlisted = is_unlisted_at_risk = false;
}

bool would_break() {
  std::lock_guard lock(mutex);
  return is_unlisted_at_risk || std::any_of(is_at_risk.begin(), is_at_risk.end(),
                                            [](const auto& graph) { return graph.second; });
}

}  // namespace pynvmlx::tracing::traced_graphs
