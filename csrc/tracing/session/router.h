#pragma once

#include <map>
#include <memory>
#include <vector>

#include "tracing/activity/buffer_pool.h"
#include "tracing/activity/clock_map.h"
#include "tracing/activity/decoder.h"
#include "tracing/activity/held_records.h"
#include "tracing/activity/stall_detector.h"
#include "tracing/host/graph_origins.h"
#include "tracing/host/launch_index.h"
#include "tracing/session/memory_sink.h"

namespace pynvmlx::tracing {

// What CUPTI holds back behind unfinished work.
struct Backlog {
  size_t bytes = 0;
  int64_t hidden = 0;       // Records of work that may have finished unseen.
  bool is_stalled = false;  // The same launch has hidden other streams for a while.
};

// Joins CUPTI's records with their launches and ranges, and hands each row to the traces that it
// belongs to. It has no thread and no lock of its own.
class Router final : private RowReceiver {
 public:
  explicit Router(StalledStreams& stalled);

  void add(std::shared_ptr<MemorySink> sink);

  // The sink also gets the ranges that are still open, and the graph replays that are incomplete.
  void remove(const std::shared_ptr<MemorySink>& sink);

  // The batch must have been taken after the buffers, so that it holds all of their launches.
  void route(const HostBatch& batch, BufferPool::Delivery& delivery);

  // For a batch from a time without CUPTI.
  void route_host(const HostBatch& batch);

  // Its names and correlation ids end as it is finalized. Graphs keep their ids.
  void forget_cupti();

  // Routes the records that have finished in buffers that are still out; route() then skips them.
  // With no sink to list the unfinished ones for, they all count as hidden.
  Backlog look_into(const std::vector<BufferPool::Held>& buffers, MemorySink* wants_waiting);

  // Counts as dropped the launches whose records were in buffers that CUPTI never gave back.
  void write_off_launches(uint64_t buffers_lent);

  // The bytes that the trace with the most room may still take.
  size_t room() const;

  void share(const PcBatch& batch);
  void count(int64_t Losses::* kind, int64_t amount);
  void count_dropped(int64_t records);  // By CUPTI, which between windows is no loss.
  void advance_memory(int64_t time_ns);
  // For all traces, or for those with that option.
  void note(const std::string& sentence, bool TraceOptions::* option = nullptr);
  void note_on_origins(const std::string& sentence);  // For the traces that want them.
  void share_open_ranges(MemorySink& sink) const;
  void cut_open_ranges(MemorySink& sink) const;
  void forget_ranges() { ranges_.forget_all(); }

 private:
  // One launch of a graph, put together from the records of its nodes.
  struct Replay {
    KernelsRow row;
    RangePointer range;
    stacks::Id stack;
    uint64_t buffers_lent;
  };

  // The owner and the stack of a record of GPU work, and the kind of loss if it has no times.
  struct Arrival {
    RangePointer range;
    stacks::Id stack = stacks::kNone;
    const Launch* launch = nullptr;
    int64_t Losses::* loss = nullptr;
    bool has_origin = false;
  };

  void on_kernel(KernelsRow& row, const Label& name, uint64_t node) override;
  void on_graph(KernelsRow& row) override;
  void on_memcpy(MemcpysRow& row, uint64_t node) override;
  void on_memset(MemsetsRow& row, uint64_t node) override;
  void on_call(ApiRow& row, const Label& name) override;
  void on_allocation(AllocationsRow& row) override;

  void list_as_waiting(const CUpti_Activity& record, MemorySink* sink, Backlog& backlog);
  void route(const DriverCall& call);
  void route_memory(const HostEvent& event, std::string_view content);
  template <class Row>
  Arrival join_with_launch(Row& row);
  template <class Row>
  Arrival complete(Row& row);
  template <class Row, class Add>
  void deliver(Row& row, std::optional<uint64_t> node, Add add);
  Arrival with_origin(const Arrival& arrival, uint64_t node);
  template <class Row>
  void fold(const Row& node, const Arrival& arrival);
  void hand_over(const Replay& replay, MemorySink& sink);

  std::vector<std::shared_ptr<MemorySink>> sinks_;
  Decoder decoder_;
  HeldRecords held_;
  StallDetector stalls_;
  ClockMap clock_;
  LaunchIndex launches_;
  RangeTracker ranges_;
  GraphOrigins graphs_;
  ReplayedRanges replayed_;
  stacks::Grafts grafts_;
  std::map<int64_t, Replay> replays_;
  StalledStreams& stalled_;
  uint64_t buffers_lent_ = 0;
  size_t launches_kept_ = 0;
  bool buffer_was_forced_ = false;
};

}  // namespace pynvmlx::tracing
