#pragma once

#include <deque>
#include <map>
#include <unordered_map>
#include <vector>

#include "stacks/origins.h"
#include "tracing/host/launch_index.h"

namespace pynvmlx::tracing {

struct NodeOrigin {
  bool is_known = false;
  int64_t generation = 0;            // Of the stacks then.
  stacks::Id stack = stacks::kNone;  // What the capture called, below a marker.
  RangePointer range;                // The innermost that was open.
  int64_t begun_ns = 0;              // When the capture began.
};

// Where the nodes of CUDA graphs were captured. The upper half of a node's id is its graph's id,
// and the lower half is its index, which cloning keeps.
class GraphOrigins {
 public:
  // `range` is the innermost that owns what the event's thread does.
  void apply(const HostEvent& event, RangePointer range);

  // As it was at that time. Null if the node's capture was not seen, or has been forgotten.
  const NodeOrigin* find(uint64_t node, int64_t time_ns);

 private:
  using Nodes = std::vector<NodeOrigin>;

  struct Graph {
    Nodes nodes;
    // Records arrive late, so an update keeps the nodes that it replaces, with its time.
    std::deque<std::pair<int64_t, Nodes>> earlier;
    int64_t known_since_ns = 0;
    uint64_t last_use = 0;
  };

  Graph* graph_of(uint32_t id);
  void set(uint64_t node, NodeOrigin origin);
  void update(uint32_t executable, uint32_t source, int64_t time_ns);
  void forget_unused();

  std::unordered_map<uint32_t, Graph> graphs_;
  size_t size_ = 0;
  uint64_t uses_ = 0;
  stacks::Id begun_stack_ = stacks::kNone;
  int64_t begun_ns_ = 0;
  stacks::Memo<2> stacks_;
};

// The ranges of a graph's capture, repeated for each replay as ranges of no length.
class ReplayedRanges {
 public:
  // The innermost range that owns the node in this replay. `on_new` gets each range that is made.
  RangePointer owner_of(const NodeOrigin& node, const Launch& replay,
                        const RangeTracker::OnClose& on_new);

  // Forgets the replays whose records were all in that many buffers.
  void forget_until(uint64_t buffers_returned);

 private:
  struct Replay {
    uint64_t buffers_lent;
    std::unordered_map<int64_t, RangePointer> copies;  // By the id of the captured range.
  };

  std::map<int64_t, Replay> replays_;  // By correlation.
  size_t size_ = 0;
};

}  // namespace pynvmlx::tracing
