// Starts CUDA, and then computes for about 50 ms, 20 calls deep, for each line of its input. It
// prints its process id, and then the seconds of each turn.

#include <dlfcn.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>

namespace {

volatile double sink;

__attribute__((noinline)) void descend(int depth) {
  if (depth > 0) {
    descend(depth - 1);
    sink = depth;
    return;
  }
  double sum = 0;
  for (int i = 1; i < 40'000'000; ++i) sum += 1.0 / i;
  sink = sum;
}

}  // namespace

int main() {
  void* driver = dlopen(std::getenv("PYNVMLX_CUDA_LIBRARY"), RTLD_NOW);
  if (!driver || reinterpret_cast<int (*)(unsigned)>(dlsym(driver, "cuInit"))(0) != 0) return 1;
  std::printf("%d\n", getpid());
  while (std::fflush(stdout) == 0 && std::getchar() != EOF) {
    const auto start = std::chrono::steady_clock::now();
    descend(20);
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    std::printf("%.9f\n", took.count());
  }
}
