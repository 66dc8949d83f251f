// Makes a CPU build of PyTorch launch a kernel of the simulated driver for some of its operators.
// Like a real one, it is launched inside the operator, after the operator's autograd node is made.

#include <memory>
#include <set>

#include "driver.h"

namespace {

struct Context {
  virtual ~Context() = default;
};

struct Callback {
  std::unique_ptr<Context> (*on_start)(const void*);
  void (*on_end)(const void*, Context*);
  double probability = 1;
  bool scopes_and_flags[16] = {true};  // Only operators.
};

const auto& operators = *new std::set<std::string>{
    "aten::addmm",         "aten::mm",          "aten::mul",
    "aten::add",           "aten::add_",        "aten::sum",
    "aten::tanh",          "aten::copy_",       "aten::fill_",
    "aten::tanh_backward", "aten::convolution", "aten::convolution_backward",
    "aten::bmm",           "aten::addcdiv_"};

const char* (*name_of)(const void*);
void *context, *stream;

void launch(const void* record, Context*) {
  if (!operators.count(name_of(record))) return;
  void* kernel;
  long long duration_ns = 1000;
  void* arguments[] = {&duration_ns};
  call("cuCtxSetCurrent", context);
  call("cuModuleGetFunction", &kernel, nullptr, name_of(record));
  call("cuLaunchKernel", kernel, 1u, 1u, 1u, 1u, 1u, 1u, 0u, stream, +arguments, nullptr);
}

}  // namespace

// Callbacks end in the order in which they were added, so this adds its own before it starts CUDA.
extern "C" void launch_kernels_of_operators() {
  void* torch = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  name_of = reinterpret_cast<decltype(name_of)>(dlsym(torch, "_ZNK2at14RecordFunction4nameEv"));
  reinterpret_cast<uint64_t (*)(Callback)>(
      dlsym(torch, "_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE"))({nullptr, launch});
  call("cuInit", 0u);
  call("cuDevicePrimaryCtxRetain", &context, 0);
  call("cuCtxSetCurrent", context);
  call("cuStreamCreate", &stream, 1u);
}

extern "C" void begin_capture() { call("cuStreamBeginCapture_v2", stream, 0); }

extern "C" void* end_capture() {
  void *graph, *executable;
  call("cuStreamEndCapture", stream, &graph);
  call("cuGraphInstantiateWithFlags", &executable, graph, 0ull);
  return executable;
}

extern "C" void replay(void* executable) { call("cuGraphLaunch", executable, stream); }
