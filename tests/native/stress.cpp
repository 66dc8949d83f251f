// Drives the core's concurrent parts over the simulated driver, for the sanitizers to watch.

#include <cuda.h>
#include <dlfcn.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <map>
#include <thread>
#include <utility>
#include <vector>

#include "base/threads.h"
#include "discovery/search_paths.h"
#include "recording/injection.h"
#include "rows.h"
#include "sampling/metrics.h"
#include "sampling/sampler.h"
#include "tracing/host/host_events.h"
#include "tracing/memory/events.h"
#include "tracing/session/tracer.h"

using namespace pynvmlx;
using namespace pynvmlx::tracing;

namespace {

const std::string kFirstGpu = "GPU-00000000-0000-0000-0000-000000000000";

std::filesystem::path simulated_folder;

void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "failed: %s\n", what);
  std::abort();
}

void simulate(const char* lines) {
  for (const char* name : {"libnvidia-ml.so.1", "libcuda.so.1", "libcupti.so.13"}) {
    void* library = dlopen((simulated_folder / name).c_str(), RTLD_NOW);
    require(library, "the simulated libraries load");
    reinterpret_cast<void (*)(const char*)>(dlsym(library, "pynvmlx_simulate"))(lines);
  }
}

void in_parallel(const std::vector<std::function<void()>>& jobs) {
  std::vector<std::thread> threads(jobs.begin(), jobs.end());
  for (auto& thread : threads) thread.join();
}

void sample_while_reading_and_faulting() {
  sampling::SamplerOptions options;
  options.indices = {0, 1};
  options.uuids = {kFirstGpu, "GPU-1"};
  for (const auto& metric : sampling::all_metrics()) options.metrics.push_back(metric.name);
  options.hz = 5000;
  options.max_bytes = 64 << 10;
  const size_t row_bytes = 8 * (2 + options.metrics.size());
  for (int round = 0; round < 4; ++round) {
    sampling::Sampler sampler(options);
    require(sampler.wait_for_first_rows(60 * kSecond), "sampling starts");
    std::atomic<int64_t> rows{0};
    const auto read = [&] {
      for (; !sampler.wait_for_end(kMillisecond); sampler.latest(), sampler.window(kSecond)) {
        rows += sampler.read().size() / row_bytes;
      }
    };
    const auto disturb = [&] {
      for (const char* fault : {"*.nvmlDeviceGetPowerUsage.delay_us=5000", "1.status=15",
                                "*.nvmlDeviceGetPowerUsage.delay_us=0\n1.status=0"}) {
        simulate(fault);
        sleep_for(200 * kMillisecond);
      }
      in_parallel({[&] { sampler.stop(); }, [&] { sampler.stop(); }});
    };
    in_parallel({read, read, disturb});
    rows += sampler.read().size() / row_bytes;
    const auto stats = sampler.stats();
    require(rows + stats.overwritten == stats.ticks, "every row is read once or counted");
  }
}

// A thread's own stream and graph. Its kernels are told apart by the size of their grid.
class Launcher {
 public:
  explicit Launcher(unsigned grid) : grid_(grid) {
    CUcontext context;
    CUgraph graph;
    cuDevicePrimaryCtxRetain(&context, 0);
    cuCtxSetCurrent(context);
    cuStreamCreate(&stream_, 0);
    cuModuleGetFunction(&kernel_, nullptr, "_Z4spinx");
    cuStreamBeginCapture(stream_, CU_STREAM_CAPTURE_MODE_RELAXED);
    launch();
    cuStreamEndCapture(stream_, &graph);
    cuGraphInstantiate(&graph_, graph, 0);
  }

  void launch_two_in_a_range() {
    const int64_t range = host_events::note_range(HostEvent::kStart, nullptr, "outer");
    host_events::note_range(HostEvent::kPush, nullptr, "inner");
    launch();
    host_events::note_end(range);
    cuGraphLaunch(graph_, stream_);
    host_events::note_pop(nullptr);
  }

