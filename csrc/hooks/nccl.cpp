#include "hooks/nccl.h"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "base/fork_lock.h"
#include "hooks/nvtx_strings.h"
#include "tracing/host/host_events.h"

namespace pynvmlx::hooks::nccl {
namespace {

using tracing::CollectiveCall;
using tracing::nvtx::Payloads;

// Since NCCL 2.26 a payload is the communicator's hash, the bytes, and for some a root, a peer or
// an operation. Before that it lacked the hash, and so its size tells the two apart.
struct Kind {
  std::string_view name;
  size_t size;
  bool has_peer, is_point_to_point;
};
constexpr Kind kKinds[] = {
    {"AllReduce", 24, false, false},
    {"AllGather", 16, false, false},
    {"ReduceScatter", 24, false, false},
    {"Send", 24, true, true},
    {"Recv", 24, true, true},
    {"Broadcast", 24, true, false},
    {"Reduce", 24, true, false},
    {"AlltoAll", 16, false, false},
    {"Gather", 24, true, false},
    {"Scatter", 24, true, false},
};

constexpr size_t kMostCommunicators = 1 << 16, kMostCallsInAGroup = 1 << 16;

struct Communicator {
  int32_t size = -1, rank = -1;
  int64_t collectives = 0;
  std::unordered_map<int32_t, int64_t> transfers;  // The sends and receives with each peer.
};

struct Caller {
  int group_depth = 0;
  bool is_initializing = false;
  std::vector<CollectiveCall> grouped;
};

std::mutex mutex;
auto& communicators = *new std::unordered_map<int64_t, Communicator>;
[[maybe_unused]] const bool fork_handler = lock_during_forks<mutex>();
thread_local Caller caller;

size_t size_of(Payloads payloads) {
  return payloads.data && payloads.count > 0 && payloads.data->payload ? payloads.data->size : 0;
}

template <class Value>
Value read_at(Payloads payloads, size_t offset) {
  Value value;
  std::memcpy(&value, static_cast<const char*>(payloads.data->payload) + offset, sizeof value);
  return value;
}

// Without its top bit, since a negative number means that it is not known.
int64_t hash_in(Payloads payloads) { return read_at<int64_t>(payloads, 0) & INT64_MAX; }

CollectiveCall described(const Kind& kind, Payloads payloads) {
  CollectiveCall call{kind.name};
  const bool has_hash = size_of(payloads) == kind.size;
  if (!has_hash && size_of(payloads) != kind.size - 8) return call;
  call.bytes = read_at<int64_t>(payloads, 8 * has_hash);
  if (kind.has_peer) call.peer = read_at<int32_t>(payloads, 8 * has_hash + 8);
  if (!has_hash) return call;
  call.communicator = hash_in(payloads);
  std::lock_guard lock(mutex);
  if (communicators.size() >= kMostCommunicators && !communicators.count(call.communicator)) {
    return call;
  }
  Communicator& own = communicators[call.communicator];
  call.size = own.size;
  call.rank = own.rank;
  call.sequence = (kind.is_point_to_point ? own.transfers[call.peer] : own.collectives)++;
  return call;
}

}  // namespace

bool is_domain(const void* domain) noexcept try {
  static const void* const own = tracing::nvtx::intern("NCCL");
  return domain == own;
} catch (const std::bad_alloc&) {
  return false;
}

// The kernels of a group are launched by the call that ends it, so its range gets the calls.
void on_push(std::string_view name, Payloads payloads) noexcept try {
  name.remove_prefix(std::min(name.size(), std::strlen("nccl")));
  Caller& self = caller;
  self.is_initializing = name.rfind("CommInitRank", 0) == 0;
  const auto kind = std::find_if(std::begin(kKinds), std::end(kKinds),
                                 [&](const Kind& each) { return each.name == name; });
  if (kind != std::end(kKinds)) {
    const CollectiveCall call = described(*kind, payloads);
    if (self.group_depth == 0) return tracing::host_events::note_collective(call);
    if (self.grouped.size() < kMostCallsInAGroup) self.grouped.push_back(call);
  } else if (name == "GroupStart") {
    ++self.group_depth;
  } else if (name == "GroupEnd" || name == "GroupSimulateEnd") {
    if (self.group_depth == 0 || --self.group_depth > 0) return;
    for (const CollectiveCall& call : self.grouped) {
      if (name == "GroupEnd") tracing::host_events::note_collective(call);
    }
    self.grouped.clear();
  } else if ((name == "CommDestroy" || name == "CommAbort") && size_of(payloads) == 24) {
    std::lock_guard lock(mutex);
    communicators.erase(hash_in(payloads));
  }
} catch (const std::bad_alloc&) {
  // The call's kernel then has no row.
}

// The payload is the hash, the size, the rank and the GPU. That of a split has the parent's size.
void on_pop(Payloads payloads) noexcept try {
  if (!caller.is_initializing || size_of(payloads) != 24) return;
  std::lock_guard lock(mutex);
  if (communicators.size() >= kMostCommunicators) return;
  Communicator& own = communicators[hash_in(payloads)];
  own.size = read_at<int32_t>(payloads, 8);
  own.rank = read_at<int32_t>(payloads, 12);
} catch (const std::bad_alloc&) {
  // Its size then stays unknown.
}

}  // namespace pynvmlx::hooks::nccl
