#include "stacks/module_names.h"

#include <pthread.h>

#include <deque>
#include <memory>
#include <unordered_set>

#include "base/clock.h"
#include "base/python_host.h"
#include "base/threads.h"

namespace pynvmlx::stacks::module_names {
namespace {

using python_host::function;
using Object = void*;

constexpr size_t kMostModules = 1 << 16, kMostClasses = 4096;

// The launching thread would soon wait for the GIL anyway. But the GIL's holder may wait for it.
constexpr int64_t kLongestWaitNs = kSecond, kPauseAfterTimeoutNs = 60 * kSecond;

// Some programs make a loss or an activation anew at each step. Those need no name but their class.
constexpr int kMostLoneModules = 8;

struct Entry {
  std::string path, type;
  Address root = 0;
  Id frame = kNone, caller_frame = kNone;  // As at its last call.
};

struct Registry {
  std::mutex mutex;
  std::unordered_map<Address, Entry> entries;
  std::unordered_map<std::string, int> lone_modules;  // By class: those with no parent or child.
  int64_t paused_until_ns = 0;
};

std::atomic<uint64_t> versions[4096];

Registry& registry() {
  static Registry* const made = [] {
    const auto unlock = [] { registry().mutex.unlock(); };
    pthread_atfork([] { registry().mutex.lock(); }, unlock, unlock);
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
    registry().entries.erase(module);
    ++version_at(module);
  }
  function<void(Object)>("Py_DecRef")(reference);
  return function<Object(const char*, ...)>("Py_BuildValue")("");
}

// All of this needs the GIL and the registry's lock. It runs no Python code.
class Walk {
 public:
  explicit Walk(const Layout& layout) : layout_(layout) {}

  // Names the modules level by level, and returns how many there are.
  size_t name_tree(Address root, const std::string& root_path, Address model) {
    std::deque<std::pair<Address, std::string>> pending{{root, root_path}};
    std::unordered_set<Address> seen{root};
    for (; !pending.empty(); pending.pop_front()) {
      const auto& [module, path] = pending.front();
      if (!name(module, path, model)) continue;
      const Object attributes = get_dict_(reinterpret_cast<Object>(module), nullptr);
      const Object children = attributes ? get_item_(attributes, "_modules") : nullptr;
      Object key, child;
      for (ptrdiff_t at = 0;
           children && seen.size() < kMostModules && next_(children, &at, &key, &child);) {
        const char* text = as_utf8_(key);
        if (!text || !seen.insert(reinterpret_cast<Address>(child)).second) continue;
        pending.emplace_back(reinterpret_cast<Address>(child), path + "." + text);
      }
      release_(attributes);
    }
    clear_error_();
    return seen.size();
  }

 private:
  bool name(Address module, const std::string& path, Address root) {
    auto& entries = registry().entries;
    if (!entries.count(module) && (entries.size() == kMostModules || !watch(module))) return false;
    if (Entry& entry = entries[module]; entry.path != path || entry.root != root) {
      entry = {path, layout_.class_name(module), root};
      ++version_at(module);
    }
    return true;
  }

  // A weak reference keeps nothing alive, and says when the address may be given to another object.
  bool watch(Address module) {
    constexpr int kTakesOneObject = 8;
    static python_host::Method method{"pynvmlx_forget", forget, kTakesOneObject};
    const auto object = reinterpret_cast<Object>(module);
    const Object address = from_pointer_(object);
    const Object callback = address ? new_function_(&method, address, nullptr) : nullptr;
    const Object reference = callback ? new_reference_(object, callback) : nullptr;
    release_(callback);
    release_(address);
    clear_error_();
    return reference;
  }

#define PYTHON(member, name, ...) \
  std::add_pointer_t<__VA_ARGS__> member = function<__VA_ARGS__>(name)
  PYTHON(get_dict_, "PyObject_GenericGetDict", Object(Object, void*));
  PYTHON(get_item_, "PyDict_GetItemString", Object(Object, const char*));
  PYTHON(next_, "PyDict_Next", int(Object, ptrdiff_t*, Object*, Object*));
  PYTHON(as_utf8_, "PyUnicode_AsUTF8", const char*(Object));
  PYTHON(from_pointer_, "PyLong_FromVoidPtr", Object(void*));
  PYTHON(new_function_, "PyCFunction_NewEx", Object(void*, Object, Object));
  PYTHON(new_reference_, "PyWeakref_NewRef", Object(Object, Object));
  PYTHON(release_, "Py_DecRef", void(Object));
  PYTHON(clear_error_, "PyErr_Clear", void());
#undef PYTHON

  const Layout& layout_;
};

void name_with_gil(const Layout& layout, Address module, Address caller) noexcept try {
  Registry& known = registry();
  std::lock_guard lock(known.mutex);
  Walk walk(layout);
  // The caller may have got a new child since it was named.
  if (const auto outer = known.entries.find(caller); outer != known.entries.end()) {
    walk.name_tree(caller, std::string(outer->second.path), outer->second.root);
  }
  if (known.entries.count(module)) return;
  const std::string type = layout.class_name(module);
  if (known.lone_modules.size() == kMostClasses) known.lone_modules.clear();
  if (walk.name_tree(module, type, module) == 1) ++known.lone_modules[type];
} catch (const std::bad_alloc&) {
  // The rest have no name.
}

struct Request {
  std::atomic<bool> is_claimed{false};  // By the thread that answers it, or the one that gives up.
  Flag is_answered;
};

void answer(const Interpreter& interpreter, Request& request, Address module, Address caller) {
  int state;
  {
    const Interpreter::Visit visit(interpreter);
    if (interpreter.is_exiting()) return request.is_answered.set();
    state = function<int()>("PyGILState_Ensure")();
  }
  if (!request.is_claimed.exchange(true)) {
    // A collection would run the program's finalizers.
    const bool was_collecting = function<int()>("PyGC_Disable")();
    name_with_gil(interpreter.layout, module, caller);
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

bool learn(const Interpreter& interpreter, Address module, Address caller) {
  static const auto holds_gil = function<int()>("PyGILState_Check");
  if (holds_gil() || !is_worth_asking(interpreter.layout.class_name(module))) return false;
  const auto request = std::make_shared<Request>();
  spawn("pynvmlx-modules", [=, &interpreter] { answer(interpreter, *request, module, caller); });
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