  int count_own(const TraceData& data, const TraceOptions& options) const {
    const auto* rows = data.rows.kernels.begin();
    int count = 0;
    for (size_t i = 0; i < data.rows.kernels.size(); ++i) {
      if (rows[i].grid_x != int(grid_)) continue;
      require(rows[i].range_id > 0, "a kernel has its range");
      require((rows[i].stack_id >= 0) == options.native_stacks, "it has a stack if that is wanted");
      ++count;
    }
    return count;
  }

  void synchronize() { cuStreamSynchronize(stream_); }

  void launch(int64_t duration_ns = 20'000) {
    void* arguments[] = {&duration_ns};
    cuLaunchKernel(kernel_, grid_, 1, 1, 1, 1, 1, 0, stream_, arguments, nullptr);
  }

 private:
  const unsigned grid_;
  CUstream stream_;
  CUfunction kernel_;
  CUgraphExec graph_;
};

void trace_repeatedly(unsigned grid) {
  Launcher launcher(grid);
  for (int round = 0; round < 40; ++round) {
    TraceOptions options;
    options.api = round % 3 == 0;
    options.default_calls = round % 3 == 1;
    options.whole_graphs = round % 4 == 0;
    options.native_stacks = round % 5 == 0;
    Tracer tracer(options);
    int seen = 0;
    size_t calls = 0;
    const auto read = [&] {
      const TraceData data = tracer.read();
      const Losses& lost = data.losses;
      require(lost.no_timestamps == 0, "every record has times that can be true");
      require(lost.unfinished == 0, "no work is given up");
      require(lost.dropped + lost.host_events + lost.read_too_early == 0, "nothing is lost");
      seen += launcher.count_own(data, options);
      calls += data.rows.api.size();
    };
    for (int step = 0; step < 50; ++step) {
      launcher.launch_two_in_a_range();
      if (step % 20 == 0) read();
    }
    if (options.default_calls) launcher.synchronize();
    tracer.close();
    require(tracer.wait(60 * kSecond), "the work ends");
    tracer.finish(round % 2);
    read();
    require((calls > 0) == (options.api || options.default_calls), "calls are kept if wanted");
    const int launched = options.whole_graphs ? 50 : 100;
    if (seen != launched) {
      std::fprintf(stderr, "thread %u, round %d: %d of %d kernels\n", grid, round, seen, launched);
    }
    require(seen == launched, "every kernel arrives once");
  }
}

// Every trace sees all threads' blocks, so a thread checks that its own are there and add up.
void follow_memory_repeatedly(uint64_t pool) {
  Launcher launcher(1);
  for (int round = 0; round < 10; ++round) {
    TraceOptions options;
    options.memory = options.small_arrays = true;
    options.allocations = options.native_stacks = round % 2;
    Tracer tracer(options);
    CUdeviceptr kept, refused;
    cuMemAlloc(&kept, 1 << 20);
    for (int64_t step = 1; step <= 50; ++step) {
      CUdeviceptr block;
      cuMemAlloc(&block, step << 16);
      memory::note({memory::Event::kAllocated, 0, block, step << 16, pool});
      if (step % 2) cuMemAlloc(&refused, size_t{1} << 63);
      memory::note({memory::Event::kFreed, 0, block, step << 16, pool});
      cuMemFreeAsync(block, nullptr);
      if (step % 20 == 0) tracer.snapshot_memory();
    }
    tracer.close();
    require(tracer.wait(60 * kSecond), "other threads' work ends");
    tracer.finish(false);
    cuMemFreeAsync(kept, nullptr);
    const TraceData data = tracer.read();
    std::map<int32_t, int64_t> live;
    const MemoryByStackRow* change = data.rows.memory_by_stack.begin();
    int64_t explained = 0, peak = 0;
    for (const MemoryTotalsRow& totals : data.rows.memory_totals) {
      for (; change != data.rows.memory_by_stack.end() && change->time_ns == totals.time_ns;
           ++change) {
        explained +=
            change->live_bytes - std::exchange(live[change->stack_id], +change->live_bytes);
      }
      require(explained == totals.live_bytes, "the stacks add up to each snapshot");
      peak = std::max(peak, explained);
    }
    require(explained >= 1 << 20 && peak >= (50 << 16) + (1 << 20),
            "the end and the peak are seen");
  }
}

