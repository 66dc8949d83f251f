#pragma once

// How the simulated CUPTI watches the simulated CUDA driver.

#include <cupti.h>

#include <cstdint>
#include <vector>

namespace pynvmlx::simulated {

// One piece of GPU work. It is planned when launched, and is done when its end has passed.
struct Work {
  enum Kind { kKernel, kUpload, kDownload, kMemset, kChildGraph } kind;
  const char* name;
  unsigned grid[3], block[3], shared_bytes;
  size_t bytes;
  int64_t duration_ns;
  int64_t start_ns, end_ns;  // On the monotonic clock.
  uint32_t device, stream, graph;
  uint64_t node;  // Its graph's id in the upper half, and its index in the lower.
};

// What a CUgraph or a CUgraphExec points to. A CUgraphNode is simply the node's id.
struct Graph {
  uint32_t id;
  std::vector<Work> nodes;
  std::vector<const Graph*> children;
};

class Tool {
 public:
  virtual void on_enter(CUpti_CallbackId call, const void* arguments, CUcontext context) = 0;
  virtual void on_exit(CUpti_CallbackId call, const void* arguments, CUresult status) = 0;
  virtual void on_work(const Work& work) = 0;
  virtual void on_memory(bool is_freed, uint64_t address, size_t bytes, uint32_t device) = 0;
  virtual void on_context(CUcontext context, bool is_created) = 0;
  virtual void on_module(const char* cubin, size_t bytes) = 0;
  virtual void on_node(uint64_t node, uint64_t original) = 0;  // The original of a clone, or 0.
  virtual void on_graph_instantiated(uint32_t graph) = 0;

  // False if the launch faults on the GPU.
  virtual bool on_graph_launch(const Work* nodes, size_t count, uint32_t graph) = 0;

 protected:
  ~Tool() = default;
};

class Driver {
 public:
  virtual void set_tool(Tool* tool) = 0;
  virtual void wait_until_idle() = 0;
  virtual void synchronize() = 0;         // The same, but it spoils the captures.
  virtual void wait_while_freeing() = 0;  // Freeing memory waits for the GPU, with a lock held.
  virtual uint32_t device_of(CUcontext context) = 0;

  // While it has been asked to more often than not, it can tell the kernels that end after a time.
  virtual void keep_history(bool keeps) = 0;
  virtual std::vector<Work> kernels_after(uint32_t device, int64_t time_ns) = 0;

 protected:
  ~Driver() = default;
};

// The driver exports this as pynvmlx_simulated_driver.
using GetDriver = Driver* (*)();

}  // namespace pynvmlx::simulated
