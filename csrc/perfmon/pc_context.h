#pragma once

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "drivers/cupti_api.h"

namespace pynvmlx::perfmon {

// Where warps were found, and why they were there.
struct PcCounts {
  struct Instruction {
    int32_t device;
    uint64_t cubin;  // Its checksum.
    std::string function;
    uint64_t offset;

    bool operator<(const Instruction& other) const {
      return std::tie(device, cubin, function, offset) <
             std::tie(other.device, other.cubin, other.function, other.offset);
    }
  };

  std::map<Instruction, std::map<std::string, int64_t>> by_reason;
  int64_t dropped = 0;
  std::vector<std::string> notes;
};

// CUPTI's PC sampling of one context. One thread at a time may use it.
class PcContext {
 public:
  // How long CUPTI's workers sleep. A sample passes two of them before drain() can have it.
  static constexpr uint32_t kWorkerSleepMs = 20;

  // Each SM is sampled once in 2^period cycles.
  PcContext(CUcontext context, int device, uint32_t period);

  // Adds what CUPTI has ready, without waiting for the GPU. Returns how many samples that was.
  int64_t drain(PcCounts& counts);

  // Waits for the GPU, and hangs if another thread launches meanwhile. Until it has been called,
  // CUPTI points into this object.
  void disable(PcCounts& counts);

  const CUcontext context;

 private:
  struct Buffer {
    void allocate(size_t reasons);

    CUpti_PCSamplingData data{};
    std::vector<CUpti_PCSamplingPCData> instructions;
    std::vector<CUpti_PCSamplingStallReason> stalls;
  };

  void list_reasons();
  void configure(uint32_t period);
  CUptiResult switch_off();
  void add(const Buffer& buffer, PcCounts& counts) const;

  const int device_;
  std::vector<uint32_t> all_reasons_;
  std::map<uint32_t, std::string> reason_names_;  // Of those that add up to all the samples.
  Buffer drained_, rest_;
  std::string failure_;
};

}  // namespace pynvmlx::perfmon
