#include "tracing/range_tracker.h"

#include <algorithm>

namespace pynvmlx::tracing {
namespace {

// A program that pushes and never pops must not grow without bound.
constexpr size_t kMostOpenRanges = 4096;

}  // namespace

void RangeTracker::apply(const HostEvent& event, std::string_view name) {
  if (event.kind == HostEvent::kPop) {
    close(event.thread, event.time_ns,
          [&](const Range& range) { return range.is_pushed && range.domain == event.domain; });
  } else if (event.kind != HostEvent::kEnd) {
    open(event, name);
  } else if (const auto started = thread_of_started_.find(event.id);
             started != thread_of_started_.end()) {
    close(started->second, event.time_ns, [&](const Range& range) { return range.id == event.id; });
  }
}

RangePointer RangeTracker::owner_of(const HostEvent& event) {
  if (threads_.empty()) return nullptr;
  if (const auto own = threads_.find(event.thread); own != threads_.end()) {
    if (event.kind == HostEvent::kLaunch) own->second.last_launch_ns = event.time_ns;
    return own->second.open.back();
  }
  if (!event.from_autograd) return nullptr;
  // The thread that waits in backward() is the one that launched work just before.
  const auto recency = [](const Thread& thread) {
    return std::pair(thread.last_launch_ns, thread.open.back()->start_ns);
  };
  const Thread* waiting = nullptr;
  for (const auto& [id, thread] : threads_) {
    if (thread.is_autograd) continue;
    if (!waiting || recency(thread) > recency(*waiting)) waiting = &thread;
  }
  return waiting ? waiting->open.back() : nullptr;
}

void RangeTracker::open(const HostEvent& event, std::string_view name) {
  RangePointer owner = owner_of(event);
  Range range{event.id,
              owner ? owner->id : -1,
              event.time_ns,
              -1,
              event.thread,
              std::string(name),
              std::move(owner),
              event.domain,
              event.kind == HostEvent::kPush};
  if (event.kind == HostEvent::kMark) {
    range.end_ns = range.start_ns;
    return on_close_(range);
  }
  auto shared = std::make_shared<Range>(std::move(range));
  auto entry = threads_.find(event.thread);
  if (entry == threads_.end()) {
    entry = threads_.emplace(event.thread, Thread{{shared}, 0, event.from_autograd}).first;
  } else {
    entry->second.open.push_back(shared);
  }
  if (event.kind == HostEvent::kStart) thread_of_started_[event.id] = event.thread;
  if (const auto& open = entry->second.open; open.size() > kMostOpenRanges) {
    close(event.thread, -1, [oldest = open.front().get()](const Range& r) { return &r == oldest; });
  }
}

template <class Matches>
void RangeTracker::close(int32_t thread, int64_t end_ns, Matches matches) {
  const auto entry = threads_.find(thread);
  if (entry == threads_.end()) return;  // It was opened before tracing began.
  auto& open = entry->second.open;
  const auto found =
      std::find_if(open.rbegin(), open.rend(), [&](const auto& range) { return matches(*range); });
  if (found == open.rend()) return;
  const RangePointer range = *found;
  range->end_ns = end_ns;
  // Ranges that overlap like roof tiles would otherwise keep each other alive in an endless chain.
  const auto inner = open.erase(std::next(found).base());
  if (inner != open.end()) (*inner)->enclosing = range->enclosing;
  if (open.empty()) threads_.erase(entry);
  if (!range->is_pushed) thread_of_started_.erase(range->id);
  on_close_(*range);
}

void RangeTracker::for_each_open(const std::function<void(const Range&)>& visit) const {
  for (const auto& [id, thread] : threads_) {
    for (const RangePointer& range : thread.open) visit(*range);
  }
}

void RangeTracker::abandon_all() {
  for_each_open(on_close_);
  threads_.clear();
  thread_of_started_.clear();
}

}  // namespace pynvmlx::tracing
