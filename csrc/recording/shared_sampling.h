#pragma once

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "recording/chunks.h"
#include "recording/descriptor.h"
#include "recording/identity.h"
#include "sampling/sampler.h"

namespace pynvmlx::recording {

// The right to sample one GPU for one recording, which one process on a host has at a time.
//
// It is a name in the abstract socket namespace, which is bound and never listened on. Unlike a
// file lock that needs nothing of a shared file system, and the kernel frees it when we die.
class Lease {
 public:
  explicit Lease(std::string name);
  ~Lease();

  bool try_to_take();
  void release();

 private:
  const std::string name_;
  Descriptor socket_;
};

// Samples those of a process's GPUs that no other process of the recording does.
class SharedSampling {
 public:
  SharedSampling(const Settings& settings, const std::vector<Gpu>& gpus);

  // Returns what went wrong, in sentences. A GPU that fails is not tried again.
  std::vector<std::string> take_over_free_gpus();

  // Lets other processes take over. The rows can still be read.
  void stop();

  const Layout& layout() const { return layout_; }
  std::string read();
  sampling::SamplerStats stats() const;

 private:
  struct Share {
    Share(const std::string& run, const Gpu& gpu) : uuid(gpu.uuid), lease(run + "/" + uuid) {}

    std::string uuid;
    Lease lease;
    bool was_tried = false;
    std::unique_ptr<sampling::Sampler> sampler;
  };

  const Settings& settings_;
  Layout layout_;
  std::deque<Share> shares_;
};

}  // namespace pynvmlx::recording
