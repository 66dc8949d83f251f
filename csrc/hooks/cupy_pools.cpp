#include "hooks/cupy_pools.h"

#include <sys/types.h>

#include <algorithm>
#include <atomic>
#include <unordered_map>
#include <utility>

#include "base/python_host.h"
#include "hooks/pools.h"
#include "tracing/memory/events.h"

namespace pynvmlx::hooks::cupy_pools {
namespace {

using Object = void*;
using python_host::function;
using tracing::memory::Event;

constexpr char kUnknownCuPy[] =
    "This build of CuPy or Python differs from those that pynvmlx knows, so CuPy's memory is shown "
    "as the driver gave it to its pool.";

// A slot's number for PyType_GetSlot, and its word in a PyTypeObject of a build with the GIL.
struct Slot {
  int number, word;
};
constexpr Slot kAlloc{47, 38}, kDealloc{52, 6}, kInit{60, 37};

#define PYTHON(name, ...) __typeof__(__VA_ARGS__)* const name = function<__VA_ARGS__>(#name)

// Everything here needs the GIL.
struct Python {
  PYTHON(PyObject_GetAttr, Object(Object, Object));
  PYTHON(PyObject_CallObject, Object(Object, Object));
  PYTHON(PyLong_AsLongLong, long long(Object));
  PYTHON(PyUnicode_InternFromString, Object(const char*));
  PYTHON(PyTuple_GetItem, Object(Object, ssize_t));
  PYTHON(Py_DecRef, void(Object));
  PYTHON(PyErr_Fetch, void(Object*, Object*, Object*));
  PYTHON(PyErr_Restore, void(Object, Object, Object));
  PYTHON(PyGC_Disable, int());
  PYTHON(PyGC_Enable, int());
  PYTHON(PyErr_Clear, void());

  const Object ptr = PyUnicode_InternFromString("ptr"), size = PyUnicode_InternFromString("size"),
               device_id = PyUnicode_InternFromString("device_id"),
               pool = PyUnicode_InternFromString("pool"),
               used_bytes = PyUnicode_InternFromString("used_bytes"),
               total_bytes = PyUnicode_InternFromString("total_bytes");

