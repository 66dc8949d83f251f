#include "recording/window_pacing.h"

#include <cmath>

#include "recording/identity.h"

namespace pynvmlx::recording {
namespace {

// What a launch and a graph's node cost at most, when traced and when CUPTI is merely attached.
constexpr double kTracedLaunchNs = 3000, kTracedNodeNs = 450;
constexpr double kAttachedLaunchNs = 800, kAttachedNodeNs = 30;

// The samples between the windows get this much of the budget.
constexpr double kStandbyShare = 0.003;

// Each finalization must come this much later in the job than the one before, so that 64 of them
// last for three months.
constexpr double kFinalizingGrowth = 1.25, kFirstFinalizingNs = 5e9;

// The first windows may write this much ahead of the daily allowance.
constexpr int64_t kFreeBytes = 4 << 20;

double attached_share(const Interval& window, int64_t length_ns) {
  return (window.launches * kAttachedLaunchNs + window.graph_nodes * kAttachedNodeNs) /
         std::max<int64_t>(length_ns, 1);
}

}  // namespace

WindowPacing::WindowPacing(const Settings& settings)
    : settings_(settings), generator_(random_number()) {
  due_ns_ = began_ns_ + unevenly(settings_.least_pause_ns);
}

double WindowPacing::budget() const {
  const double whole = settings_.overhead_ppm / 1e6;
  return whole - std::min(kStandbyShare, whole / 2);
}

// At even intervals the windows could keep step with evaluations or checkpoints.
int64_t WindowPacing::unevenly(double pause_ns) {
  return std::min(pause_ns * std::uniform_real_distribution(1.0, 1.5)(generator_), kNever / 4.0);
}

bool WindowPacing::should_finalize(const Interval& window, int64_t length_ns) const {
  const bool is_costly = attached_share(window, length_ns) > budget() / 2;
  return can_finalize() && (settings_.mode != Settings::kContinuous || is_costly);
}

int64_t WindowPacing::account(const Interval& window, int64_t length_ns, int64_t stall_ns,
                              bool is_finalized) {
  const double share = attached_share(window, length_ns);
  const double tracing_ns = window.launches * kTracedLaunchNs + window.graph_nodes * kTracedNodeNs;
  const int64_t now = monotonic_ns(),
                before_ns = std::max<int64_t>(now - closed_ns_ - length_ns, 0);
  const int64_t cost_ns = stall_ns + std::min<double>(tracing_ns, length_ns);
  const bool was_attached = expected_share_ >= 0;
  // The job may have begun to launch faster than it did in the last window.
  const double debt_ns = was_attached ? std::max(share - expected_share_, 0.0) * before_ns : 0;
  expected_share_ = share;
  bytes_ += window.capture < 0 ? window.bytes : 0;
  closed_ns_ = now;
  if (settings_.mode == Settings::kContinuous) {
    const double spare = budget() - (is_finalized ? 0 : std::min(share, budget() / 2));
    const double age_ns = now - began_ns_;
    const double for_disk_ns = 1e9 * (bytes_ - kFreeBytes) / settings_.bytes_per_s - age_ns;
    due_ns_ = now + unevenly(std::max({(cost_ns + debt_ns) / spare, for_disk_ns,
                                       double(settings_.least_pause_ns)}));
  }
  if (is_finalized) count_finalization();
  return cost_ns + (was_attached ? share * before_ns : 0);
}

void WindowPacing::account_retry(int64_t stall_ns, bool is_finalized) {
  if (settings_.mode == Settings::kContinuous) due_ns_ += stall_ns / budget();
  if (is_finalized) count_finalization();
}

void WindowPacing::count_finalization() {
  ++finalizations_;
  expected_share_ = -1;
  if (settings_.mode != Settings::kContinuous) return;
  const int64_t now = monotonic_ns();
  const double for_leak_ns =
      kFirstFinalizingNs * std::pow(kFinalizingGrowth, finalizations_) - (now - began_ns_);
  if (settings_.least_pause_ns && for_leak_ns > 0)
    due_ns_ = std::max(due_ns_, now + unevenly(for_leak_ns));
  if (!can_finalize()) due_ns_ = kNever;
}

}  // namespace pynvmlx::recording
