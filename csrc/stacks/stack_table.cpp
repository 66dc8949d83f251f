#include "stacks/stack_table.h"

#include <algorithm>
#include <tuple>

#include "base/fork_lock.h"

namespace pynvmlx::stacks {
namespace {

constexpr size_t kMostNodes = 1 << 20, kMostFrameBytes = 24 << 20;

size_t share_of(size_t limit, Need need) { return need == Need::kLaunch ? limit : limit / 4 * 3; }

auto identity(const Frame& frame) {
  return std::tie(frame.kind, frame.line, frame.first_line, frame.address, frame.function,
                  frame.file, frame.module, frame.build_id);
}

size_t hash_of(const Frame& frame) {
  const std::hash<std::string> hash;
  return hash(frame.function) + 31 * hash(frame.file) + 1021 * size_t(frame.line) + frame.address;
}

size_t cost_of(const Frame& frame) {
  return sizeof frame + 96 + frame.function.size() + frame.file.size() + frame.module.size();
}

}  // namespace

Frame Frame::named(Kind kind, std::string function) {
  Frame frame;
  frame.kind = kind;
  frame.function = std::move(function);
  return frame;
}

Frame Frame::marker(Kind kind) {
  Frame frame = named(kind, "(frames left out)");
  if (kind != kCut) frame.function = std::string("(") + frame.kind_name() + ")";
  return frame;
}

const char* Frame::kind_name() const {
  constexpr const char* kNames[] = {"python",   "native", "inferred", "cut",    "cuda", "captured",
                                    "backward", "node",   "module",   "traced", "fused"};
  return kNames[kind];
}

StackTable& StackTable::get() {
  // Never destroyed: other threads may launch while the program exits.
  static StackTable* const table = [] {
    lock_during_forks<mutex_>();
    return new StackTable;
  }();
  return *table;
}

Id StackTable::add(const Frame& frame, Need need) {
  const size_t hash = hash_of(frame);
  std::lock_guard lock(mutex_);
  for (auto [entry, end] = frames_by_hash_.equal_range(hash); entry != end; ++entry) {
    if (identity(frames_[entry->second]) == identity(frame)) return id_at(entry->second);
  }
  if (frame_bytes_ + cost_of(frame) > share_of(kMostFrameBytes, need)) return kDropped;
  frames_.push_back(frame);
  frames_by_hash_.emplace(hash, frames_.size() - 1);
  frame_bytes_ += cost_of(frame);
  return id_at(frames_.size() - 1);
}

int32_t& StackTable::slot_of(Key key) {
  for (size_t place = key * 0x9E3779B97F4A7C15 >> 32;; ++place) {
    int32_t& slot = slots_[place & (slots_.size() - 1)];
    if (slot < 0 || nodes_[slot] == key) return slot;
  }
}

Id StackTable::child(Id parent, Id frame, Need need) {
  if (!is_current(frame) || (parent != kNone && !is_current(parent))) return kDropped;
  if (2 * nodes_.size() >= slots_.size() && nodes_.size() < kMostNodes) {
    slots_ = std::vector<int32_t>(std::max<size_t>(2 * slots_.size(), 1024), -1);
    for (size_t index = 0; index < nodes_.size(); ++index) slot_of(nodes_[index]) = index;
  }
  const Key key = Key(index_of(parent)) << 32 | index_of(frame);
  int32_t& slot = slot_of(key);
  if (slot < 0) {
    if (nodes_.size() >= share_of(kMostNodes, need)) return kDropped;
    nodes_.push_back(key);
    slot = nodes_.size() - 1;
  }
  return id_at(slot);
}

void StackTable::extend(Id parent, const Id* frames, size_t count, Need need,
                        std::vector<Id>& stacks) {
  std::lock_guard lock(mutex_);
  for (size_t i = 0; i < count; ++i) stacks.push_back(parent = child(parent, frames[i], need));
}

std::optional<StackTable::Node> StackTable::node(Id stack) const {
  std::lock_guard lock(mutex_);
  if (!is_current(stack)) return std::nullopt;
  const Key key = nodes_[index_of(stack)];
  const int32_t parent = key >> 32;
  return Node{parent == index_of(kNone) ? kNone : id_at(parent), id_at(key & INT32_MAX)};
}

std::optional<Frame> StackTable::frame(Id frame) const {
  std::lock_guard lock(mutex_);
  if (!is_current(frame)) return std::nullopt;
  return frames_[index_of(frame)];
}

std::vector<Id> StackTable::frames_of(Id stack) const {
  std::vector<Id> frames;
  std::lock_guard lock(mutex_);
  for (int32_t index = index_of(is_current(stack) ? stack : kNone); index != index_of(kNone);
       index = nodes_[index] >> 32) {
    frames.push_back(id_at(nodes_[index] & INT32_MAX));
  }
  std::reverse(frames.begin(), frames.end());
  return frames;
}

void StackTable::clear() {
  std::lock_guard lock(mutex_);
  ++generation_;
  frames_ = decltype(frames_)();
  frames_by_hash_ = decltype(frames_by_hash_)();
  nodes_ = decltype(nodes_)();
  slots_ = decltype(slots_)();
  frame_bytes_ = 0;
}

}  // namespace pynvmlx::stacks
