#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "base/threads.h"
#include "recording/identity.h"
#include "recording/idle_watch.h"
#include "recording/process_file.h"
#include "recording/save_requests.h"
#include "recording/settings.h"
#include "recording/shared_sampling.h"
#include "recording/windows.h"
#include "tracing/session/tracer.h"

namespace pynvmlx::recording {

// Records this process into a file, on a thread of its own, until the time is up or it exits.
// It is one more consumer of the tracing session, and is never destroyed.
class Recorder final : private Windows::Owner {
 public:
  // `on_library_started` is called after CUPTI, CUDA and NVML have started, from any thread.
  Recorder(Settings settings, void (*on_library_started)());

  // Unless there is a delay, tracing has begun when this returns. Inside cuInit the driver is
  // asked for nothing but its version.
  void start();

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
  int64_t rank() const override;
  void add_note(const std::string& sentence) override;
  void begin_interval(Interval& interval) override;
  void end_interval(Interval& interval) override;
  void collect(const std::function<void()>& look) override;

  void attach();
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
  void begin_part_if_due();
  bool stop_windows();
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

  // This guards the rest, for the recorder's thread and that of the windows.
  std::recursive_mutex mutex_;
  ProcessFile file_;
  std::optional<tracing::Tracer> tracer_;
  std::optional<SharedSampling> sampling_;
  Windows* windows_ = nullptr;
  Interval* interval_ = nullptr;     // The one that is open.
  std::optional<Interval> delayed_;  // A delayed recording without windows, until it has work.
  IdleWatch idle_watch_;
  std::vector<Gpu> gpus_;
  bool has_tried_ = false, is_ending_ = false;
  int32_t thread_ = -1;
  std::atomic<int64_t> flush_due_ns_{0};
  int64_t flushes_ = 0, saved_world_size_ = 1, part_due_ns_ = kNever;
};

}  // namespace pynvmlx::recording