void sample_counters_beside_traces() {
  sampling::SamplerOptions options{
      {0}, {kFirstGpu}, {"sm_active", "power_draw", "dram_read"}, 5000};
  for (int round = 0; round < 6; ++round) {
    sampling::Sampler sampler(options);
    require(sampler.wait_for_first_rows(60 * kSecond), "the counters start");
    std::atomic<int64_t> rows{0};
    const auto read = [&] {
      for (; !sampler.wait_for_end(kMillisecond); sampler.stats(), sampler.window(kSecond)) {
        rows += sampler.read().size() / (8 * (2 + options.metrics.size()));
      }
    };
    const auto disturb = [&] {
      for (const char* fault : {"counters.overflows=1", "counters.overflows=0"}) {
        simulate(fault);
        sleep_for(100 * kMillisecond);
      }
      sampler.stop();
    };
    in_parallel({read, read, disturb});
    rows += sampler.read().size() / (8 * (2 + options.metrics.size()));
    require(rows == sampler.stats().ticks, "every row of counters is read once");
  }
}

void sample_pcs_repeatedly(unsigned grid) {
  Launcher launcher(grid);
  for (int round = 0; round < 5; ++round) {
    TraceOptions options;
    options.pc_sampling = true;
    Tracer tracer(options);
    launcher.launch(kMillisecond);
    tracer.close();
    require(tracer.wait(60 * kSecond), "the sampled work ends");
    tracer.finish(true);
    require(tracer.read().rows.pc_samples.size() > 0, "a kernel has PC samples");
  }
}

// The recording ends at the exit. A kernel that lasts seconds has CUPTI hold a buffer back.
void trace_inside_a_recording() {
  const auto folder = simulated_folder.parent_path() / "recording";
  std::filesystem::remove_all(folder);
  setenv("CUDA_INJECTION64_PATH", discovery::core_library_path().c_str(), 1);
  setenv("PYNVMLX_RECORD_FOLDER", folder.c_str(), 1);
  setenv("PYNVMLX_RECORD_OPTIONS", "api:1,memory:1,period_ns:1000000,metrics:power_draw+energy", 1);
  recording::start_early();
  const auto hold_back = [] {
    Launcher launcher(5);
    launcher.launch_two_in_a_range();
    launcher.launch(2 * kSecond);
    sleep_for(2 * kSecond);
  };
  in_parallel({hold_back, [] { follow_memory_repeatedly(2); }, [] { trace_repeatedly(6); },
               [] { trace_repeatedly(7); }});
  require(std::filesystem::directory_iterator(folder)->file_size() > 10'000, "rows are written");
}

}  // namespace

// Reading a buffer that CUPTI may be writing to is what HeldRecords is for.
extern "C" const char* __tsan_default_suppressions() { return "race:HeldRecords::look\n"; }

int main(int, char** arguments) {
  simulated_folder = std::filesystem::absolute(arguments[0]).parent_path() / "simulated";
  simulate(("0.nvmlDeviceGetUUID=" + kFirstGpu + "\ncuda.devices=" + kFirstGpu).c_str());
  simulate(
      "*.nvmlDeviceGetCount=2\n1.nvmlDeviceGetUUID=GPU-1\n"
      "*.nvmlSystemGetCudaDriverVersion_v2=13000\n*.nvmlDeviceGetCudaComputeCapability.0=9\n"
      "cuptiGetVersion=130001\nbuffer_bytes=4000");
  require(cuInit(0) == CUDA_SUCCESS, "CUDA starts");
  trace_repeatedly(1);
  in_parallel({sample_while_reading_and_faulting, [] { trace_repeatedly(2); },
               [] { trace_repeatedly(3); }, [] { trace_repeatedly(4); }});
  in_parallel({[] { follow_memory_repeatedly(2); }, [] { follow_memory_repeatedly(3); },
               [] { trace_repeatedly(4); }});
  in_parallel({sample_counters_beside_traces, [] { trace_repeatedly(2); }});
  in_parallel({[] { sample_pcs_repeatedly(2); }, [] { sample_pcs_repeatedly(3); },
               [] { trace_repeatedly(4); }});
  trace_inside_a_recording();
  std::puts("stress: no fault found");
}
