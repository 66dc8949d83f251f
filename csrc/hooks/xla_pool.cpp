#include "hooks/xla_pool.h"

#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <mutex>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "hooks/imports.h"
#include "hooks/pjrt.h"
#include "hooks/pools.h"
#include "tracing/host/host_events.h"
#include "tracing/memory/events.h"

namespace pynvmlx::hooks::xla_pool {
namespace {

using namespace pjrt;
using tracing::memory::Event;
using tracing::memory::kXlaPool;

constexpr char kNotFollowed[] =
    "This release of XLA differs from those that pynvmlx knows, so JAX's memory is shown as the "
    "driver gave it to its pool.";

// The allocator is asked for its totals after a call that needs this much, and after so many
// others.
constexpr int64_t kLargeBytes = 1 << 20, kCallsWithoutTotals = 64;

struct Block {
  int64_t bytes;
  int32_t device;
};

// What a compiled function needs on each of its devices.
struct Needs {
  std::vector<int64_t> outputs;  // 0 for one on the host.
  int64_t temporaries = 0;
  bool takes_donations = false, is_large = false;
};

struct Totals {
  int64_t in_use = -1, peak = -1, reserved = -1;
};

enum class State { kNotLoaded, kFollowed, kFailed };
std::atomic<State> state{State::kNotLoaded};
Api api;

// The lock guards all that follows it.
std::mutex mutex;
auto& blocks = *new std::unordered_map<Word, Block>;
auto& functions = *new std::unordered_map<Word, Needs>;
auto& followed_bytes = *new std::unordered_map<int32_t, int64_t>;  // By device.
bool follows_small = false;
int64_t calls_until_totals = 0;
Word last_device = 0;
int64_t just_failed_bytes = 0;  // An error is passed on to all that depends on the failed call.

// A fork cannot wait for the lock, since its holder needs other locks that the fork has taken.
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] {
  new (&mutex) std::mutex;
  new (&blocks) std::unordered_map<Word, Block>;
  new (&functions) std::unordered_map<Word, Needs>;
  new (&followed_bytes) std::unordered_map<int32_t, int64_t>;
});

template <class Use>
void if_wanted(Use use) noexcept try {
  if (!tracing::memory::is_wanted()) return;
  std::lock_guard lock(mutex);
  use();
} catch (const std::bad_alloc&) {
  // The block goes unseen.
}

int32_t number_of(Word device) { return int32_t(api.get(kDeviceHardwareId, device)); }

int64_t bytes_of(Word buffer) {
  const bool is_on_gpu = api.text(kMemoryKind, api.get(kBufferMemory, buffer)) == "device";
  return is_on_gpu ? api.get(kBufferSize, buffer) : 0;
}

// An optional figure is followed by whether it is set.
Totals totals_of(Word device) {
  const auto words = api.ask(kDeviceMemoryStats, device);
  if (!words) return {};
  const auto optional = [&](int at) { return uint8_t((*words)[at + 1]) ? (*words)[at] : -1; };
  return {int64_t((*words)[kResult]), int64_t(optional(4)), int64_t(optional(20))};
}

void note(Event::Kind kind, Word address, Block block, int64_t in_use = -1, int64_t reserved = -1) {
  tracing::memory::note({kind, block.device, address, block.bytes, kXlaPool, in_use, reserved});
}

void add(Word buffer, Block block, const Totals& totals) {
  if (block.bytes == 0) return;
  blocks[buffer] = block;
  followed_bytes[block.device] += block.bytes;
  note(Event::kAllocated, buffer, block, totals.in_use, totals.reserved);
}

void remove(Word buffer) {
  const auto known = blocks.extract(buffer);
  if (!known) return;
  followed_bytes[known.mapped().device] -= known.mapped().bytes;
  note(Event::kFreed, buffer, known.mapped());
}

