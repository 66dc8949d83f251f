#include "tracing/host/host_events.h"

#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <bitset>
#include <cstring>
#include <mutex>
#include <utility>

#include "base/spin_lock.h"
#include "stacks/capture.h"
#include "tracing/host/early_ranges.h"

namespace pynvmlx::tracing::host_events {
namespace {

// Seconds' worth at the highest launch rate; the collector empties the queue many times a second.
constexpr size_t kMostEvents = 1 << 21;
constexpr size_t kMostText = 64 << 20;
constexpr size_t kLongestName = 64 << 10;
constexpr size_t kThreadIds = 1 << 22;  // The most that Linux has.

struct Queue {
  SpinLock mutex;
  HostBatch batch, taken;
  EarlyRanges early;
  int32_t last_launcher = 0;
  int64_t last_launch_ns = 0, last_launch_of_another_ns = 0;
};

struct ThisThread {
  int32_t id = 0;
  bool is_autograd = false;
  uint32_t call_correlation = 0;  // Of the driver call that it began last.
  int64_t call_start_ns = 0;

  void begin_call(uint32_t correlation, int64_t time_ns) {
    call_correlation = correlation;
    call_start_ns = time_ns;
  }
};

Queue& queue = *new Queue;  // Never destroyed: other threads may launch while the program exits.
std::bitset<kThreadIds> launchers;  // The queue's lock guards it.
std::atomic<bool> accepting{false}, remembering{false}, wants_work{true};
std::atomic<int64_t> next_range_id{1};
std::atomic<int64_t (*)()> task_lookup{nullptr};
thread_local ThisThread this_thread;

ThisThread& identify_thread() {
  ThisThread& self = this_thread;
  if (self.id == 0) {
    char name[16] = {};
    prctl(PR_GET_NAME, name);
    self = {static_cast<int32_t>(syscall(SYS_gettid)), std::strncmp(name, "pt_autograd", 11) == 0};
  }
  return self;
}

void append(HostEvent event, std::string_view text) noexcept {
  text = text.substr(0, kLongestName);
  std::lock_guard lock(queue.mutex);
  if (event.kind == HostEvent::kLaunch) {
    if (queue.last_launcher != event.thread) {
      queue.last_launch_of_another_ns = queue.last_launch_ns;
      launchers[event.thread % kThreadIds] = !event.from_autograd;
    }
    queue.last_launcher = event.thread;
    queue.last_launch_ns = event.time_ns;
  }
  HostBatch& batch = queue.batch;
  const auto offset = static_cast<uint32_t>(batch.text.size());
  if (batch.events.size() >= kMostEvents || offset + text.size() > kMostText) {
    ++batch.dropped;
    return;
  }
  event.text_offset = offset;
  event.text_size = text.size();
  try {
    if (remembering.load(std::memory_order_relaxed)) return queue.early.apply(event, text);
    if (!text.empty()) batch.text += text;
    batch.events.push_back(event);
    // The collector's core had this memory last. The next event's lock would wait for it.
    __builtin_prefetch(batch.events.data() + batch.events.size() + 1, 1);
    if (!text.empty()) __builtin_prefetch(batch.text.data() + batch.text.size() + 64, 1);
  } catch (const std::bad_alloc&) {
    ++batch.dropped;
  }
}

void note(HostEvent::Kind kind, int64_t id, const void* domain, std::string_view text,
          stacks::Id stack = stacks::kNone) noexcept {
  ThisThread& self = identify_thread();
  const auto lookup = task_lookup.load(std::memory_order_acquire);
  const int64_t task_range = lookup ? lookup() : 0;
  const int64_t time_ns = now_ns();
  if (kind == HostEvent::kLaunch) self.begin_call(id, time_ns);
  append({time_ns, id, stack, domain, task_range, self.id, 0, 0, kind, self.is_autograd}, text);
}

bool is_open() { return accepting.load(std::memory_order_relaxed); }
bool is_open_for_work() { return is_open() && wants_work.load(std::memory_order_relaxed); }

}  // namespace

void open() {
  std::lock_guard lock(queue.mutex);
  queue.batch.clear();
  queue.early.move_to(queue.batch);
  queue.last_launch_ns = queue.last_launch_of_another_ns = 0;
  accepting = wants_work = true;
  remembering = false;
}

void close() { accepting = false; }

void set_wants_work(bool is_wanted) { wants_work = is_wanted; }

void remember_early_ranges() {
  remembering = true;
  pthread_atfork([] { queue.mutex.lock(); }, [] { queue.mutex.unlock(); },
                 [] {
                   queue.early.clear();
                   this_thread = {};
                   queue.mutex.unlock();
                 });
}

// In this order, since opening sets the one before it clears the other.
bool wants_ranges() { return remembering || (accepting && wants_work); }

void close_in_forked_child() {
  accepting = false;
  this_thread = {};
}

void note_launch(uint32_t correlation) noexcept {
  if (is_open_for_work())
    note(HostEvent::kLaunch, correlation, nullptr, {}, stacks::capture(is_autograd_thread()));
}

void note_call_start(uint32_t correlation) noexcept {
  if (is_open()) identify_thread().begin_call(correlation, now_ns());
}

void note_call_end(uint32_t correlation, uint32_t callback_id, int32_t status,
                   bool has_stack) noexcept {
  if (!is_open()) return;
  ThisThread& self = identify_thread();
  const int64_t start_ns = std::exchange(self.call_start_ns, 0), end_ns = now_ns();
  if (start_ns == 0 || self.call_correlation != correlation) return;  // It began before tracing.
  const stacks::Id stack = has_stack ? stacks::capture_call(self.is_autograd) : stacks::kNone;
  std::lock_guard lock(queue.mutex);
  HostBatch& batch = queue.batch;
  if (batch.calls.size() >= kMostEvents) {
    ++batch.dropped;
    return;
  }
  try {
    batch.calls.push_back({start_ns, end_ns, correlation, callback_id, self.id, status, stack});
  } catch (const std::bad_alloc&) {
    ++batch.dropped;
  }
}

void note_memory(std::string_view event, stacks::Id stack) noexcept {
  if (is_open()) note(HostEvent::kMemory, 0, nullptr, event, stack);
}

void note_collective(const CollectiveCall& call) noexcept {
  const std::string_view bytes(reinterpret_cast<const char*>(&call), sizeof call);
  if (is_open_for_work()) note(HostEvent::kCollective, 0, nullptr, bytes);
}

void note_graph(HostEvent::Kind kind, int64_t id) noexcept {
  if (is_open()) note(kind, id, nullptr, {}, stacks::capture(is_autograd_thread()));
}

void note_graph(HostEvent::Kind kind, int64_t id, int64_t source_id) noexcept {
  if (is_open()) note(kind, id, nullptr, {}, source_id);
}

void note_sample(int32_t thread, stacks::Id stack, int64_t start_ns, int64_t end_ns) noexcept {
  if (!is_open()) return;
  append({end_ns, start_ns, stack, nullptr, 0, thread, 0, 0, HostEvent::kSample, false}, {});
}

int64_t new_range_id() { return next_range_id.fetch_add(1, std::memory_order_relaxed); }

int64_t note_range(HostEvent::Kind kind, const void* domain, std::string_view name,
                   stacks::Id origin) noexcept {
  if (!wants_ranges()) return 0;
  const int64_t id = new_range_id();
  note(kind, id, domain, name, origin);
  return id;
}

void note_pop(const void* domain) noexcept {
  if (wants_ranges()) note(HostEvent::kPop, 0, domain, {});
}

void note_end(int64_t id) noexcept {
  if (id != 0 && wants_ranges()) note(HostEvent::kEnd, id, nullptr, {});
}

void set_task_lookup(int64_t (*lookup)()) { task_lookup = lookup; }

const HostBatch& take() {
  queue.taken.clear();
  std::lock_guard lock(queue.mutex);
  std::swap(queue.taken, queue.batch);
  return queue.taken;
}

bool is_autograd_thread() { return identify_thread().is_autograd; }

bool has_launched(int32_t thread) {
  std::lock_guard lock(queue.mutex);
  return launchers[thread % kThreadIds];
}

int64_t last_launch_by_others_ns() {
  const int32_t self = identify_thread().id;
  std::lock_guard lock(queue.mutex);
  return queue.last_launcher == self ? queue.last_launch_of_another_ns : queue.last_launch_ns;
}

}  // namespace pynvmlx::tracing::host_events
