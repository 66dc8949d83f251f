#pragma once

#include <utility>

#include "drivers/cupti_api.h"

// What CUPTI's callbacks say about the making and replaying of CUDA graphs.
namespace pynvmlx::tracing::graph_calls {

enum class Call : uint8_t {
  kNone,
  kCreation,
  kCaptureStart,
  kCaptureEnd,
  kInstantiation,
  kUpdate,
  kReplay
};

// By the beginnings of the names of the driver's calls.
constexpr std::pair<const char*, Call> kCalls[] = {
    {"cuGraphCreate", Call::kCreation},        {"cuStreamBeginCapture", Call::kCaptureStart},
    {"cuStreamEndCapture", Call::kCaptureEnd}, {"cuGraphInstantiate", Call::kInstantiation},
    {"cuGraphExecUpdate", Call::kUpdate},      {"cuGraphLaunch", Call::kReplay}};

void on_call(Call kind, const CUpti_CallbackData& call) noexcept;
void on_node(CUpti_CallbackId event, const CUpti_ResourceData& data) noexcept;

// For a new subscription.
void reset();

// A capture that began before we watched shows only by the nodes that it adds.
bool may_be_capturing();

}  // namespace pynvmlx::tracing::graph_calls
