#include "tracing/session/graph_calls.h"

#include <algorithm>
#include <atomic>
#include <vector>

#include "tracing/host/host_events.h"
#include "tracing/session/device_buffers.h"
#include "tracing/session/traced_graphs.h"

namespace pynvmlx::tracing::graph_calls {
namespace {

std::atomic<int> captures{0};
std::atomic<bool> has_loose_nodes{false};

// The nodes of an executable graph are reported as created, and then as cloned.
thread_local bool is_instantiating = false;
thread_local std::vector<std::pair<uint64_t, uint64_t>> clones;  // Each with its original.

uint64_t id_of(CUgraphNode node) {
  uint64_t id = 0;
  return node && cupti::api.GetGraphNodeId(node, &id) == CUPTI_SUCCESS ? id : 0;
}

// Instantiating clones a graph and then, depth first, each of its child graphs. All their nodes
// become those of the first, in that order, and CUPTI tells of their new ids only in the records.
void note_executable() {
  std::sort(clones.begin(), clones.end());
  uint64_t graph = 0, first = 0, node = 0;
  for (const auto& [clone, original] : clones) {
    if (clone >> 32 != graph) first = graph == 0 ? clone >> 32 << 32 : node + 1;
    graph = clone >> 32;
    node = first + uint32_t(clone);
    host_events::note_graph(HostEvent::kNodeCloned, node, original);
  }
  clones = {};
}

// Both versions of the call begin with the same arguments.
void note_update(const cuGraphExecUpdate_v2_params& call) {
  uint32_t executable = 0, source = 0;
  cupti::api.GetGraphExecId(call.hGraphExec, &executable);
  cupti::api.GetGraphId(call.hGraph, &source);
  host_events::note_graph(HostEvent::kGraphUpdated, executable, source);
}

}  // namespace

void on_call(Call kind, const CUpti_CallbackData& call) noexcept {
  if (kind == Call::kReplay) {
    if (call.callbackSite != CUPTI_API_ENTER || !call.functionParams) return;
    if (traced_graphs::note_replay(cupti::arguments_of<cuGraphLaunch_params>(call).hGraph)) {
      device_buffers::await_safe_launch(call);
    }
    return;
  }
  is_instantiating = kind == Call::kInstantiation && call.callbackSite == CUPTI_API_ENTER;
  if (call.callbackSite == CUPTI_API_ENTER) {
    const bool is_outermost = kind == Call::kCaptureStart ? captures++ == 0 : captures == 0;
    if (is_outermost && (kind == Call::kCaptureStart || kind == Call::kCreation)) {
      host_events::note_graph(HostEvent::kGraphBegun, 0);
    }
    return;
  }
  const auto* status = static_cast<const CUresult*>(call.functionReturnValue);
  const bool has_failed = status && *status != CUDA_SUCCESS;
  if (kind == Call::kCaptureEnd || (kind == Call::kCaptureStart && has_failed)) {
    for (int open = captures; open > 0 && !captures.compare_exchange_weak(open, open - 1);) {
    }
  }
  if (kind != Call::kCaptureStart && kind != Call::kCreation) has_loose_nodes = false;
  if (kind == Call::kInstantiation) note_executable();
  if (kind == Call::kUpdate && !has_failed) {
    note_update(cupti::arguments_of<cuGraphExecUpdate_v2_params>(call));
  }
}

void on_node(CUpti_CallbackId event, const CUpti_ResourceData& data) noexcept try {
  const auto& graph = *static_cast<const CUpti_GraphData*>(data.resourceDescriptor);
  const uint64_t node = id_of(graph.node);
  if (event == CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED) {
    if (node == 0) return;
    if (is_instantiating) return clones.push_back({node, id_of(graph.originalNode)});
    return host_events::note_graph(HostEvent::kNodeCloned, node, id_of(graph.originalNode));
  }
  has_loose_nodes = true;
  if (node != 0 && !is_instantiating) host_events::note_graph(HostEvent::kNodeCreated, node);
} catch (const std::bad_alloc&) {
  // The node has no origin.
}

void reset() {
  captures = 0;
  has_loose_nodes = false;
}

bool may_be_capturing() { return captures > 0 || has_loose_nodes; }

}  // namespace pynvmlx::tracing::graph_calls
