#pragma once

// The CUDA driver for programs that know nothing of pynvmlx, with no NVIDIA header.

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <string>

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

// Starts CUDA, and returns the kernel.
inline void* load_spin(const char* ptx_file, void*& context) {
  std::ifstream file(ptx_file);
  const std::string ptx(std::istreambuf_iterator<char>(file), {});
  void *module, *kernel;
  call("cuInit", 0u);
  call("cuDevicePrimaryCtxRetain", &context, 0);
  call("cuCtxSetCurrent", context);
  call("cuModuleLoadData", &module, ptx.c_str());
  call("cuModuleGetFunction", &kernel, module, "_Z4spinx");
  return kernel;
}

inline void launch_spin(void* kernel, unsigned grid, long long duration_ns) {
  void* arguments[] = {&duration_ns};
  call("cuLaunchKernel", kernel, grid, 1u, 1u, 1u, 1u, 1u, 0u, nullptr, +arguments, nullptr);
}
