#include "stacks/frame_chain.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

namespace pynvmlx::stacks {
namespace {

// Only a list that changed while it was followed, and now runs in a circle, is longer.
constexpr size_t kMostLinks = 1 << 17, kMostThreads = 1 << 14;

// Copying this much between two frames is cheaper than copying them apart.
constexpr Address kLargestGapBytes = 2048;

template <class Memory>
const void* aligned_at(Memory& memory, Address address, size_t bytes) {
  return address % alignof(Address) ? nullptr : memory.at(address, bytes);
}

template <class Memory>
bool follow(const Layout& layout, Memory& memory, Address holder, Chain& chain) {
  chain.clear();
  const void* innermost = aligned_at(memory, holder, sizeof(Address));
  if (!innermost) return false;
  size_t steps = 0;
  for (Address address = *static_cast<const Address*>(innermost); address != 0;) {
    const void* bytes = aligned_at(memory, address, layout.frame_bytes);
    if (!bytes || (Memory::kMayChange && ++steps > kMostLinks)) return false;
    const Layout::Frame frame = layout.frame(bytes);
    if (frame.code)
      chain.push_back({address, frame.code, frame.position, frame.is_generator, frame.first_local});
    address = frame.caller;
  }
  std::reverse(chain.begin(), chain.end());
  return true;
}

// Where the C library keeps a thread's id, going by where it keeps ours; 0 if nowhere.
size_t find_id_offset() {
  CopiedMemory memory;
  const int32_t id = syscall(SYS_gettid);
  for (size_t offset = sizeof id; offset < 2048; offset += sizeof id) {
    const void* word = memory.at(Address(pthread_self()) + offset, sizeof id);
    if (word && *static_cast<const int32_t*>(word) == id) return offset;
  }
  return 0;
}

}  // namespace

void read_own_chain(const Interpreter& interpreter, Address thread, Chain& chain) {
  OwnMemory memory;
  const Layout& layout = interpreter.layout;
  follow(layout, memory, layout.thread(memory.at(thread, 0), thread).frame_holder, chain);
}

std::optional<Layout::Thread> OtherThreads::thread_at(Address state) {
  const void* bytes = aligned_at(memory_, state, interpreter_.layout.thread_bytes);
  if (!bytes) return std::nullopt;
  const Layout::Thread thread = interpreter_.layout.thread(bytes, state);
  if (thread.interpreter != interpreter_.main()) return std::nullopt;
  return thread;
}

PythonThread OtherThreads::identify(Address state, const Layout::Thread& thread) {
  if (thread.id > 0) return {state, thread.id};
  static const size_t offset = find_id_offset();
  const void* id = offset && thread.pthread % alignof(Address) == 0
                       ? memory_.at(thread.pthread + offset, sizeof(int32_t))
                       : nullptr;
  return {state, id ? *static_cast<const int32_t*>(id) : -1};
}

std::optional<PythonThread> OtherThreads::identify(Address state) {
  memory_.forget();
  const auto thread = thread_at(state);
  return thread ? std::optional(identify(state, *thread)) : std::nullopt;
}

std::vector<PythonThread> OtherThreads::list() {
  std::vector<PythonThread> threads;
  for (int attempt = 0; attempt < 3; ++attempt) {
    threads.clear();
    memory_.forget();
    Address state = interpreter_.first_thread();
    for (std::optional<Layout::Thread> thread;
         threads.size() < kMostThreads && (thread = thread_at(state)); state = thread->next) {
      threads.push_back(identify(state, *thread));
    }
    if (state == 0) break;
  }
  if (threads.size() == kMostThreads) threads.clear();
  return threads;
}

bool OtherThreads::read_once(Address state, Chain& chain) {
  memory_.forget();
  const auto thread = thread_at(state);
  if (thread) return follow(interpreter_.layout, memory_, thread->frame_holder, chain);
  chain.clear();  // It has ended.
  return true;
}

bool OtherThreads::read(Address state, Chain& chain) {
  other_.swap(chain);
  if (!read_once(state, chain)) return false;
  if (chain.empty()) {
    // Before 3.13 the way to the frames leads over the C stack, where zeros may have replaced it.
    for (int reading = 0; reading < 3; ++reading) {
      if (!read_once(state, other_) || !other_.empty()) return false;
    }
    return true;
  }
  if (chain == other_) return true;
  if (!read_once(state, other_)) return false;
  const auto [own, other] = std::mismatch(chain.begin(), chain.end(), other_.begin(), other_.end());
  const bool has_moved_on =
      own != chain.end() && other != other_.end() && own->is_same_call(*other);
  chain.erase(own + has_moved_on, chain.end());
  return !chain.empty();
}

bool OtherThreads::is_unchanged(const Chain& chain) {
  const size_t frame_bytes = interpreter_.layout.frame_bytes;
  spans_.clear();
  offsets_.clear();
  size_t total = 0;
  for (const Link& link : chain) {
    const Address end = spans_.empty() ? 0 : spans_.back().start + spans_.back().bytes;
    size_t added = frame_bytes;
    if (end <= link.address && link.address - end <= kLargestGapBytes) {
      added += link.address - end;
    } else {
      spans_.push_back({link.address, 0});
    }
    spans_.back().bytes += added;
    offsets_.push_back((total += added) - frame_bytes);
  }
  copy_.resize(total);
  if (chain.empty() || !copy_safely(spans_, copy_.data())) return false;
  for (size_t i = 0; i < chain.size(); ++i) {
    const Layout::Frame frame = interpreter_.layout.frame(&copy_[offsets_[i]]);
    if (frame.code != chain[i].code || frame.position != chain[i].position) return false;
  }
  return true;
}

}  // namespace pynvmlx::stacks
