#include "drivers/cuda_contexts.h"

#include <algorithm>

namespace pynvmlx::cuda {

Current::Current(CUcontext context) : is_pushed_(api.CtxPushCurrent_v2(context) == CUDA_SUCCESS) {
  api.ThreadExchangeStreamCaptureMode(&mode_);
}

Current::~Current() {
  api.ThreadExchangeStreamCaptureMode(&mode_);
  CUcontext popped;
  if (is_pushed_) api.CtxPopCurrent_v2(&popped);
}

QueuedWork::QueuedWork(const std::vector<CUcontext>& contexts) {
  events_.reserve(contexts.size());
  for (const CUcontext context : contexts) {
    const Current current(context);
    CUevent event;
    is_known_ = api.EventCreate(&event, CU_EVENT_DISABLE_TIMING) == CUDA_SUCCESS;
    if (!is_known_) return;
    events_.emplace_back(context, event);
    is_known_ = api.CtxRecordEvent(context, event) == CUDA_SUCCESS;
    if (!is_known_) return;
  }
}

QueuedWork::~QueuedWork() {
  for (const auto& [context, event] : events_) {
    const Current current(context);
    api.EventDestroy_v2(event);
  }
}

bool QueuedWork::has_finished() const {
  return is_known_ && std::all_of(events_.begin(), events_.end(), [](const auto& recorded) {
           const Current current(recorded.first);
           return api.EventQuery(recorded.second) == CUDA_SUCCESS;
         });
}

}  // namespace pynvmlx::cuda
