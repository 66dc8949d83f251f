#include "hooks/pytorch.h"

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <cstdlib>
#include <functional>
#include <mutex>
#include <set>
#include <utility>

#include "base/fork_lock.h"
#include "base/spin_lock.h"
#include "hooks/forward_stacks.h"
#include "hooks/imports.h"
#include "hooks/pytorch_api.h"
#include "stacks/capture.h"
#include "stacks/modules.h"
#include "stacks/origins.h"
#include "tracing/host/host_events.h"

namespace pynvmlx::hooks::pytorch {
namespace {

namespace host_events = tracing::host_events;

constexpr char kUnknownPyTorch[] =
    "This build of PyTorch differs from those that pynvmlx knows. Its backward passes stay with "
    "the line that starts them, and its record_function scopes and operators are not recorded.";

// It is set once, before any of the callbacks can run.
Api api;

std::atomic<bool> is_wanted{false}, follows_nodes{false}, has_failed{false}, is_over{false};

SpinLock forward_mutex;
ForwardStacks& forward_stacks = *new ForwardStacks;

// Nothing else tells of every node: a view launches no kernel, though its gradient does. Callbacks
// on all operators would, but they slow a launch-bound job by a tenth.
uint64_t on_new_node() {
  const uint64_t number = api.next_sequence_number();
  if (!follows_nodes.load(std::memory_order_relaxed)) return number;
  const stacks::Id stack = stacks::capture_python(host_events::is_autograd_thread());
  try {
    std::lock_guard lock(forward_mutex);
    forward_stacks.add(api.this_thread(), number, stack);
  } catch (const std::bad_alloc&) {
    // The node will have only its name.
  }
  return number;
}

stacks::Id origin_of(const Record& node) {
  std::unique_lock lock(forward_mutex);
  const stacks::Id stack = forward_stacks.find(api.forward_thread(node), api.sequence_number(node));
  lock.unlock();
  stacks::StackTable& table = stacks::StackTable::get();
  if (stacks::StackTable::generation_of(stack) == table.generation()) return stack;
  const std::string_view name = api.name(node);
  const size_t prefix = name.substr(0, name.find('<')).rfind(':') + 1;
  return stacks::stack_of(
      {table.add(stacks::Frame::named(stacks::Frame::kNode, std::string(name.substr(prefix))),
                 stacks::Need::kLaunch)});
}

std::unique_ptr<Context> on_node_start(const Record& node) noexcept try {
  if (follows_nodes.load(std::memory_order_relaxed))
    stacks::begin_backward_node(&node, origin_of(node));
  return nullptr;
} catch (const std::bad_alloc&) {
  return nullptr;
}

void on_node_end(const Record& node, Context*) noexcept {
  stacks::end_backward_node(&node, host_events::is_autograd_thread());
}

struct OpenRange : Context {
  int64_t id;
};

// An asynchronous scope outlasts its thread's work on it, and would own what follows.
std::unique_ptr<Context> on_range_start(const Record& record) noexcept try {
  if (api.is_async(record) || api.emits_nvtx()) return nullptr;
  auto range = std::make_unique<OpenRange>();
  range->id = host_events::note_range(tracing::HostEvent::kStart, nullptr, api.name(record));
  return range;
} catch (const std::bad_alloc&) {
  return nullptr;
}

void on_range_end(const Record&, Context* range) noexcept {
  if (range) host_events::note_end(static_cast<OpenRange*>(range)->id);
}

class Installation {
 public:
  void choose(bool wants_stacks, bool wants_operators) {
    wants_stacks_ = wants_stacks;
    wants_operators_ = wants_operators;
    is_wanted = wants_stacks || wants_operators;
    update();
  }

  void update() {
    if (is_wanted && !has_failed) search_libraries();
    if (!is_loaded_) return;
    follows_nodes = wants_stacks_;
    set(nodes_, wants_stacks_, on_node_start, on_node_end, {Scope::kBackwardNode});
    set(scopes_, is_wanted, on_range_start, on_range_end, {Scope::kUser});
    set(operators_, wants_operators_, on_range_start, on_range_end,
        {Scope::kOperator, Scope::kBackwardNode});
  }

  std::mutex mutex;

 private:
  static void set(uint64_t& handle, bool is_on, Api::OnStart on_start, Api::OnEnd on_end,
                  std::initializer_list<Scope> scopes) {
    if (is_on && handle == 0) handle = api.add_callback(on_start, on_end, scopes);
    if (!is_on && handle != 0) api.remove_callback(std::exchange(handle, 0));
  }

  // Opening a library waits until another thread has finished loading it.
  static void* open(const std::string& path) {
    return dlopen(path.empty() ? nullptr : path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  }

  static bool follow_nodes_of(void* library) {
    return redirect_import(library, Api::kNextSequenceNumber, reinterpret_cast<void*>(on_new_node));
  }

  void search_libraries() {
    auto lock = stacks::modules::lock();
    const std::vector<std::string> paths = stacks::modules::paths_if_changed(loads_);
    lock.unlock();
    for (const std::string& path : paths) {
      if (!is_loaded_ && path.find("/libtorch_cpu.so") != path.npos) load(open(path));
    }
    for (const std::string& path : paths) {
      void* library = is_loaded_ && searched_.insert(path).second ? open(path) : nullptr;
      if (!library) continue;
      follow_nodes_of(library);
      dlclose(library);
    }
  }

  void load(void* library) {
    if (!library || has_failed) return;
    const std::optional<Api> found = Api::load(library);
    if (found) api = *found;
    is_loaded_ = found && follow_nodes_of(library);
    has_failed = !is_loaded_;
    // This runs before PyTorch destroys its list of callbacks, which exists by now.
    std::atexit([] { is_over = true; });
    lock_during_forks<forward_mutex>();
  }

  bool wants_stacks_ = false, wants_operators_ = false, is_loaded_ = false;
  uint64_t loads_ = 0, nodes_ = 0, scopes_ = 0, operators_ = 0;
  std::set<std::string> searched_;
};

void change_installation(const std::function<void(Installation&)>& change) noexcept try {
  static Installation* const installation = [] {
    // A child of a process that is being traced cannot trace, and may have inherited the lock.
    pthread_atfork(nullptr, nullptr, [] {
      follows_nodes = false;
      if (is_wanted) is_over = true;
    });
    return new Installation;
  }();
  if (is_over) return;
  std::lock_guard lock(installation->mutex);
  change(*installation);
} catch (const std::exception&) {
  has_failed = true;
}

}  // namespace

void choose(bool wants_stacks, bool wants_operators) noexcept {
  change_installation([&](Installation& own) { own.choose(wants_stacks, wants_operators); });
}

void notice_new_libraries() noexcept {
  if (is_wanted) change_installation([](Installation& own) { own.update(); });
}

const char* problem() { return has_failed ? kUnknownPyTorch : nullptr; }

}  // namespace pynvmlx::hooks::pytorch
