#pragma once

#include <atomic>
#include <optional>

#include "base/threads.h"
#include "recording/identity.h"
#include "recording/process_file.h"
#include "recording/save_requests.h"
#include "recording/settings.h"
#include "recording/shared_sampling.h"
#include "tracing/session/tracer.h"

namespace pynvmlx::recording {

// Records this process into a file, on a thread of its own, until the time is up or it exits.
// It is one more consumer of the tracing session, and is never destroyed.
class Recorder {
 public:
  // `on_library_started` is called after CUPTI, CUDA and NVML have started, from any thread.
  Recorder(Settings settings, void (*on_library_started)());

  // Unless there is a delay, tracing has begun when this returns. Inside cuInit the driver is
  // asked for nothing but its version.
  void start(bool is_inside_cuinit);

  void note_cuda_start() { cuda_ns_ = now_ns(); }

  // What a framework says. Of that and the launcher's, the rank in the larger world counts.
  void note_rank(Rank rank);

  // Closes the recording as the process exits. It waits only while the recorder makes progress: if
  // a signal handler called exit(), this very thread may hold a lock of ours or of CUPTI's.
  void stop();

  // The same, without waiting for the work that is still on the GPU.
  void stop_at_once();

  const Settings& settings() const { return settings_; }

 private:
  void attach(bool is_inside_cuinit);
  void run();
  void record();
  bool is_exiting() const { return is_exiting_ || requests_.is_asked_to_end(); }
  void sleep_until(int64_t deadline_ns);
  void poll();
  void answer_request();
  void save_rank();
  void save_if_due();
  void save(tracing::TraceData data);
  void save_samples();
  void list_gpus();
  void finish();
  void release_cupti();
  void give_up(const std::exception& cause) noexcept;
  void extend_exit_deadline(int64_t duration_ns);

  const Settings settings_;
  void (*const on_library_started_)();
  ClockHold clock_;
  int64_t from_ns_ = 0, until_ns_ = 0;  // On the monotonic clock.
  std::atomic<int64_t> cuda_ns_{-1}, exit_deadline_ns_{0};
  std::atomic<bool> is_exiting_{false};
  std::atomic<int32_t> rank_{-1}, world_size_{0};
  SaveRequests requests_;
  Flag has_ended_;

  // Only the recorder's thread uses these, once it runs.
  ProcessFile file_;
  std::optional<tracing::Tracer> tracer_;
  std::optional<SharedSampling> sampling_;
  bool has_tried_ = false, knows_gpus_ = false, is_ending_ = false;
  int32_t thread_ = -1;
  int64_t flush_due_ns_ = 0, flushes_ = 0, saved_world_size_ = 1;
};

}  // namespace pynvmlx::recording