  // These take over the reference to a value, which is null after an error.
  int64_t number(Object value) const {
    const int64_t result = value ? PyLong_AsLongLong(value) : -1;
    Py_DecRef(value);
    if (result == -1) PyErr_Clear();
    return result;
  }
  Object call(Object callable) const {
    const Object result = callable ? PyObject_CallObject(callable, nullptr) : nullptr;
    Py_DecRef(callable);
    return result;
  }
};

enum class State { kAwaited, kFollowed, kFailed };
std::atomic<State> state{State::kAwaited};

const Python* python;
Object (*alloc_block)(Object, ssize_t), (*alloc_pointer)(Object, ssize_t);
void (*dealloc_block)(Object);
int (*init_error)(Object, Object, Object);
Object get_device_id;

// A block is still empty when it is allocated. The pool fills it in, and then makes its pointer.
thread_local Object newest_block = nullptr;
thread_local bool has_reserved = false;  // Since its last block.

bool is_on() { return tracing::memory::is_wanted(); }

// Asking a pool for its used bytes is slow, and in older releases takes time for each live block.
// Between two answers they follow from the blocks.
struct Account {
  int64_t used = -1, reported = 0, events_until_asking = 0;
};
constexpr int64_t kLeastEventsBetweenAsking = 256, kAskingNsPerEvent = 8;
constexpr size_t kMostAccounts = 256;
auto& accounts = *new std::unordered_map<uint64_t, Account>;  // By pool.
std::atomic<bool> are_accounts_stale{false};

std::atomic<bool> follows_small{false};
int64_t small_bytes = 0;

// The words of a block that hold its address, which its size and device follow, and its pool.
struct Fields {
  size_t address = 0, pool = 0;
} fields;
size_t block_words = 0;

Event read_fields(Event::Kind kind, Object block) {
  const auto* words = static_cast<const uintptr_t*>(block);
  const uintptr_t* own = words + fields.address;
  return {kind, int32_t(own[2]), own[0], int64_t(own[1]), words[fields.pool]};
}

// They are found by their values, in a block that has been read through its attributes.
void find_fields(Object block, const Event& event) {
  const auto* words = static_cast<const uintptr_t*>(block);
  const size_t address = std::find(words, words + block_words, event.address) - words;
  const size_t pool = std::find(words, words + block_words, event.pool) - words;
  if (address + 2 < block_words && pool < block_words &&
      int64_t(words[address + 1]) == event.bytes && int32_t(words[address + 2]) == event.device) {
    fields = {address, pool};
  }
}

Event read_attributes(Event::Kind kind, Object block, bool wants_used) {
  const Python& py = *python;
  Object error[3];
  py.PyErr_Fetch(&error[0], &error[1], &error[2]);
  const bool was_collecting = py.PyGC_Disable();  // A collection would change the totals.
  const int64_t address = py.number(py.PyObject_GetAttr(block, py.ptr));
  Event event{kind, int32_t(py.number(py.PyObject_GetAttr(block, py.device_id))), uint64_t(address),
              py.number(py.PyObject_GetAttr(block, py.size))};
  // The weak reference names the pool even after that is gone.
  const Object reference = py.PyObject_GetAttr(block, py.pool);
  event.pool = reinterpret_cast<uintptr_t>(reference);
  if (const Object pool = py.call(reference)) {
    if (wants_used)
      event.pool_allocated = py.number(py.call(py.PyObject_GetAttr(pool, py.used_bytes)));
    event.pool_reserved = py.number(py.call(py.PyObject_GetAttr(pool, py.total_bytes)));
    py.Py_DecRef(pool);
    if (address > 0 && !fields.address) find_fields(block, event);
  }
  if (kind == Event::kFreed && event.pool_allocated >= 0) event.pool_allocated -= event.bytes;
  if (was_collecting) py.PyGC_Enable();
  py.PyErr_Restore(error[0], error[1], error[2]);
  return event;
}

void note(Event::Kind kind, Object block, bool has_grown) noexcept try {
  if (are_accounts_stale.load(std::memory_order_relaxed) || accounts.size() > kMostAccounts) {
    are_accounts_stale = false;
    accounts.clear();
  }
  Event event = fields.address ? read_fields(kind, block) : read_attributes(kind, block, false);
  if (int64_t(event.address) <= 0 || event.bytes <= 0 || event.device < 0) return;
  const int64_t change = kind == Event::kFreed ? -event.bytes : event.bytes;
  const bool asks = --accounts[event.pool].events_until_asking < 0;
  const int64_t asked_ns = asks ? monotonic_ns() : 0;
  if (asks || has_grown)
    event = read_attributes(kind, block, asks);  // It may let other threads run.
  Account& account = accounts[event.pool];
  if (asks) {
    account.used = event.pool_allocated;
    account.events_until_asking =
        std::max(kLeastEventsBetweenAsking, (monotonic_ns() - asked_ns) / kAskingNsPerEvent);
  } else if (account.used >= 0) {
    event.pool_allocated = account.used += change;
  }
  constexpr int64_t kLargeBytes = tracing::memory::kLargeBytes;
  if (event.bytes < kLargeBytes && !follows_small.load(std::memory_order_relaxed)) {
    small_bytes = std::max<int64_t>(small_bytes + change, 0);
    if (small_bytes > pools::kMostSmallBytes) follows_small = true;
    if (!asks && !has_grown && std::abs(account.used - account.reported) < kLargeBytes) return;
    event.kind = Event::kTotals;
  }
  account.reported = account.used;
  tracing::memory::note(event);
} catch (const std::bad_alloc&) {
  // The block goes unseen.
}

Object on_new_block(Object type, ssize_t items) { return newest_block = alloc_block(type, items); }

Object on_new_pointer(Object type, ssize_t items) {
  const Object block = std::exchange(newest_block, nullptr);
  if (block && is_on()) note(Event::kAllocated, block, std::exchange(has_reserved, false));
  return alloc_pointer(type, items);
}

void on_dead_block(Object block) {
  if (block == newest_block) newest_block = nullptr;
  if (is_on()) {
    auto& references = *static_cast<ssize_t*>(block);
    ++references;  // Reading an attribute must not free it a second time.
    note(Event::kFreed, block, false);
    --references;
  }
  dealloc_block(block);
}

// At a limit that the program has set, a pool fails without asking the driver. An error that is
// only being unpickled is none of this process's.
int on_error(Object error, Object arguments, Object keywords) {
  constexpr uint64_t kAnyPool = ~uint64_t{0};
  if (is_on() && pools::is_cupy_calling()) {
    const Python& py = *python;
    const Object size = py.PyTuple_GetItem(arguments, 0);
    const int64_t bytes = size ? py.PyLong_AsLongLong(size) : -1;
    py.PyErr_Clear();
    const int32_t device = py.number(py.PyObject_CallObject(get_device_id, nullptr));
    if (bytes > 0 && device >= 0)
      tracing::memory::note({Event::kFailed, device, 0, bytes, kAnyPool});
  }
  return init_error(error, arguments, keywords);
}

void** slot_in(Object type, Slot slot) {
  void** word = static_cast<void**>(type) + slot.word;
  return *word && *word == function<void*(Object, int)>("PyType_GetSlot")(type, slot.number)
             ? word
             : nullptr;
}

template <class Function>
void replace(void** slot, Function*& original, Function* replacement) {
  original =
      reinterpret_cast<Function*>(std::exchange(*slot, reinterpret_cast<void*>(replacement)));
}

// The first argument is the tuple that kFindTypes makes, or 0 if CuPy is not as expected.
void follow_types(long found, long block_bytes) {
  if (state != State::kAwaited) return;
  state = State::kFailed;
  if (found == 0) return;
  python = new Python;
  block_words = block_bytes / sizeof(uintptr_t);
  const auto item = [&](ssize_t index) { return python->PyTuple_GetItem(Object(found), index); };
  void **block = slot_in(item(0), kAlloc), **dead = slot_in(item(0), kDealloc);
  void **pointer = slot_in(item(1), kAlloc), **error = slot_in(item(2), kInit);
  if (!block || !dead || !pointer || !error) return;
  function<void(Object)>("Py_IncRef")(get_device_id = item(3));
  replace(error, init_error, on_error);
  replace(dead, dealloc_block, on_dead_block);
  replace(pointer, alloc_pointer, on_new_pointer);
  replace(block, alloc_block, on_new_block);
  state = State::kFollowed;
}

// While CuPy is still being imported, it does nothing.
constexpr python_host::Hook kFindTypes{R"(
import sys
memory, device = (sys.modules.get("cupy.cuda." + name) for name in ("memory", "device"))
HAS_GC = 1 << 14  # Such an object must not be touched as it dies.
if hasattr(memory, "MemoryPool"):
    try:
        block = memory.PooledMemory
        found = block, memory.MemoryPointer, memory.OutOfMemoryError, device.get_device_id
        block.ptr, block.size, block.device_id, block.pool
        is_known = all(isinstance(each, type) for each in found[:3]) and not block.__flags__ & HAS_GC
    except AttributeError:
        is_known = False
    if is_known and sys.version_info >= (3, 10) and not sys.abiflags:
        callback(id(found), block.__basicsize__)
    else:
        callback(0)
)",
                                       follow_types};

}  // namespace

void start_anew(bool wants_small) {
  if (wants_small) follows_small = true;
  are_accounts_stale = true;
}

void expect_new_totals() { has_reserved = true; }

bool is_awaited() { return is_on() && state == State::kAwaited; }

void follow_now() noexcept {
  if (is_awaited()) python_host::run(kFindTypes);
}

void follow_soon() {
  if (is_awaited()) python_host::install(kFindTypes);
}

const char* problem() { return state == State::kFailed ? kUnknownCuPy : nullptr; }

}  // namespace pynvmlx::hooks::cupy_pools
