// A CUDA C++ program as people write them, which knows nothing of pynvmlx.
// solver COUNT NANOSECONDS STEP... takes the steps that main() lists, and returns without waiting.

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>

#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
constexpr bool kHasNvtx = true;
#else
constexpr bool kHasNvtx = false;
void nvtxRangePushA(const char*) {}
void nvtxRangePop() {}
#endif

__device__ long long gpu_time_ns() {
  long long time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

__global__ void spin(long long duration_ns) {
  const long long end = gpu_time_ns() + duration_ns;
  while (gpu_time_ns() < end) {
  }
}

__global__ void fault() { __trap(); }

namespace {

constexpr int kStatusFromThread = 7, kStatusAfterFault = 9;

void require(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "solver: %s failed with %s\n", what, cudaGetErrorName(status));
  std::exit(1);
}

// Grids count from 1, so that a recording shows which kernel it lacks or has twice.
void launch(int count, long long duration_ns) {
  for (int grid = 1; grid <= count; ++grid) spin<<<grid, 1>>>(duration_ns);
  require(cudaGetLastError(), "a launch");
}

void work(int count, long long duration_ns) {
  static char host[4096];
  void* device;
  require(cudaMalloc(&device, sizeof host), "cudaMalloc");
  require(cudaMemcpy(device, host, sizeof host, cudaMemcpyHostToDevice), "the upload");
  require(cudaMemcpy(host, device, sizeof host / 4, cudaMemcpyDeviceToHost), "the download");
  nvtxRangePushA("solve");
  launch(count, duration_ns);
  nvtxRangePop();
}

void launch_until_input_ends(int count, long long duration_ns) {
  std::atomic<bool> has_ended{false};
  std::thread reader([&] {
    std::getchar();
    has_ended = true;
  });
  launch(count, duration_ns);
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  std::printf("launching since %lld\n", static_cast<long long>(now.count()));
  while (!has_ended) launch(count, duration_ns);
  reader.join();
}

}  // namespace

int main(int word_count, char** words) {
  const char* rank = std::getenv("OMPI_COMM_WORLD_RANK");
  const int count = std::atoi(words[1]) + (rank ? std::atoi(rank) : 0);
  const long long duration_ns = std::atoll(words[2]);
  if (kHasNvtx) std::puts("built with NVTX");
  for (int at = 3; at < word_count; ++at) {
    const std::string step = words[at];
    if (step == "work") {
      work(count, duration_ns);
    } else if (step == "loop") {
      launch_until_input_ends(count, duration_ns);
    } else if (step == "synchronize") {
      require(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
    } else if (step == "reset") {
      require(cudaDeviceReset(), "cudaDeviceReset");
    } else if (step == "exit_from_thread") {
      std::thread([] { std::exit(kStatusFromThread); }).join();
    } else if (step == "fault") {
      fault<<<1, 1>>>();
      if (cudaDeviceSynchronize() != cudaSuccess) return kStatusAfterFault;
    } else {
      require(cudaErrorInvalidValue, words[at]);
    }
  }
}
