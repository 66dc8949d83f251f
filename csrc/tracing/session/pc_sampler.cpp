#include "tracing/session/pc_sampler.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "drivers/cuda_contexts.h"
#include "stacks/user_code.h"
#include "storage/name_table.h"
#include "tracing/activity/decoder.h"

namespace pynvmlx::tracing {
namespace {

constexpr int64_t kCollectPeriodNs = kSecond;
constexpr int64_t kWorkerSleepNs = perfmon::PcContext::kWorkerSleepMs * kMillisecond;
constexpr int kMostWaitsForLast = 5;

// By the system's clock, which is the one that ThreadSanitizer can follow.
auto callback_deadline() { return std::chrono::system_clock::now() + std::chrono::seconds(5); }

}  // namespace

PcSampler& PcSampler::get() {
  static auto* sampler = new PcSampler;  // CUPTI may call back at any time, even during exit.
  return *sampler;
}

void PcSampler::start(uint32_t period, const std::string& run) {
  if (is_on_) return;
  take();
  stop_thread_ = std::make_shared<Flag>();
  spawn("pynvmlx-pc", [this, stop = stop_thread_] {
    while (!stop->wait_for(kCollectPeriodNs)) {
      perfmon::Entry entry;
      try {
        collect();
      } catch (const std::bad_alloc&) {
        // The next round may find memory.
      }
    }
  });
  std::lock_guard lock(contexts_mutex_);
  period_ = period;
  run_ = run;
  is_on_ = true;
}

void PcSampler::add_existing(CUcontext context, bool insists) {
  const cuda::Current current(context);
  std::lock_guard lock(contexts_mutex_);
  add(context, insists);
}

void PcSampler::note_failure(const std::string& cause) {
  std::lock_guard lock(batches_mutex_);
  batches_.emplace_back().notes.push_back("A GPU has no PC samples. " + cause);
}

bool PcSampler::may_sample(int device, bool insists) {
  const auto [entry, is_new] = shares_.try_emplace(device);
  Share& share = entry->second;
  const auto is_first_in_run = [&] {
    return share.in_run.emplace(run_ + "/pc/" + perfmon::lock_name_of(device)).try_lock();
  };
  if (!share.claim && (insists || (is_new && is_first_in_run()))) share.claim.emplace(device);
  return share.claim.has_value();
}

void PcSampler::add(CUcontext context, bool insists) {
  const auto is_same = [&](const perfmon::PcContext& known) { return known.context == context; };
  {  // A new context may have the address of a destroyed one.
    std::lock_guard lock(batches_mutex_);
    if (destroyed_.erase(context)) contexts_.remove_if(is_same);
  }
  if (!is_on_ || std::any_of(contexts_.begin(), contexts_.end(), is_same)) return;
  uint32_t device = 0;
  cupti::check(cupti::api.GetDeviceId(context, &device), "cuptiGetDeviceId");
  if (!may_sample(device, insists)) return;
  contexts_.emplace_back(context, device, period_);
  perfmon::guard_exit();
}

bool PcSampler::is_destroyed(const perfmon::PcContext& known) {
  std::lock_guard lock(batches_mutex_);
  return destroyed_.count(known.context) > 0;
}

void PcSampler::remove(CUcontext context) {
  contexts_.remove_if([&](perfmon::PcContext& known) {
    if (known.context == context) known.disable(counts_);
    return known.context == context;
  });
}

void PcSampler::on_resource(CUpti_CallbackId event, const CUpti_ResourceData& resource) noexcept
    try {
  if (!is_on_) return;
  if (event == CUPTI_CBID_RESOURCE_MODULE_PROFILED) {
    return cubins_.note(*static_cast<const CUpti_ModuleResourceData*>(resource.resourceDescriptor));
  }
  const std::unique_lock lock(contexts_mutex_, callback_deadline());
  const bool is_new = event == CUPTI_CBID_RESOURCE_CONTEXT_CREATED;
  if (!lock && is_new) note_failure("CUPTI stayed busy while its context was made.");
  if (!lock && !is_new) {
    std::lock_guard batches(batches_mutex_);
    destroyed_.insert(resource.context);
    batches_.emplace_back().notes.push_back(
        "The last PC samples of a context are missing, as CUPTI was busy when it was destroyed.");
  }
  if (!lock) return;
  try {
    is_new ? add(resource.context, run_.empty()) : remove(resource.context);
  } catch (const std::exception& error) {
    note_failure(error.what());
  }
} catch (const std::exception&) {
  // Out of memory, which costs a module its lines.
}

int64_t PcSampler::collect() {
  std::lock_guard naming(naming_mutex_);
  std::unique_lock lock(contexts_mutex_);
  int64_t samples = 0;
  for (perfmon::PcContext& context : contexts_) {
    if (!is_destroyed(context)) samples += context.drain(counts_);
  }
  const perfmon::PcCounts counts = std::exchange(counts_, {});
  lock.unlock();
  PcBatch batch = name(counts);
  std::lock_guard batches(batches_mutex_);
  if (batch.rows.size() + batch.notes.size() + batch.dropped > 0) {
    batches_.push_back(std::move(batch));
  }
  return samples;
}

void PcSampler::collect_last() {
  collect();
  for (int wait = 0; wait < kMostWaitsForLast; ++wait) {
    sleep_for(5 * kWorkerSleepNs / 2);
    if (collect() == 0) return;
  }
}

bool PcSampler::stop_if_unused() {
  {
    std::lock_guard lock(contexts_mutex_);
    if (!contexts_.empty()) return false;
    is_on_ = false;
  }
  stop();
  return true;
}

void PcSampler::stop() {
  stop_thread_->set();
  {
    std::lock_guard lock(contexts_mutex_);
    is_on_ = false;
    for (perfmon::PcContext& context : contexts_) {
      if (is_destroyed(context)) continue;
      const cuda::Current current(context.context);
      context.disable(counts_);
    }
    contexts_.clear();
    shares_.clear();
  }
  collect();
  std::lock_guard naming(naming_mutex_);
  cubins_.clear();
}

std::vector<PcBatch> PcSampler::take() {
  std::lock_guard lock(batches_mutex_);
  return std::exchange(batches_, {});
}

PcBatch PcSampler::name(const perfmon::PcCounts& counts) {
  PcBatch batch;
  NameTable seen;
  const auto name_id = [&](const std::string& name) {
    if (const int32_t known = seen.find(name); known >= 0) return known;
    batch.names.push_back(demangle(name.c_str()));
    return seen.add(name);
  };
  std::map<std::tuple<int32_t, std::string, int32_t>, int32_t> line_ids;
  PcSamplesRow row;
  row.time_ns = now_ns();
  for (const auto& [instruction, reasons] : counts.by_reason) {
    row.device = instruction.device;
    row.name_id = name_id(instruction.function);
    row.offset = instruction.offset;
    row.stack_id = -1;
    if (const perfmon::SourceLine& source = cubins_.line_of(instruction); !source.file.empty()) {
      const auto [entry, is_new] =
          line_ids.try_emplace({+row.name_id, source.file, source.line}, batch.lines.size());
      row.stack_id = entry->second;
      if (is_new) {
        stacks::Frame& frame = batch.lines.emplace_back();
        frame.kind = stacks::Frame::kCuda;
        frame.function = batch.names[row.name_id];
        frame.file = source.file;
        frame.line = source.line;
        frame.is_user = stacks::is_users_kernel_source(source.file);
      }
    }
    for (const auto& [reason, samples] : reasons) {
      row.reason_id = name_id(reason);
      row.count = samples;
      if (samples > 0) batch.rows.push_back(row);
    }
  }
  batch.dropped = counts.dropped;
  batch.notes = counts.notes;
  if (!batch.rows.empty() && cubins_.is_full()) {
    batch.notes.push_back("Some PC samples have no line, as the modules with lines are too large.");
  }
  return batch;
}

}  // namespace pynvmlx::tracing
