#include "stacks/calling_thread.h"

#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <utility>

#include "base/clock.h"
#include "discovery/search_paths.h"

namespace pynvmlx::stacks {
namespace {

// The waiting thread needs at least this long to wake, reach another line and hand over more work.
constexpr int64_t kShortestTurnNs = 20 * kMicrosecond;

// A worker thread nearly always sleeps between two tasks, and checking that is much cheaper than
// reading the waiting thread. So until it has slept, that thread is read only this often.
constexpr int64_t kLongestTrustNs = 250 * kMicrosecond;

// That check is still a system call, so it is made only this often while the launches follow their
// usual pattern.
constexpr int64_t kPatternTrustNs = kMillisecond;

// A search takes tens of microseconds, so its result is cached while the waiting thread does not
// move.
constexpr int64_t kLineKeptNs = 10 * kMillisecond, kNothingKeptNs = kMillisecond;

// Where PyTorch waits for its backward pass, and JAX for XLA's threads that try kernels out.
constexpr const char* kBlockingFiles[] = {"torch/autograd/graph.py", "torch/autograd/__init__.py",
                                          "jax/_src/compiler.py"};

std::atomic<Address> last_launcher{0};
std::atomic<Id> last_stack{kNone};
std::atomic<uint64_t> launches{0};

bool is_in_blocking_call(Id stack) {
  const auto node = StackTable::get().node(stack);
  const auto frame = StackTable::get().frame(node ? node->frame : kNone);
  return frame && std::any_of(std::begin(kBlockingFiles), std::end(kBlockingFiles),
                              [&](auto* place) { return frame->file.find(place) != ~size_t{0}; });
}

bool is_asleep(int32_t thread) {
  return discovery::process_field("self/task/" + std::to_string(thread), 3) == "S";
}

// 0 on a system that does not count them.
int64_t own_context_switches() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nvcsw + usage.ru_nivcsw;
}

Id marked(Id stack) {
  StackTable& table = StackTable::get();
  const Id mark = table.add(Frame::marker(Frame::kInferred), Need::kLaunch);
  std::vector<Id> stacks;
  table.extend(stack, &mark, 1, Need::kLaunch, stacks);
  return stacks[0];
}

}  // namespace

void CallingThreadLookup::note_launch(Address thread, Id stack) {
  last_launcher.store(thread, std::memory_order_relaxed);
  last_stack.store(stack, std::memory_order_relaxed);
  // Only a change matters, so a count that is lost in a race does no harm.
  launches.store(launches.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
}

Id CallingThreadLookup::guess() {
  const Id stack = last_stack;
  return is_in_blocking_call(stack) ? marked(stack) : kNone;
}

Id CallingThreadLookup::find(Address own_thread) {
  const int64_t now = monotonic_ns(), age = now - searched_ns_;
  const bool holds =
      launches == launches_ &&
      (stack_ == kNone ? age < kNothingKeptNs : age < kLineKeptNs && still_waits(now));
  if (!holds) look_again(own_thread);
  pattern_.count_launch();
  return stack_;
}

void CallingThreadLookup::look_again(Address own_thread) {
  const uint64_t before = std::exchange(launches_, launches);
  const Id found = search(own_thread), stack = found == kNone ? kNone : marked(found);
  searched_ns_ = checked_ns_ = read_ns_ = monotonic_ns();
  if (launches_ != before || stack != stack_) pattern_.begin_turn(stack, launches_ != before);
  stack_ = stack;
}

bool CallingThreadLookup::still_waits(int64_t now_ns) {
  if (now_ns - checked_ns_ < (pattern_.expects_next() ? kPatternTrustNs : kShortestTurnNs))
    return true;
  checked_ns_ = now_ns;
  const int64_t before = std::exchange(switches_, own_context_switches());
  if (switches_ > 0 && switches_ == before && now_ns - read_ns_ < kLongestTrustNs) return true;
  read_ns_ = now_ns;
  return others_.threads.is_unchanged(chain_);
}

Id CallingThreadLookup::search(Address own_thread) {
  const auto stack_of = [&](Address thread) {
    chain_.clear();
    thread_ = thread;
    return thread == 0 || thread == own_thread ? kNone : others_.read(thread, chain_);
  };
  const Address launcher = last_launcher;
  for (const Address likely : {launcher, thread_}) {
    if (const Id stack = stack_of(likely); is_in_blocking_call(stack)) return stack;
  }
  // If no thread is in a known blocking call, take the one that launched last, or else the main
  // thread, provided that it is asleep.
  std::optional<PythonThread> sleeper;
  for (const PythonThread& thread : others_.threads.list()) {
    if (const Id stack = stack_of(thread.state); is_in_blocking_call(stack)) return stack;
    if (thread.state == launcher || (thread.id == getpid() && !sleeper)) sleeper = thread;
  }
  const Id stack = sleeper && is_asleep(sleeper->id) ? stack_of(sleeper->state) : kNone;
  return stack == kTorn ? kNone : stack;
}

}  // namespace pynvmlx::stacks
