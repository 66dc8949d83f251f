#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "tracing/host/host_events.h"

namespace pynvmlx::tracing {

// Launches hold on to their range, so it lasts until the last of its work has been delivered.
struct Range {
  int64_t id, parent_id;
  int64_t start_ns, end_ns;  // The end is -1 while it is open.
  int32_t thread;
  std::string name;
  std::shared_ptr<Range> enclosing;
  const void* domain;
  bool is_pushed;
  stacks::Id origin;  // Of the work in it, which an inner range inherits.
  bool has_own_origin;
  std::vector<CollectiveCall> collectives = {};  // Those that it launches.
  enum Use : uint8_t { kRun, kCaptured, kReplayed } use = kRun;
};
using RangePointer = std::shared_ptr<Range>;

// Replays host events to know which ranges were open on a thread when it launched.
class RangeTracker {
 public:
  // Also called, with the range still open, for one that we can no longer follow.
  using OnClose = std::function<void(const Range&)>;
  explicit RangeTracker(OnClose on_close) : on_close_(std::move(on_close)) {}

  void apply(const HostEvent& event, std::string_view name);

  // The innermost range that owns what this event's thread does; null if there is none.
  RangePointer owner_of(const HostEvent& event);

  void for_each_open(const std::function<void(const Range&)>& visit) const;

  // After events were lost, pops can no longer be matched with their pushes.
  void abandon_all();
  void forget_all();

 private:
  struct Thread {
    // The one that was opened last, of its own and its task's.
    const RangePointer& innermost() const;

    std::vector<RangePointer> open;
    RangePointer of_task;  // As of its latest event.
    int64_t last_launch_ns = 0;
    bool is_autograd = false;
  };

  Thread& thread_of(const HostEvent& event);
  void follow_task(const HostEvent& event, int64_t range_id);
  void open(const HostEvent& event, std::string_view name);
  void close_of_task(int64_t id, int64_t end_ns);
  template <class Matches>
  void close(int32_t thread, int64_t end_ns, Matches matches);

  OnClose on_close_;
  std::unordered_map<int32_t, Thread> threads_;  // Only those with an open range.
  std::unordered_map<int64_t, int32_t> thread_of_started_;
  std::map<int64_t, RangePointer> of_tasks_;  // The open ones, by id.
};

}  // namespace pynvmlx::tracing
