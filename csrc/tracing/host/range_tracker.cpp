#include "tracing/host/range_tracker.h"

#include <algorithm>

namespace pynvmlx::tracing {
namespace {

// A program that pushes and never pops must not grow without bound.
constexpr size_t kMostOpenRanges = 4096, kMostOfTasks = 1 << 16;

}  // namespace

const RangePointer& RangeTracker::Thread::innermost() const {
  return open.empty() || (of_task && of_task->id > open.back()->id) ? of_task : open.back();
}

void RangeTracker::apply(const HostEvent& event, std::string_view name) {
  if (event.kind == HostEvent::kPop) {
    close(event.thread, event.time_ns,
          [&](const Range& range) { return range.is_pushed && range.domain == event.domain; });
  } else if (event.kind != HostEvent::kEnd) {
    open(event, name);
  } else if (const auto started = thread_of_started_.find(event.id);
             started != thread_of_started_.end()) {
    close(started->second, event.time_ns, [&](const Range& range) { return range.id == event.id; });
  } else {
    close_of_task(event.id, event.time_ns);
    follow_task(event, event.task_range);
  }
}

RangeTracker::Thread& RangeTracker::thread_of(const HostEvent& event) {
  Thread& thread = threads_[event.thread];
  thread.is_autograd = event.from_autograd;
  return thread;
}

void RangeTracker::follow_task(const HostEvent& event, int64_t range_id) {
  if (const auto range = of_tasks_.find(range_id); range != of_tasks_.end()) {
    thread_of(event).of_task = range->second;
  } else if (const auto own = threads_.find(event.thread); own != threads_.end()) {
    own->second.of_task = nullptr;
    if (own->second.open.empty()) threads_.erase(own);
  }
}

RangePointer RangeTracker::owner_of(const HostEvent& event) {
  if (!of_tasks_.empty()) follow_task(event, event.task_range);
  if (threads_.empty()) return nullptr;
  if (const auto own = threads_.find(event.thread); own != threads_.end()) {
    if (event.kind == HostEvent::kLaunch) own->second.last_launch_ns = event.time_ns;
    return own->second.innermost();
  }
  if (!event.from_autograd) return nullptr;
  // The thread that waits in backward() is the one that launched work just before.
  const auto recency = [](const Thread& thread) {
    return std::pair(thread.last_launch_ns, thread.innermost()->start_ns);
  };
  const Thread* waiting = nullptr;
  for (const auto& [id, thread] : threads_) {
    if (thread.is_autograd) continue;
    if (!waiting || recency(thread) > recency(*waiting)) waiting = &thread;
  }
  return waiting ? waiting->innermost() : nullptr;
}

void RangeTracker::open(const HostEvent& event, std::string_view name) {
  RangePointer owner = owner_of(event);
  // Tasks that each start the next would otherwise keep each other's ranges alive without end.
  while (owner && owner->enclosing && owner->enclosing->end_ns >= 0) {
    owner->enclosing = RangePointer(owner->enclosing->enclosing);
  }
  const bool has_own_origin = event.stack >= 0;
  const stacks::Id origin = owner && !has_own_origin ? owner->origin : event.stack;
  Range range{event.id,
              owner ? owner->id : -1,
              event.time_ns,
              -1,
              event.thread,
              std::string(name),
              std::move(owner),
              event.domain,
              event.kind == HostEvent::kPush,
              origin,
              has_own_origin};
  if (event.kind == HostEvent::kMark) {
    range.end_ns = range.start_ns;
    return on_close_(range);
  }
  auto shared = std::make_shared<Range>(std::move(range));
  if (event.kind == HostEvent::kStartInTask) {
    of_tasks_[event.id] = std::move(shared);
    follow_task(event, event.id);
    if (of_tasks_.size() > kMostOfTasks) close_of_task(of_tasks_.begin()->first, -1);
    return;
  }
  std::vector<RangePointer>& open = thread_of(event).open;
  open.push_back(std::move(shared));
  if (event.kind == HostEvent::kStart) thread_of_started_[event.id] = event.thread;
  if (open.size() > kMostOpenRanges) {
    close(event.thread, -1, [oldest = open.front().get()](const Range& r) { return &r == oldest; });
  }
}

void RangeTracker::close_of_task(int64_t id, int64_t end_ns) {
  const auto entry = of_tasks_.extract(id);
  if (!entry) return;  // It was opened before tracing began.
  const RangePointer& range = entry.mapped();
  range->end_ns = end_ns;
  for (auto thread = threads_.begin(); thread != threads_.end();) {
    Thread& each = thread->second;
    if (each.of_task == range) each.of_task = nullptr;
    thread = each.open.empty() && !each.of_task ? threads_.erase(thread) : std::next(thread);
  }
  on_close_(*range);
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
  // Ranges that overlap without nesting would otherwise keep each other alive in an endless chain.
  const auto inner = open.erase(std::next(found).base());
  if (inner != open.end()) (*inner)->enclosing = range->enclosing;
  if (open.empty() && !entry->second.of_task) threads_.erase(entry);
  if (!range->is_pushed) thread_of_started_.erase(range->id);
  on_close_(*range);
}

void RangeTracker::for_each_open(const std::function<void(const Range&)>& visit) const {
  for (const auto& [id, thread] : threads_) {
    for (const RangePointer& range : thread.open) visit(*range);
  }
  for (const auto& [id, range] : of_tasks_) visit(*range);
}

void RangeTracker::abandon_all() {
  for_each_open(on_close_);
  forget_all();
}

void RangeTracker::forget_all() {
  threads_.clear();
  thread_of_started_.clear();
  of_tasks_.clear();
}

}  // namespace pynvmlx::tracing
