// A program that knows nothing of Python or pynvmlx: spin PTX_FILE COUNT launches COUNT kernels,
// and as many more as its rank, and ends without waiting for them. It needs no NVIDIA header.
// As many programs do, it calls exit() when it is asked to end.

#include <dlfcn.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <string>

namespace {

template <class... Arguments>
void call(const char* name, Arguments... arguments) {
  const char* path = std::getenv("PYNVMLX_CUDA_LIBRARY");
  static void* driver = dlopen(path ? path : "libcuda.so.1", RTLD_NOW);
  void* function = driver ? dlsym(driver, name) : nullptr;
  const int status =
      function ? reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) : -1;
  if (status == 0) return;
  std::fprintf(stderr, "%s failed with %d\n", name, status);
  std::exit(1);
}

int own_rank() {
  for (const char* name : {"OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"}) {
    if (const char* value = std::getenv(name)) return std::atoi(value);
  }
  return 0;
}

}  // namespace

int main(int, char** words) {
  std::signal(SIGTERM, [](int) { std::exit(3); });
  std::ifstream file(words[1]);
  const std::string ptx(std::istreambuf_iterator<char>(file), {});
  void *context, *module, *kernel;
  call("cuInit", 0u);
  call("cuDevicePrimaryCtxRetain", &context, 0);
  call("cuCtxSetCurrent", context);
  call("cuModuleLoadData", &module, ptx.c_str());
  call("cuModuleGetFunction", &kernel, module, "_Z4spinx");
  long long duration_ns = 1'000'000;
  void* arguments[] = {&duration_ns};
  for (int left = std::atoi(words[2]) + own_rank(); left > 0; --left) {
    call("cuLaunchKernel", kernel, 1u, 1u, 1u, 1u, 1u, 1u, 0u, nullptr, +arguments, nullptr);
  }
}