// As in "Out of memory while trying to allocate 32.00MiB", or "... 1024 bytes". 0 for other errors.
int64_t bytes_wanted_in(std::string_view message) {
  constexpr std::string_view kLead = "memory while trying to allocate ";
  const size_t lead = message.find(kLead);
  if (lead == message.npos || message.find("host memory") != message.npos) return 0;
  const char* end = message.data() + message.size();
  int64_t whole = 0, hundredths = 0;
  const char* next = std::from_chars(message.data() + lead + kLead.size(), end, whole).ptr;
  if (next != end && *next == '.') next = std::from_chars(next + 1, end, hundredths).ptr;
  const size_t power = next == end ? 0 : std::string_view("KMGTP").find(*next) + 1;
  return (whole + hundredths / 100.0) * (int64_t{1} << 10 * power);
}

void note_error(std::string_view message) {
  const int64_t bytes = bytes_wanted_in(message);
  if (bytes <= 0 || std::exchange(just_failed_bytes, bytes) == bytes) return;
  const Totals totals = last_device ? totals_of(last_device) : Totals{};
  note(Event::kFailed, 0, {bytes, number_of(last_device)}, totals.in_use, totals.reserved);
}

// A call that finds no memory for its temporaries may succeed, with an event that holds the error.
bool has_failed(Word event) {
  if (!uint8_t(api.get(kEventIsReady, event))) return false;
  Api::Words words{sizeof words, 0, event};
  const Word error = api.call(kEventError, words.data());
  if (!error) return false;
  note_error(api.message(error));
  api.destroy(error);
  return true;
}

// It also leaves a mark with the figures, which pynvmlx/_analysis/memory/compiled.py reads.
Needs needs_of(const Execution& call) {
  Needs needs;
  const Word executable = api.get(kLoadedExecutable, call.executable);
  if (!executable) return needs;
  needs.outputs.resize(api.get(kExecutableOutputs, executable));
  for (size_t index = 0; index < needs.outputs.size(); ++index) {
    needs.outputs[index] = bytes_of(call.outputs[0][index]);
  }
  if (const auto stats = api.ask(kExecutableMemoryStats, executable)) {
    const Word arguments = (*stats)[4], outputs = (*stats)[5], donated = (*stats)[6];
    needs.temporaries = (*stats)[7];
    needs.takes_donations = donated > 0;
    needs.is_large = int64_t(outputs) + needs.temporaries >= kLargeBytes;
    tracing::host_events::note_range(
        tracing::HostEvent::kMark, nullptr,
        "XlaMemory:#name=" + std::string(api.text(kExecutableName, executable)) +
            ",arguments=" + std::to_string(arguments) + ",outputs=" + std::to_string(outputs) +
            ",donated=" + std::to_string(donated) +
            ",temporaries=" + std::to_string(needs.temporaries) + "#");
  }
  api.ask(kExecutableDestroy, executable);
  return needs;
}

Totals totals_if_due(bool is_large) {
  if (!is_large && --calls_until_totals > 0) return {};
  calls_until_totals = kCallsWithoutTotals;
  return totals_of(last_device);
}

void note_small_execution(const Execution& call) {
  if (--calls_until_totals > 0) return;
  calls_until_totals = kCallsWithoutTotals;
  for (size_t list = 0; list < call.devices; ++list) {
    last_device = api.get(kBufferDevice, call.outputs[list][0]);
    const int32_t device = number_of(last_device);
    const Totals totals = totals_of(last_device);
    note(Event::kTotals, 0, {0, device}, totals.in_use, totals.reserved);
    // Some of XLA's allocators give no totals.
    follows_small |=
        totals.in_use < 0 || totals.in_use - followed_bytes[device] > pools::kMostSmallBytes;
  }
}

void note_execution(const Execution& call, size_t list, const Needs& needs) {
  last_device = api.get(kBufferDevice, call.outputs[list][0]);
  const int32_t device = number_of(last_device);
  const Totals totals = totals_if_due(needs.is_large);
  for (size_t index = 0; needs.takes_donations && index < call.argument_count; ++index) {
    const Word buffer = call.arguments[list][index];
    if (uint8_t(api.get(kBufferIsDeleted, buffer))) remove(buffer);
  }
  for (size_t index = 0; index < needs.outputs.size(); ++index) {
    const bool is_last = index + 1 == needs.outputs.size();
    add(call.outputs[list][index], {needs.outputs[index], device}, is_last ? totals : Totals{});
  }
  // They were freed before the call returned, unless XLA put it off. Then its peak bounds them.
  Block temporaries{needs.temporaries, device};
  if (totals.peak >= 0)
    temporaries.bytes = std::min(temporaries.bytes, totals.peak - totals.in_use);
  if (temporaries.bytes <= 0) return;
  note(Event::kAllocated, call.executable, temporaries);
  note(Event::kFreed, call.executable, temporaries);
}

