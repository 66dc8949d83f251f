#include "stacks/capture.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstring>
#include <optional>
#include <utility>

#include "stacks/backward_nodes.h"
#include "stacks/calling_thread.h"
#include "stacks/known_stacks.h"
#include "stacks/native_sampler.h"
#include "stacks/native_walker.h"
#include "stacks/user_code.h"

namespace pynvmlx::stacks {
namespace {

std::atomic<bool> wants_any{false}, wants_native{false}, wants_native_of_calls{false},
    can_copy{false}, samples_native{false};
std::atomic<const Interpreter*> python{nullptr};  // Null unless its stacks are wanted.

// What one thread remembers from launch to launch.
class Walkers {
 public:
  explicit Walkers(const Interpreter* interpreter)
      : interpreter(interpreter), generation(StackTable::get().generation()) {}

  Id stack(bool serves_python, bool with_native) {
    const Id caller = python_stack(serves_python);
    if (!with_native) return caller;
    if (samples_native.load(std::memory_order_relaxed)) sampled_threads::add_this_thread();
    if (!native_) native_.emplace(interpreter ? interpreter->inside : 0);
    native_->walk(has_python_frames_, frames_);
    return native_path_.intern(caller, frames_);
  }

  Id python_stack(bool serves_python) {
    Address thread = 0;
    const Id own = own_stack(thread);
    has_python_frames_ = own != kNone;
    if (!interpreter || own < kNone) return own;
    const bool is_served = serves_python || own == kNone;
    if (!is_served) CallingThreadLookup::note_launch(thread, own);
    if (!is_served && backward.empty()) return own;
    return backward.stack(is_served ? waiting(thread) : kNone, own);
  }

  // Also gives the thread's state.
  Id own_stack(Address& thread) {
    if (!interpreter) return kNone;
    const Interpreter::Visit visit(*interpreter);
    if (!(thread = visit.thread())) return kNone;
    if (!names_) names_.emplace(*interpreter, Need::kLaunch);
    const Address module_call = names_->module_call();
    if (const auto known = known_.find(interpreter->layout, thread, module_call)) return *known;
    read_own_chain(*interpreter, thread, chain_);
    if (!names_->name(chain_, frames_)) return kTorn;
    const Id stack = python_path_.intern(kNone, frames_);
    if (names_->module_call() == module_call && !names_->has_unnamed_module())
      known_.remember(stack);
    return stack;
  }

  const Interpreter* const interpreter;
  const int64_t generation;
  BackwardNodes backward;

 private:
  Id waiting(Address own_thread) {
    if (interpreter->is_exiting()) return kNone;
    if (!can_copy) return CallingThreadLookup::guess();
    if (!calling_thread_) calling_thread_.emplace(*interpreter);
    return calling_thread_->find(own_thread);
  }

  bool has_python_frames_ = false;
  KnownStacks known_;
  std::optional<PythonNames<OwnMemory>> names_;
  std::optional<CallingThreadLookup> calling_thread_;
  std::optional<NativeWalker> native_;
  Path python_path_{Need::kLaunch}, native_path_{Need::kLaunch};
  Chain chain_;
  std::vector<Id> frames_;
};

// A thread may launch after its thread_local objects are destroyed, so a key owns these instead.
thread_local Walkers* own_walkers = nullptr;

Walkers& walkers() {
  const Interpreter* interpreter = python.load(std::memory_order_acquire);
  Walkers* known = own_walkers;
  if (known && known->interpreter == interpreter &&
      known->generation == StackTable::get().generation()) {
    return *known;
  }
  static const pthread_key_t key = [] {
    pthread_key_t made;
    const auto free = [](void*) { delete std::exchange(own_walkers, nullptr); };
    if (pthread_key_create(&made, free) != 0) throw std::bad_alloc();
    return made;
  }();
  delete std::exchange(own_walkers, new Walkers(interpreter));
  pthread_setspecific(key, own_walkers);
  return *own_walkers;
}

template <class Use>
Id with_walkers(Use use) noexcept {
  if (!wants_any.load(std::memory_order_relaxed)) return kNone;
  const int error = errno;
  Id stack = kDropped;
  try {
    stack = use(walkers());
  } catch (const std::exception&) {
    // Out of memory, which is counted as a loss.
  }
  errno = error;
  return stack;
}

}  // namespace

std::string choose(bool wants_python, bool native, bool native_of_calls,
                   WallSampler::Receiver receiver, int64_t period_ns) {
  static auto& sampler = *new std::optional<WallSampler>;
  std::string problem;
  const Interpreter* interpreter = wants_python ? Interpreter::find(problem) : nullptr;
  if (interpreter) prepare_users_files();
  // Where Python's stacks are missing for a reason, that reason is the one to give.
  const bool is_native_program = wants_python && native && !interpreter && problem.empty();
  if (interpreter || is_native_program) {
    const int refusal = copying_refusal();
    can_copy = refusal == 0;
    if (refusal) {
      problem = std::string("Wall time is not available: the system refuses process_vm_readv (") +
                std::strerror(refusal) + "). In a container, allow it in the seccomp profile.";
    }
  }
  samples_native = is_native_program && can_copy && NativeSampler::prepare(problem);
  if (samples_native && syscall(SYS_gettid) == getpid()) sampled_threads::add_this_thread();
  if (!samples_native && !(interpreter && can_copy)) {
    sampler.reset();
  } else if (!sampler || sampler->interpreter != interpreter || sampler->period_ns != period_ns) {
    sampler.emplace(interpreter, receiver, period_ns);
  }
  python = interpreter;
  wants_native = native;
  wants_native_of_calls = native || native_of_calls;
  if (wants_any.exchange(interpreter || native || native_of_calls) && !wants_any)
    StackTable::get().clear();
  return problem;
}

bool is_wanted() {
  return python.load(std::memory_order_relaxed) || wants_native.load(std::memory_order_relaxed);
}

Id capture(bool serves_python) noexcept {
  return with_walkers([&](Walkers& own) {
    return own.stack(serves_python, wants_native.load(std::memory_order_relaxed));
  });
}

Id capture_call(bool serves_python) noexcept {
  return with_walkers([&](Walkers& own) {
    return own.stack(serves_python, wants_native_of_calls.load(std::memory_order_relaxed));
  });
}

Id capture_python(bool serves_python) noexcept {
  return with_walkers([&](Walkers& own) { return own.python_stack(serves_python); });
}

void begin_backward_node(const void* handle, Id origin) noexcept {
  with_walkers([&](Walkers& own) {
    Address thread;
    own.backward.begin({handle, own.own_stack(thread), origin});
    return kNone;
  });
}

void end_backward_node(const void* handle, bool serves_python) noexcept {
  with_walkers([&](Walkers& own) {
    own.backward.end(handle, serves_python);
    return kNone;
  });
}

}  // namespace pynvmlx::stacks
