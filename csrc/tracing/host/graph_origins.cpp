#include "tracing/host/graph_origins.h"

#include <algorithm>
#include <utility>

namespace pynvmlx::tracing {
namespace {

// A graph itself counts as a few nodes.
constexpr size_t kMostGraphNodes = 1 << 19, kNodesForAGraph = 16, kMostUpdates = 64;
constexpr size_t kMostCopies = 1 << 16;

bool is_open_as(const Range* range, const std::string& name) {
  while (range && range->name != name) range = range->enclosing.get();
  return range;
}

}  // namespace

void GraphOrigins::apply(const HostEvent& event, RangePointer range) {
  if (event.kind == HostEvent::kGraphBegun) {
    begun_stack_ = event.stack;
    begun_ns_ = event.time_ns;
  } else if (event.kind == HostEvent::kNodeCloned) {
    const NodeOrigin* original = find(event.stack, event.time_ns);
    set(event.id, original ? *original : NodeOrigin{});
  } else if (event.kind == HostEvent::kGraphUpdated) {
    update(event.id, event.stack, event.time_ns);
  } else {
    // The code around a capture, such as a warm-up, is not responsible for the replays. Nor is the
    // line that happened to call XLA first.
    if (range) range->use = Range::kCaptured;
    const bool is_traced = range && range->origin >= 0;
    const stacks::Id stack =
        stacks_.find_or({is_traced ? stacks::kNone : event.stack, begun_stack_}, [&] {
          const auto& table = stacks::StackTable::get();
          auto frames =
              stacks::frames_beyond(table.frames_of(event.stack), table.frames_of(begun_stack_));
          return is_traced || frames.empty()
                     ? stacks::kNone
                     : stacks::origin_of(stacks::Frame::marker(stacks::Frame::kCaptured),
                                         std::move(frames));
        });
    set(event.id, {true, event.stack >= 0 ? stacks::StackTable::generation_of(event.stack) : -1,
                   stack, std::move(range), begun_ns_});
  }
  if (size_ > kMostGraphNodes) forget_unused();
}

GraphOrigins::Graph* GraphOrigins::graph_of(uint32_t id) {
  const auto found = graphs_.find(id);
  if (found == graphs_.end()) return nullptr;
  found->second.last_use = ++uses_;
  return &found->second;
}

const NodeOrigin* GraphOrigins::find(uint64_t node, int64_t time_ns) {
  const Graph* graph = graph_of(node >> 32);
  if (!graph || time_ns < graph->known_since_ns) return nullptr;
  const auto replaced = std::find_if(graph->earlier.begin(), graph->earlier.end(),
                                     [&](const auto& version) { return time_ns < version.first; });
  const Nodes& nodes = replaced == graph->earlier.end() ? graph->nodes : replaced->second;
  const uint32_t index = node;
  return index < nodes.size() && nodes[index].is_known ? &nodes[index] : nullptr;
}

void GraphOrigins::set(uint64_t node, NodeOrigin origin) {
  const uint32_t index = node;
  if (index >= kMostGraphNodes / 4) return;
  if (graphs_.try_emplace(node >> 32).second) size_ += kNodesForAGraph;
  Nodes& nodes = graph_of(node >> 32)->nodes;
  if (index >= nodes.size()) {
    size_ += index + 1 - nodes.size();
    nodes.resize(index + 1);
  }
  nodes[index] = std::move(origin);
}

// The driver pairs the nodes of the two graphs, which must have the same shape.
void GraphOrigins::update(uint32_t executable, uint32_t source, int64_t time_ns) {
  if (executable == 0) *this = {};  // CUPTI before 12.3 does not say which graph has changed.
  Graph* graph = graph_of(executable);
  if (!graph) return;
  const Graph* other = graph_of(source);
  Nodes nodes = other ? other->nodes : Nodes{};
  if (nodes.size() != graph->nodes.size()) nodes.assign(graph->nodes.size(), {});
  size_ += nodes.size();
  graph->earlier.emplace_back(time_ns, std::exchange(graph->nodes, std::move(nodes)));
  while (graph->earlier.size() >
         std::min(kMostUpdates, kMostGraphNodes / 4 / graph->nodes.size())) {
    graph->known_since_ns = graph->earlier.front().first;
    size_ -= graph->earlier.front().second.size();
    graph->earlier.pop_front();
  }
}

void GraphOrigins::forget_unused() {
  std::vector<std::pair<uint64_t, uint32_t>> by_use;
  for (const auto& [id, graph] : graphs_) by_use.emplace_back(graph.last_use, id);
  std::sort(by_use.begin(), by_use.end());
  for (auto next = by_use.begin(); size_ > kMostGraphNodes / 4 * 3; ++next) {
    const auto entry = graphs_.extract(next->second);
    size_ -= kNodesForAGraph + entry.mapped().nodes.size();
    for (const auto& [until_ns, nodes] : entry.mapped().earlier) size_ -= nodes.size();
  }
}

void ReplayedRanges::forget_until(uint64_t buffers_returned) {
  while (!replays_.empty() && ((size_ > kMostCopies && replays_.size() > 1) ||
                               replays_.begin()->second.buffers_lent <= buffers_returned)) {
    size_ -= 1 + replays_.extract(replays_.begin()).mapped().copies.size();
  }
}

RangePointer ReplayedRanges::owner_of(const NodeOrigin& node, const Launch& replay,
                                      const RangeTracker::OnClose& on_new) {
  const RangePointer& outer = replay.range;
  if (!node.range) return outer;
  if (size_ > kMostCopies) forget_until(0);
  const auto [entry, is_new] =
      replays_.try_emplace(replay.correlation, Replay{replay.buffers_lent, {}});
  auto& copies = entry->second.copies;
  size_ += is_new;
  // XLA begins a capture inside the range of the operation that it captures.
  const auto is_captured = [&](const Range& range) {
    return (range.start_ns >= node.begun_ns || range.has_own_origin) &&
           !is_open_as(outer.get(), range.name);
  };
  RangePointer owner = outer;
  std::vector<const Range*> missing;
  for (const Range* range = node.range.get(); range; range = range->enclosing.get()) {
    if (const auto copy = copies.find(range->id); copy != copies.end()) {
      owner = copy->second;
      break;
    }
    if (!is_captured(*range)) break;
    missing.push_back(range);
  }
  size_ += missing.size();
  for (; !missing.empty(); missing.pop_back()) {
    const Range& range = *missing.back();
    const stacks::Id origin = range.has_own_origin || !owner ? range.origin : owner->origin;
    owner = copies[range.id] = std::make_shared<Range>(
        Range{host_events::new_range_id(), owner ? owner->id : -1, replay.time_ns, replay.time_ns,
              replay.thread, range.name, owner, range.domain, false, origin, range.has_own_origin,
              range.collectives, Range::kReplayed});
    on_new(*owner);
  }
  return owner;
}

}  // namespace pynvmlx::tracing