Word on_execute(Word* arguments) {
  const Word error = api.call(kExecute, arguments);
  if_wanted([&] {
    const auto& call = *reinterpret_cast<const Execution*>(arguments);
    if (error || call.devices == 0) return;
    // The outputs of a call that failed have no size.
    if (call.events && std::any_of(call.events, call.events + call.devices, has_failed)) {
      needs_of(call);  // For its mark.
      return;
    }
    auto known = functions.find(call.executable);
    if (known == functions.end()) known = functions.emplace(call.executable, needs_of(call)).first;
    const Needs& needs = known->second;
    just_failed_bytes = 0;
    if (needs.outputs.empty()) return;
    if (!needs.is_large && !follows_small) return note_small_execution(call);
    for (size_t list = 0; list < call.devices; ++list) note_execution(call, list, needs);
  });
  return error;
}

template <Slot slot, int result>
Word on_new_buffer(Word* arguments) {
  const Word error = api.call(slot, arguments);
  if_wanted([&] {
    const int64_t bytes = error ? 0 : bytes_of(arguments[result]);
    if (bytes == 0) return;
    last_device = api.get(kBufferDevice, arguments[result]);
    add(arguments[result], {bytes, number_of(last_device)}, totals_if_due(bytes >= kLargeBytes));
    just_failed_bytes = 0;
  });
  return error;
}

template <Slot slot>
Word on_buffer_end(Word* arguments) {
  if_wanted([&] { remove(arguments[kObject]); });
  return api.call(slot, arguments);
}

Word on_executable_end(Word* arguments) {
  if_wanted([&] { functions.erase(arguments[kObject]); });
  return api.call(kLoadedDestroy, arguments);
}

// Its devices end with it.
Word on_client_end(Word* arguments) {
  if_wanted([] { last_device = 0; });
  return api.call(kClientDestroy, arguments);
}

// JAX reads the message of every error that it gets.
Word on_message(Word* arguments) {
  api.call(kErrorMessage, arguments);
  if_wanted([&] { note_error(Api::text_in(arguments)); });
  return 0;
}

// Ends come first, so that none is missed.
constexpr std::pair<Slot, Function> kWrappers[] = {
    {kClientDestroy, on_client_end},
    {kLoadedDestroy, on_executable_end},
    {kBufferDestroy, on_buffer_end<kBufferDestroy>},
    {kBufferDelete, on_buffer_end<kBufferDelete>},
    {kErrorMessage, on_message},
    {kBufferFromHost, on_new_buffer<kBufferFromHost, 14>},
    {kBufferCopyToDevice, on_new_buffer<kBufferCopyToDevice, 4>},
    {kBufferCopyToMemory, on_new_buffer<kBufferCopyToMemory, 4>},
    {kExecute, on_execute},
};

}  // namespace

void follow(void* library) {
  const auto get_table = reinterpret_cast<Word* (*)()>(dlsym(library, "GetPjrtApi"));
  Word* table = get_table ? get_table() : nullptr;
  const auto wrap = [&](const auto& wrapper) {
    return overwrite(&table[wrapper.first], reinterpret_cast<void*>(wrapper.second));
  };
  const bool works =
      table && api.load(table) && std::all_of(std::begin(kWrappers), std::end(kWrappers), wrap);
  state = works ? State::kFollowed : State::kFailed;
}

bool is_followed() { return state == State::kFollowed; }

void start_anew(bool is_wanted, bool wants_small) {
  std::lock_guard lock(mutex);
  follows_small = is_wanted && (follows_small || wants_small);
  if (!is_wanted) {
    blocks.clear();
    followed_bytes.clear();
  }
  functions.clear();
  calls_until_totals = last_device = 0;
  just_failed_bytes = 0;
}

const char* problem() { return state == State::kFailed ? kNotFollowed : nullptr; }

}  // namespace pynvmlx::hooks::xla_pool
