#pragma once

// What the program's own threads do: launches, and the opening and closing of ranges. They only
// append a small event to a queue here; the collector's thread does everything else.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "stacks/stack_table.h"

namespace pynvmlx::tracing {

struct HostEvent {
  enum Kind : uint8_t {
    kLaunch,  // `id` is CUPTI's correlation id.
    kPush,    // Opens range `id`, which the next kPop of its thread and domain closes.
    kPop,
    kStart,        // Opens range `id`, which a kEnd of that id closes, from any thread.
    kStartInTask,  // The same, but it owns the work of its asyncio task, not of its thread.
    kEnd,
    kMark,          // A range of no length.
    kSample,        // Its thread was in `stack` since the time `id`.
    kMemory,        // Its text holds a memory::Event.
    kCollective,    // Its text holds a CollectiveCall, which the innermost range launches.
    kGraphBegun,    // A capture begins, or an empty graph is made.
    kNodeCreated,   // `id` is CUPTI's id of the node.
    kNodeCloned,    // The same, and `stack` holds the id of the original node.
    kGraphUpdated,  // `id` is the id of the executable graph, and `stack` holds that of its source.
  };

  int64_t time_ns;
  int64_t id;
  stacks::Id stack;  // For a range, the origin of its work, if it has one.
  const void* domain;
  int64_t task_range;  // The innermost open range of the task that its thread was running, or 0.
  int32_t thread;
  uint32_t text_offset, text_size;
  Kind kind;
  bool from_autograd;  // PyTorch's thread for backward passes, which works for another thread.
};

struct DriverCall {
  int64_t start_ns, end_ns;
  uint32_t correlation, callback_id;
  int32_t thread, status;
  stacks::Id stack;
};

// docs/tables.md has the fields.
struct CollectiveCall {
  std::string_view name;  // It lasts for good.
  int64_t communicator = -1, sequence = -1, bytes = -1;
  int32_t size = -1, rank = -1, peer = -1;
};

struct HostBatch {
  std::vector<HostEvent> events;
  std::vector<DriverCall> calls;
  std::string text;
  int64_t dropped = 0;

  std::string_view text_of(const HostEvent& event) const {
    return std::string_view(text).substr(event.text_offset, event.text_size);
  }

  // It keeps its memory, so that launches seldom allocate, unless a backlog has made that large.
  void clear() {
    constexpr size_t kMostKeptBytes = 4 << 20;
    const auto empty = [](auto& items) {
      const bool is_idle = items.size() < items.capacity() / 8;
      items.clear();
      if (is_idle && items.capacity() * sizeof items[0] > kMostKeptBytes) items.shrink_to_fit();
    };
    empty(events), empty(calls), empty(text);
    dropped = 0;
  }
};

namespace host_events {

// While the queue is closed, noting anything costs one load and does nothing.
void open();
void close();
void close_in_forked_child();

// While this is false, launches and ranges are not noted, though the queue is open.
void set_wants_work(bool is_wanted);

// Until the queue is first opened, keeps track of the open ranges, which it then begins with.
// It may be called while the library's globals are still being initialised.
void remember_early_ranges();
bool wants_ranges();

// Either of the first two begins a driver call, which is kept only if the third follows.
void note_launch(uint32_t correlation) noexcept;
void note_call_start(uint32_t correlation) noexcept;
void note_call_end(uint32_t correlation, uint32_t callback_id, int32_t status,
                   bool has_stack) noexcept;

void note_memory(std::string_view event, stacks::Id stack) noexcept;

void note_collective(const CollectiveCall& call) noexcept;

void note_sample(int32_t thread, stacks::Id stack, int64_t start_ns, int64_t end_ns) noexcept;

// The first takes the calling thread's stack. The second is for events that have another id.
void note_graph(HostEvent::Kind kind, int64_t id) noexcept;
void note_graph(HostEvent::Kind kind, int64_t id, int64_t source_id) noexcept;

// Returns the id of the range, or 0 if none is wanted.
int64_t note_range(HostEvent::Kind kind, const void* domain, std::string_view name,
                   stacks::Id origin = stacks::kNone) noexcept;
int64_t new_range_id();
void note_pop(const void* domain) noexcept;
void note_end(int64_t id) noexcept;

// While any task has an open range, every event asks this function for its `task_range`. It is
// called on the event's thread, which may not hold the GIL.
void set_task_lookup(int64_t (*lookup)());

// All that was noted since the last call, in order. It lasts until the next call.
const HostBatch& take();

bool is_autograd_thread();

// Whether any trace has seen it launch work. Autograd's threads do not count, since they launch
// only while another thread waits for them.
bool has_launched(int32_t thread);

// When a thread other than the caller last launched work, or 0.
int64_t last_launch_by_others_ns();

}  // namespace host_events
}  // namespace pynvmlx::tracing
