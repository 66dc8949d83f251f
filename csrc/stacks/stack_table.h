#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

namespace pynvmlx::stacks {

// Of a frame or a stack. It is void once the table has been cleared.
using Id = int64_t;
constexpr Id kNone = -1;
constexpr Id kDropped = -2;  // The table was full.
constexpr Id kTorn = -3;     // It changed while it was read.

struct Frame {
  // docs/format.md says what each is.
  enum Kind {
    kPython,
    kNative,
    kInferred,
    kCut,
    kCuda,
    kCaptured,
    kBackward,
    kNode,
    kModule,
    kTraced,
    kFused
  };

  Kind kind = kPython;
  std::string function, file;
  int32_t line = -1, first_line = -1;
  bool is_user = false;
  std::string module, build_id;
  int64_t address = -1;

  static Frame marker(Kind kind);
  static Frame named(Kind kind, std::string function);
  const char* kind_name() const;
};

// Samples of the wall clock may not fill the table, so that launches still find room.
enum class Need { kLaunch, kSample };

// Every different stack of the process once, as a tree. Any thread may call any method.
class StackTable {
 public:
  struct Node {
    Id parent, frame;
  };

  static StackTable& get();

  Id add(const Frame& frame, Need need);

  // Appends to `stacks` the stack of each of the frames in turn, the first being called by
  // `parent`.
  void extend(Id parent, const Id* frames, size_t count, Need need, std::vector<Id>& stacks);

  std::optional<Node> node(Id stack) const;
  std::optional<Frame> frame(Id frame) const;

  // Outermost first. There are none if the stack is missing or void.
  std::vector<Id> frames_of(Id stack) const;

  void clear();

  // Whoever keeps ids has to forget them when this changes.
  int64_t generation() const { return generation_.load(std::memory_order_relaxed); }

  // Ids are numbered from 0 in each generation.
  static int32_t index_of(Id id) { return static_cast<int32_t>(id & INT32_MAX); }
  static int64_t generation_of(Id id) { return id >> 32; }

 private:
  using Key = uint64_t;  // The indices of a parent and a frame.

  StackTable() = default;
  bool is_current(Id id) const { return generation_of(id) == generation(); }
  Id id_at(size_t index) const { return generation() << 32 | index; }
  Id child(Id parent, Id frame, Need need);
  int32_t& slot_of(Key key);

  static inline std::mutex mutex_;
  std::atomic<int64_t> generation_{0};
  std::vector<Frame> frames_;
  std::unordered_multimap<size_t, int32_t> frames_by_hash_;
  size_t frame_bytes_ = 0;
  std::vector<Key> nodes_;
  std::vector<int32_t> slots_;  // An open hash table of indices into `nodes_`.
};

}  // namespace pynvmlx::stacks
