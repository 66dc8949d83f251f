#pragma once

// Using the program's contexts from a thread of ours.

#include <utility>
#include <vector>

#include "drivers/cuda_api.h"

namespace pynvmlx::cuda {

// Makes a context current, and lets this thread make calls that would otherwise spoil another
// thread's capture.
class Current {
 public:
  explicit Current(CUcontext context);
  ~Current();
  Current(const Current&) = delete;

 private:
  const bool is_pushed_;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

// All the work that these contexts have at one moment, traced or not. Making one spoils a capture
// that is under way.
class QueuedWork {
 public:
  // From driver 555.
  static bool is_supported() { return api.CtxRecordEvent.exists(); }

  explicit QueuedWork(const std::vector<CUcontext>& contexts);
  ~QueuedWork();
  QueuedWork(const QueuedWork&) = delete;

  // It does not wait. False also if the driver cannot tell.
  bool has_finished() const;

 private:
  std::vector<std::pair<CUcontext, CUevent>> events_;
  bool is_known_ = true;
};

}  // namespace pynvmlx::cuda
