#pragma once

// Tracing a replay changes its graph. If that is then replayed while CUPTI is attached but traces
// no kernels, finalizing leaves it broken, and its next replay ends the context with error 719.
// Another traced replay mends it.
namespace pynvmlx::tracing::traced_graphs {

void set_tracing(bool is_on);

// Returns whether the replay is traced.
bool note_replay(const void* executable) noexcept;

// From now on replays go unseen.
void note_unsubscribing();
void note_finalizing();

bool would_break();

}  // namespace pynvmlx::tracing::traced_graphs
