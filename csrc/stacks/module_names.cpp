#include "stacks/module_names.h"

#include <memory>
#include <unordered_set>

#include "base/clock.h"
#include "base/fork_lock.h"
#include "base/python_host.h"
#include "base/threads.h"
#include "stacks/module_walk.h"

namespace pynvmlx::stacks::module_names {
namespace {

using python_host::function;
using Object = void*;

constexpr size_t kMostModules = 1 << 16, kMostClasses = 4096;

// The launching thread would soon wait for the GIL anyway. But the GIL's holder may wait for it.
constexpr int64_t kLongestWaitNs = kSecond, kPauseAfterTimeoutNs = 60 * kSecond;

// Some programs make a loss or an activation anew at each step. Those need no name but their class.
constexpr int kMostLoneModules = 8;
constexpr int kMostModelsOfAClass = 64;

struct Entry {
  std::string path, type;
  Address root = 0;
  Id frame = kNone, caller_frame = kNone;  // As at its last call.
};

struct Registry {
  static inline std::mutex mutex;
  std::unordered_map<Address, Entry> entries;
  std::unordered_map<std::string, int> lone_modules;  // By class: those with no path to learn.
  std::unordered_set<std::string> models;             // The names of the roots that have children.
  int64_t paused_until_ns = 0;
};

std::atomic<uint64_t> versions[4096];

Registry& registry() {
  static Registry* const made = [] {
    lock_during_forks<Registry::mutex>();
    return new Registry;
  }();
  return *made;
}

std::atomic<uint64_t>& version_at(Address module) {
  return versions[module * 0x9E3779B97F4A7C15 >> 52];
}

Frame module_frame(const std::string& path, const std::string& type) {
  Frame frame = Frame::named(Frame::kModule, path);
  frame.module = type;
  return frame;
}

// What a path begins with if that frame calls it from another model: the frame's path, and a dot.
std::string prefix_below(Id caller) {
  const auto frame = StackTable::get().frame(caller);
  return frame ? frame->function + "." : "";
}

// The callback of a module's weak reference, which this is the last use of.
Object forget(Object address, Object reference) {
  const auto module =
      reinterpret_cast<Address>(function<void*(Object)>("PyLong_AsVoidPtr")(address));
  {
    std::lock_guard lock(registry().mutex);
    const auto entry = registry().entries.extract(module);
    if (entry && entry.mapped().root == module) registry().models.erase(entry.mapped().path);
    ++version_at(module);
  }
  function<void(Object)>("Py_DecRef")(reference);
  return function<Object(const char*, ...)>("Py_BuildValue")("");
}

// Two models of one class, such as a policy and its reference, are "Net" and "Net_2".
std::string name_for_root(const std::string& type) {
  std::string name = type;
  for (int number = 2; number <= kMostModelsOfAClass && registry().models.count(name); ++number) {
    name = type + "_" + std::to_string(number);
  }
  return name;
}

// Needs the GIL and the registry's lock.
void name_tree(const Layout& layout, const ModuleWalk& walk, Address top) {
  Registry& known = registry();
  const Address model = walk.unwrapped(top);
  const auto old = known.entries.find(model);
  const bool is_new = old == known.entries.end();
  const std::string type = layout.class_name(model),
                    top_path = is_new ? name_for_root(type) : old->second.path;
  const Address root = is_new ? model : old->second.root;
  size_t count = 0;
  walk.visit_tree(top, top_path, kMostModules, [&](Address module, const std::string& path) {
    if (!known.entries.count(module) &&
        (known.entries.size() == kMostModules || !walk.watch(module, forget))) {
      return false;
    }
    ++count;
    if (Entry& entry = known.entries[module]; entry.path != path || entry.root != root) {
      if (entry.root == module) known.models.erase(entry.path);
      entry = {path, layout.class_name(walk.unwrapped(module)), root};
      ++version_at(module);
    }
    return true;
  });
  if (is_new && count > 1) known.models.insert(top_path);
  if (known.lone_modules.size() == kMostClasses) known.lone_modules.clear();
  if (is_new && count == 1) ++known.lone_modules[type];
}

// Names the outermost owner that has the module in it. One that has a name may have got a new
// child.
void name_with_gil(const Layout& layout, Address module,
                   const std::vector<Address>& owners) noexcept try {
  std::lock_guard lock(registry().mutex);
  const ModuleWalk walk;
  std::unordered_set<Address> tried{0};
  for (const Address argument : owners) {
    const Address owner = walk.module_in(argument);
    if (!tried.insert(owner).second) continue;
    bool has_module = false;
    walk.visit_tree(owner, "", kMostModules, [&](Address each, const std::string&) {
      return !(has_module |= each == module);
    });
    if (!has_module) continue;
    name_tree(layout, walk, owner);
    break;
  }
  if (!registry().entries.count(module)) ++registry().lone_modules[layout.class_name(module)];
} catch (const std::bad_alloc&) {
  // The rest have no name.
}

struct Request {
  std::atomic<bool> is_claimed{false};  // By the thread that answers it, or the one that gives up.
  Flag is_answered;
};

void answer(const Interpreter& interpreter, Request& request, Address module,
            const std::vector<Address>& owners) {
  int state;
  {
    const Interpreter::Visit visit(interpreter);
    if (interpreter.is_exiting()) return request.is_answered.set();
    state = function<int()>("PyGILState_Ensure")();
  }
  if (!request.is_claimed.exchange(true)) {
    // A collection would run the program's finalizers.
    const bool was_collecting = function<int()>("PyGC_Disable")();
    name_with_gil(interpreter.layout, module, owners);
    if (was_collecting) function<int()>("PyGC_Enable")();
  }
  function<void(int)>("PyGILState_Release")(state);
  request.is_answered.set();
}

bool is_worth_asking(const char* type) {
  Registry& known = registry();
  std::lock_guard lock(known.mutex);
  const auto lone = known.lone_modules.find(type);
  return known.entries.size() < kMostModules && monotonic_ns() >= known.paused_until_ns &&
         (lone == known.lone_modules.end() || lone->second < kMostLoneModules);
}

}  // namespace

bool is_module_call(std::string_view file, std::string_view function) {
  const auto ends_with = [](std::string_view text, std::string_view end) {
    return text.size() >= end.size() && text.substr(text.size() - end.size()) == end;
  };
  return ends_with(function, "_wrapped_call_impl") && ends_with(file, "torch/nn/modules/module.py");
}

Id frame_of(Address module, Call caller, Need need) {
  auto& entries = registry().entries;
  std::lock_guard lock(registry().mutex);
  const auto known = entries.find(module);
  if (known == entries.end()) return kNone;
  Entry& entry = known->second;
  StackTable& table = StackTable::get();
  if (StackTable::generation_of(entry.frame) == table.generation() &&
      entry.caller_frame == caller.frame) {
    return entry.frame;
  }
  std::string prefix = prefix_below(caller.frame);
  if (const auto outer = entries.find(caller.module);
      outer != entries.end() && outer->second.root == entry.root) {
    prefix.resize(prefix.size() - std::min(prefix.size(), outer->second.path.size() + 1));
  }
  entry.caller_frame = caller.frame;
  return entry.frame = table.add(module_frame(prefix + entry.path, entry.type), need);
}

bool learn(const Interpreter& interpreter, Address module, const std::vector<Address>& owners) {
  static const auto holds_gil = function<int()>("PyGILState_Check");
  if (holds_gil() || !is_worth_asking(interpreter.layout.class_name(module))) return false;
  const auto request = std::make_shared<Request>();
  spawn("pynvmlx-modules", [=, &interpreter] { answer(interpreter, *request, module, owners); });
  if (request->is_answered.wait_for(kLongestWaitNs)) return true;
  if (request->is_claimed.exchange(true)) return request->is_answered.wait_until(kNever);
  std::lock_guard lock(registry().mutex);
  registry().paused_until_ns = monotonic_ns() + kPauseAfterTimeoutNs;
  return false;
}

Id frame_of_class(const char* name, Call caller) {
  return StackTable::get().add(module_frame(prefix_below(caller.frame) + name, name),
                               Need::kLaunch);
}

uint64_t version_of(Address module) { return version_at(module).load(std::memory_order_relaxed); }

}  // namespace pynvmlx::stacks::module_names
