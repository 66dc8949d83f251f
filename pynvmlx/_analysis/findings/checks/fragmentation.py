"""A pool that holds much memory which it cannot give out, on a GPU that is full."""

from pynvmlx._analysis.findings.finding import Finding
from pynvmlx._analysis.findings.frameworks import Advice
from pynvmlx._analysis.findings.memory_check import MemoryCheck
from pynvmlx._analysis.memory.history import History, Snapshot
from pynvmlx._analysis.memory.holders import uses_text
from pynvmlx._base.formatting import size

#: The share of the pool that is cached: when a request fails, and at a peak where none does.
_MIN_AT_FAILURE, _MIN_AT_PEAK = 0.05, 0.25
#: A cache costs nothing until the GPU is this full, and it is this share of the GPU.
_FULL, _MIN_OF_GPU = 0.9, 0.05

_ADVICE: Advice = {
    "PyTorch": "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, and pad inputs to a "
    "few shapes.",
    "JAX": "Set XLA_PYTHON_CLIENT_ALLOCATOR=cuda_async, and pad inputs to a few shapes.",
    "CuPy": "Keep arrays to a few sizes, allocate those that last before the temporaries, or use "
    "cupy.cuda.MemoryAsyncPool.",
    "CUDA": "Keep blocks to a few sizes, and allocate those that last before the temporaries.",
}


class Fragmentation(MemoryCheck):
    kind, label = "fragmentation", "Fragmentation"

    def judge(self, history: History) -> tuple[Finding, Snapshot] | None:
        snapshot = history.failure or history.peak
        cached, requested = snapshot.cached_bytes, snapshot.requested_bytes
        share = cached / max(cached + snapshot.live_bytes, 1)
        if history.failure:
            is_found = cached >= requested and share >= _MIN_AT_FAILURE
            evidence = f"A request for {size(requested)} failed, as no piece of it was that large."
        else:
            is_full = snapshot.used_bytes >= _FULL * snapshot.capacity_bytes > 0
            is_full &= cached >= _MIN_OF_GPU * snapshot.capacity_bytes
            # XLA takes most of the GPU at once, whatever the job needs.
            is_found = is_full and self.framework.name != "JAX" and share >= _MIN_AT_PEAK
            evidence = f"Even at its peak, GPU {history.device} had {uses_text(snapshot)}."
        title = f"Fragmentation: the pool keeps {size(cached)} that is not in use"
        finding = Finding(self.kind, title, evidence, self.framework.choose(_ADVICE))
        return (finding, snapshot) if is_found else None
