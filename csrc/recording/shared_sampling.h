#pragma once

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "base/host_lock.h"
#include "drivers/gpus.h"
#include "recording/chunks.h"
#include "recording/settings.h"
#include "sampling/sampler.h"

namespace pynvmlx::recording {

// Samples those of a process's GPUs that no other process of the recording does.
class SharedSampling {
 public:
  SharedSampling(const Settings& settings, const std::vector<Gpu>& gpus);

  // Returns what went wrong, in sentences. A GPU that fails is not tried again.
  std::vector<std::string> take_over_free_gpus(bool is_ending);

  // Lets other processes take over. The rows can still be read.
  void stop();

  const Layout& layout() const { return layout_; }
  std::string read();
  sampling::SamplerStats stats() const;
  std::vector<std::string> notes() const;

 private:
  struct Share {
    Share(const std::string& run, const Gpu& gpu) : uuid(gpu.uuid), host_lock(run + "/" + uuid) {}

    std::string uuid;
    HostLock host_lock;
    bool was_tried = false;
    int64_t held_elsewhere_ns = 0;  // When another process last had the lease.
    std::unique_ptr<sampling::Sampler> sampler;
  };

  bool has_counters() const;
  // Its lease is held. Returns the rest of a sentence about the GPU, if something went wrong.
  std::string take_over(Share& share, int index);
  // Returns what went wrong, if anything.
  std::string start(Share& share, int index, bool without_counters);

  const Settings& settings_;
  Layout layout_;
  std::deque<Share> shares_;
};

}  // namespace pynvmlx::recording
