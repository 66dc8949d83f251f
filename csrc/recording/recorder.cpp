#include "recording/recorder.h"

#include <sys/syscall.h>

#include <algorithm>

#include "discovery/search_paths.h"
#include "drivers/nvml_guard.h"
#include "perfmon/access.h"
#include "recording/termination.h"
#include "rows.h"
#include "tracing/session/session.h"

namespace pynvmlx::recording {
namespace {

// A record that CUPTI holds back takes three flushes to reach the file, and must within 2 s.
constexpr int kFlushesToReadHeld = 3;
constexpr int64_t kFlushPeriodNs = 500 * kMillisecond;

// Between windows a day must take little disk, and each chunk has a fixed cost.
constexpr int64_t kPausedFlushPeriodNs = 3 * kSecond;

// The folder holds up to one part more than --keep asks for.
constexpr int64_t kPartsKept = 8;

// Between flushes, rows are written as soon as there are enough for a chunk.
constexpr int64_t kPollPeriodNs = 50 * kMillisecond;
constexpr size_t kWorthAChunkBytes = 1 << 20;

// Until cuInit has returned. A short program must be seen to have GPUs before it ends.
constexpr int64_t kEagerPollPeriodNs = 5 * kMillisecond, kEagerForNs = 10 * kSecond;

constexpr size_t kMostBacklogBytes = 32 << 20, kMostNameBytes = 8 << 20;
constexpr int64_t kLongestWriteNs = 10 * kSecond, kLongestStepNs = 3 * kSecond;

// Asking the driver for the GPUs is no call of the program's.
void remove_calls_of(int32_t thread, RowVector<ApiRow>& calls) {
  calls.truncate(std::remove_if(calls.begin(), calls.end(),
                                [&](const ApiRow& row) { return row.thread == thread; }));
}

json::List described(const std::vector<Gpu>& gpus) {
  json::List list;
  for (const auto& [uuid, nvml_index, cuda] : gpus) {
    json::Object gpu;
    gpu.set("uuid", uuid).set("name", cuda.name).set("nvml_index", nvml_index);
    gpu.set("sm_count", cuda.sm_count);
    gpu.set("compute_major", cuda.compute_major).set("compute_minor", cuda.compute_minor);
    list.add(gpu.text());
  }
  return list;
}

void keep_cupti_initialised(bool is_wanted) try {
  const auto lock = tracing::Session::get().lock();
  tracing::Session::get().keep_initialised(is_wanted);
} catch (const std::exception&) {
  // Attaching will fail in the same way, and leave a note.
}

}  // namespace

Recorder::Recorder(Settings settings, void (*on_library_started)())
    : settings_(std::move(settings)),
      on_library_started_(on_library_started),
      file_(settings_.folder, std::min(kMostBacklogBytes, settings_.trace.max_bytes),
            settings_.keeps_source) {
  // Another host's clock may differ by any amount, so there the job begins with the process.
  int64_t origin = plain_host_name() == settings_.origin_host ? settings_.origin_ns : creation_ns();
  if (origin <= 0 || origin > now_ns()) origin = now_ns();
  from_ns_ = origin - to_recording_time(0) + settings_.delay_ns;
  until_ns_ = from_ns_ + settings_.duration_ns;
  saved_world_size_ = std::max<int64_t>(rank_from_environment(settings_).world_size, 1);
}

void Recorder::start() {
  if (cuda::is_inside_init) note_cuda_start();
  file_.add_facts(process_facts(settings_).set("cuda_ns", cuda_ns_));
  perfmon::after_guarding_exit(on_library_started_);
  discovery::suggest_package_folders(settings_.package_folders);
  const bool is_due = monotonic_ns() >= from_ns_;
  keep_cupti_initialised(!is_due || settings_.trace.has_windows);
  if (is_due) attach();
  try {
    spawn("pynvmlx-record", [this] { run(); });
  } catch (...) {
    tracer_.reset();
    requests_.collected = requests_.written = SaveRequests::kEnd;
    has_ended_.set();
    throw;
  }
  termination::watch(requests_, settings_.trace.memory);
}

void Recorder::note_rank(Rank rank) {
  if (rank.world_size <= world_size_) return;
  rank_ = rank.number;
  world_size_ = rank.world_size;
}

void Recorder::stop_at_once() {
  requests_.wait_until_written(requests_.ask_to_end(), monotonic_ns() + requests_.patience_ns());
  termination::yield_to_signal();
}

void Recorder::stop() {
  if (!requests_.is_for_this_process()) return;
  is_exiting_ = true;
  requests_.wants_attention.set();
  const int64_t first_deadline = monotonic_ns() + kLongestStepNs;
  while (!has_ended_.wait_until(std::max(first_deadline, exit_deadline_ns_.load())) &&
         exit_deadline_ns_ > monotonic_ns()) {
  }
  has_ended_.set();  // So that another exit handler does not wait as well.
  termination::yield_to_signal();
}

void Recorder::extend_exit_deadline(int64_t duration_ns) {
  exit_deadline_ns_ = monotonic_ns() + duration_ns + requests_.backlog_ns();
}

void Recorder::attach() {
  has_tried_ = true;
  if (monotonic_ns() >= until_ns_ && !settings_.trace.has_windows) {
    return file_.add_note("A process started CUDA only after --delay and --duration had passed.");
  }
  try {
    tracing::TraceOptions options = settings_.trace;
    if (settings_.mode == Settings::kProfilerRange)
      options.on_profiler_call = Windows::on_profiler_call;
    options.starts_paused |= options.has_windows && monotonic_ns() >= until_ns_;
    file_.add_facts(json::Object().set("start_ns", tracer_.emplace(options).start_ns()));
    if (options.has_windows) {
      file_.add_facts(json::Object().set("has_windows", 1));
      file_.begin_part(0);
      if (settings_.keep_ns != kNever)
        part_due_ns_ = monotonic_ns() + settings_.keep_ns / kPartsKept;
      windows_ = new Windows(settings_, *tracer_, *this, std::exchange(until_ns_, kNever));
    }
    // Now, so that at the exit we stop sampling before the fork guard keeps our threads out of
    // NVML.
    install_nvml_guard();
    on_library_started_();
  } catch (const std::exception& error) {
    file_.count_as_untraced();
    file_.add_note("A process on " + host_name() + " is not recorded. " + error.what());
  }
}

void Recorder::run() {
  thread_ = syscall(SYS_gettid);
  try {
    while (!has_tried_ && !is_exiting() && monotonic_ns() < from_ns_) {
      sleep_until(from_ns_);
      answer_request();
    }
    if (!has_tried_ && !is_exiting()) {
      attach();
      if (!settings_.trace.has_windows) {
        keep_cupti_initialised(false);
        delayed_.emplace().opens_unasked = true;
        delayed_->start_ns = now_ns();
      }
    }
    if (tracer_) record();
    requests_.collected = SaveRequests::kEnd;
    extend_exit_deadline(kLongestWriteNs);
    std::lock_guard lock(mutex_);
    save_rank();
    file_.close(kLongestWriteNs);
  } catch (const std::exception& error) {
    give_up(error);
  }
  requests_.collected = requests_.written = SaveRequests::kEnd;
  has_ended_.set();
}

// The job is not to pay for tracing that no one reads. The file is left without its end, so the
// process counts as cut short.
void Recorder::give_up(const std::exception& cause) noexcept try {
  const bool can_release = stop_windows();
  std::lock_guard lock(mutex_);
  sampling_.reset();
  idle_watch_.stop();
  if (tracer_ && can_release) release_cupti();
  if (can_release) tracer_.reset();
  const bool is_memory = dynamic_cast<const std::bad_alloc*>(&cause);
  file_.add_note("The recording of a process on " + host_name() + " ended early, and the job " +
                 "went on. The cause: " + (is_memory ? "no memory was left." : cause.what()));
  file_.add_progress();
  file_.wait_until_written(kSecond);
} catch (const std::exception&) {
  // Not even that is possible.
}

void Recorder::sleep_until(int64_t deadline_ns) {
  requests_.wants_attention.wait_until(deadline_ns);
  requests_.wants_attention.clear();
}

void Recorder::record() {
  const int64_t eager_until = monotonic_ns() + kEagerForNs;
  flush_due_ns_ = monotonic_ns() + kPollPeriodNs;
  for (int64_t now; (now = monotonic_ns()) < until_ns_;) {
    const int64_t pause = gpus_.empty() && now < eager_until ? kEagerPollPeriodNs : kPollPeriodNs;
    sleep_until(std::min({now + pause, flush_due_ns_.load(), until_ns_}));
    if (is_exiting()) break;
    poll();
  }
  finish();
}

void Recorder::list_gpus() {
  if (!gpus_.empty()) return;
  gpus_ = visible_gpus();
  if (gpus_.empty()) return;
  file_.add_facts(json::Object().set("devices", described(gpus_)).set("cuda_ns", cuda_ns_));
  on_library_started_();
  if (settings_.hz > 0) sampling_.emplace(settings_, gpus_);
}

void Recorder::poll() {
  std::lock_guard lock(mutex_);
  extend_exit_deadline(kLongestStepNs);
  list_gpus();
  termination::watch(requests_, settings_.trace.memory);
  answer_request();
  save_rank();
  if (sampling_) {
    for (const std::string& problem : sampling_->take_over_free_gpus(is_ending_))
      file_.add_note(problem);
    idle_watch_.look(delayed_ ? &*delayed_ : interval_, gpus_);
  }
  save_if_due();
  begin_part_if_due();
}

void Recorder::begin_part_if_due() {
  if (monotonic_ns() < part_due_ns_ || interval_) return;
  part_due_ns_ = monotonic_ns() + settings_.keep_ns / kPartsKept;
  tracer_->restate_memory();
  save(tracer_->read_even_held());
  save_samples();
  file_.begin_part(now_ns() - settings_.keep_ns);
  tracer_->snapshot_memory();
}

int64_t Recorder::rank() const {
  const Rank launched = rank_from_environment(settings_);
  return world_size_ > std::max<int64_t>(launched.world_size, 1) ? rank_.load() : launched.number;
}

void Recorder::add_note(const std::string& sentence) {
  std::lock_guard lock(mutex_);
  file_.add_note(sentence);
}

void Recorder::begin_interval(Interval& interval) {
  std::lock_guard lock(mutex_);
  if (!std::exchange(interval_, &interval)) {
    interval.part = file_.part();
    interval.offset = file_.part_bytes();
    flush_due_ns_ = std::min(flush_due_ns_.load(), monotonic_ns() + kFlushPeriodNs);
  }
  if (interval.start_ns >= 0) on_library_started_();
  if (interval.capture >= 0 || interval.start_ns >= 0) file_.add_interval(interval);
}

// The entry follows the rows, so that a reader who finds it finds them too.
void Recorder::end_interval(Interval& interval) {
  std::lock_guard lock(mutex_);
  interval_ = nullptr;
  save_samples();
  file_.add_progress();
  interval.bytes = file_.part_bytes() - interval.offset;
  file_.wait_until_written(kSecond);
  file_.add_interval(interval);
}

void Recorder::collect(const std::function<void()>& look) {
  std::lock_guard lock(mutex_);
  save(tracer_->read_even_held());
  look();
}

// The process may go on, so nothing that is unfinished is given up.
void Recorder::answer_request() {
  const int64_t ticket = requests_.latest_ticket();
  if (ticket <= requests_.written) return;
  if (tracer_) tracer_->snapshot_memory();
  for (int flush = 0; tracer_ && flush < kFlushesToReadHeld; ++flush)
    save(tracer_->read_even_held());
  requests_.collected = ticket;
  save_rank();
  save_samples();
  file_.add_progress();
  file_.wait_until_written(kSecond);
  requests_.written = ticket;
}

void Recorder::save_rank() {
  if (const int64_t size = world_size_; size > saved_world_size_) {
    saved_world_size_ = size;
    file_.add_facts(json::Object().set("rank", rank_).set("world_size", size));
  }
}

void Recorder::save_if_due() {
  if (monotonic_ns() < flush_due_ns_) {
    if (auto data = tracer_->take_if_at_least(kWorthAChunkBytes)) save(std::move(*data));
    return;
  }
  // A short-lived worker that leaves by _exit would otherwise leave nothing.
  const int64_t ramp_ns = (flushes_ / 4 + 1) * kPollPeriodNs;
  const bool is_slow = windows_ && !interval_ && ramp_ns > 2 * kPollPeriodNs;
  flush_due_ns_ =
      monotonic_ns() + (is_slow ? kPausedFlushPeriodNs : std::min(kFlushPeriodNs, ramp_ns));
  save(tracer_->read_even_held());
  // These have few rows, so a chunk's own size would dominate.
  if (flushes_++ % 2 != 0 && !is_slow) return;
  save_samples();
  file_.add_progress();
}

void Recorder::save(tracing::TraceData data) {
  if (data.held_back) requests_.backlog_records = *data.held_back + data.rows.kernels.size();
  extend_exit_deadline(kLongestStepNs);
  remove_calls_of(thread_, data.rows.api);
  if (interval_) interval_->add(data);
  if (delayed_) {
    delayed_->add(data);
    if (data.waiting) delayed_->add_unfinished(*data.waiting);
    if (delayed_->first_start_ns != kNever) {
      file_.add_facts(json::Object().set("start_ns", delayed_->known_from_ns()));
      delayed_.reset();
    }
  }
  file_.add_trace(data);
  if (interval_) interval_->bytes = file_.part_bytes() - interval_->offset;
  // Names cannot be dropped, so while the file is behind it is the tracer's budget that bounds
  // them.
  if (file_.has_room()) tracer_->forget_names_beyond(kMostNameBytes);
}

void Recorder::save_samples() {
  if (!sampling_) return;
  file_.add_samples(sampling_->layout(), sampling_->read(), sampling_->stats());
  for (const std::string& note : sampling_->notes()) file_.add_note(note);
}

// False if their thread is stuck in CUPTI, and so holds the session's lock.
bool Recorder::stop_windows() {
  // A capture's work has had its time to finish, and attaching waits for no more than that.
  const int64_t patience_ns =
      requests_.is_asked_to_end() ? kSecond : settings_.timeout_ns + kSecond;
  extend_exit_deadline(patience_ns + kLongestStepNs);
  return !windows_ || windows_->stop(patience_ns);
}

void Recorder::finish() {
  const bool can_finish = stop_windows();
  std::lock_guard lock(mutex_);
  is_ending_ = true;
  if (!can_finish) {
    save(tracer_->read_even_held());
    return save_samples();
  }
  tracer_->close();
  list_gpus();
  const int64_t deadline = monotonic_ns() + settings_.timeout_ns;
  for (int64_t left; !requests_.is_asked_to_end() && (left = deadline - monotonic_ns()) > 0;
       poll()) {
    if (tracer_->wait(std::min(left, kPollPeriodNs))) break;
  }
  extend_exit_deadline(kLongestStepNs);
  // The samples come last then, since a GPU that hangs may keep their threads waiting.
  if (requests_.is_asked_to_end()) {
    release_cupti();
    save(tracer_->read());
    requests_.collected = SaveRequests::kEnd;
  }
  if (sampling_) sampling_->stop();
  idle_watch_.stop();
  save_samples();
  release_cupti();
  save(tracer_->read());
  if (interval_) {
    if (interval_->end_ns < 0) interval_->end_ns = now_ns();
    interval_->fit_to_work();
    file_.add_interval(*std::exchange(interval_, nullptr));
  }
}

void Recorder::release_cupti() {
  // At the exit the libraries are tearing down. Before it, the program may launch at any moment.
  if (is_exiting() || (tracing::disabling_is_risky() && !settings_.detach)) {
    tracer_->finish_leaving_cupti_on();
  } else if (tracer_->finish(settings_.detach) != tracing::DetachOutcome::kShared &&
             tracing::PcSampler::get().is_on()) {
    file_.add_note(
        "PC sampling stayed on after --duration, as it cannot be ended while the job launches "
        "work. Its later samples were thrown away.");
  }
}

}  // namespace pynvmlx::recording
