#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "tracing/host/host_events.h"

namespace pynvmlx::tracing {

// The ranges that are open while nothing is traced yet. A recorded program may well open its
// outermost ranges before it starts CUDA, and those are to own its work.
class EarlyRanges {
 public:
  void apply(const HostEvent& event, std::string_view name) {
    if (event.kind == HostEvent::kPush || event.kind == HostEvent::kStart ||
        event.kind == HostEvent::kStartInTask) {
      if (open_.size() == kMostOpen) open_.erase(open_.begin());
      open_.push_back({event, std::string(name)});
      return;
    }
    const auto closed = std::find_if(open_.rbegin(), open_.rend(), [&](const Open& range) {
      if (event.kind == HostEvent::kEnd) return range.event.id == event.id;
      return event.kind == HostEvent::kPop && range.event.kind == HostEvent::kPush &&
             range.event.thread == event.thread && range.event.domain == event.domain;
    });
    if (closed != open_.rend()) open_.erase(std::next(closed).base());
  }

  // Appends the events that opened them.
  void move_to(HostBatch& batch) {
    for (Open& range : open_) {
      range.event.text_offset = batch.text.size();
      batch.text += range.name;
      batch.events.push_back(range.event);
    }
    open_.clear();
  }

  void clear() { open_.clear(); }

 private:
  static constexpr size_t kMostOpen = 256;

  struct Open {
    HostEvent event;
    std::string name;
  };
  std::vector<Open> open_;
};

}  // namespace pynvmlx::tracing
