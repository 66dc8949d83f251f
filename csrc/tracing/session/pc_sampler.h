#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>

#include "perfmon/access.h"
#include "perfmon/cubins.h"
#include "rows.h"
#include "stacks/stack_table.h"

namespace pynvmlx::tracing {

// The rows' `name_id` and `reason_id` index `names`, and their `stack_id` indexes `lines`.
struct PcBatch {
  std::vector<PcSamplesRow> rows;
  std::vector<std::string> names, notes;
  std::vector<stacks::Frame> lines;
  int64_t dropped = 0;
};

// The process's one PC sampler, which follows its contexts as they come and go. It knows how to do
// each step; when a step is safe is the session's business.
class PcSampler {
 public:
  // One sample from each SM in 2^17 cycles: about two million a second on an H100.
  static constexpr uint32_t kUsualPeriod = 17;

  static PcSampler& get();

  // Contexts that are made from now on are sampled, and what goes wrong with them becomes a note.
  // Of the processes that give the same `run`, only one samples a GPU.
  void start(uint32_t period, const std::string& run);

  // For a context that exists already. It throws what goes wrong. A caller that `insists` is also
  // told that another process of the run has the GPU.
  void add_existing(CUcontext context, bool insists);

  // The trace gets a note that a GPU has no samples, with this sentence.
  void note_failure(const std::string& cause);

  bool is_on() const { return is_on_; }

  // Turns what CUPTI has ready into a batch, as a thread of its own does every second.
  int64_t collect();

  // The same, once the samples of the work that has finished are through CUPTI's workers.
  void collect_last();

  // It waits for the GPU, which spoils a capture, and no other thread may launch meanwhile.
  void stop();

  // With no context to end, that is always safe. False if it has any.
  bool stop_if_unused();

  std::vector<PcBatch> take();

  // For CUPTI's callback.
  void on_resource(CUpti_CallbackId event, const CUpti_ResourceData& resource) noexcept;

 private:
  // The right to sample one GPU. Without a claim it is another process's, or was refused.
  struct Share {
    std::optional<HostLock> in_run;
    std::optional<perfmon::Claim> claim;
  };

  void add(CUcontext context, bool insists);
  bool may_sample(int device, bool insists);
  void remove(CUcontext context);
  bool is_destroyed(const perfmon::PcContext& known);
  PcBatch name(const perfmon::PcCounts& counts);

  std::atomic<bool> is_on_{false};
  std::shared_ptr<Flag> stop_thread_;

  // CUPTI is drained under this lock, so its callbacks wait for it only for a limited time.
  std::timed_mutex contexts_mutex_;
  uint32_t period_ = kUsualPeriod;
  std::string run_;
  std::list<perfmon::PcContext> contexts_;
  std::map<int, Share> shares_;
  perfmon::PcCounts counts_;

  std::mutex naming_mutex_;  // It is taken first.
  perfmon::Cubins cubins_;

  std::mutex batches_mutex_;
  std::vector<PcBatch> batches_;
  std::set<CUcontext> destroyed_;  // Those whose callback could not get at `contexts_`.
};

}  // namespace pynvmlx::tracing
