#pragma once

#include "drivers/cupti_api.h"

// The streams that may still run a kernel which was launched while CUPTI was attached with kernel
// records off. Finalizing would wait for it. A later traced launch settles its stream, since that
// has a record and ends after it.
namespace pynvmlx::tracing::untraced_streams {

// Only a process with windows needs this. It is called before their records are first off.
void watch();

void set_tracing(bool is_on);
void on_call(CUpti_CallbackId id, const CUpti_CallbackData& call) noexcept;

// For a new subscription, which waits for all earlier work.
void reset();

bool any();

}  // namespace pynvmlx::tracing::untraced_streams
