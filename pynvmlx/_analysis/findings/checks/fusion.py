"""Chains of elementwise kernels, each of which reads from memory what the last one wrote.

A fused kernel reads all the inputs of its chain, so it is taken to cost as much as two kernels.
"""

import re

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.categories import category_of
from pynvmlx._analysis.findings.check import SlowKernelCheck
from pynvmlx._analysis.findings.evidence import Evidence
from pynvmlx._analysis.findings.finding import Finding
from pynvmlx._analysis.findings.frameworks import Advice
from pynvmlx._analysis.findings.gaps import SHORT_KERNEL_NS
from pynvmlx._analysis.findings.kernels import Counter, hashed, slow_kernels
from pynvmlx._analysis.findings.lost_time import MIN_REPEATS, Intervals
from pynvmlx._analysis.work import KernelKinds, Work
from pynvmlx._model.arrays import Integers
from pynvmlx._model.tables import Tables

#: The kernels in which PyTorch, CuPy and XLA run a single operation.
_ONE_OPERATION = re.compile(r"at::native::\w*elementwise_kernel|^cupy_\w+__[a-z]|^wrapped_")
_FUSED_COST = 2
#: A chain that repeats itself within this many kernels is a loop, and only its body is fused.
_MAX_PERIOD = 32
#: A kernel that moves less than this share of the GPU's highest traffic is not bound by memory.
_MIN_TRAFFIC = 0.25

_ADVICE: Advice = {
    "PyTorch": "Fuse them with torch.compile, or use one built-in operation such as F.gelu.",
    "JAX": "Put the whole expression under jax.jit.",
    "CuPy": "Fuse them with @cupy.fuse() or a cupy.ElementwiseKernel.",
    "CUDA": "Do these operations in one kernel.",
}
_IF_COMPILED = (
    "These kernels run outside the compiled code. Move them into it, or look for graph breaks "
    "with TORCH_LOGS=graph_breaks."
)


def _is_fusible(name: str) -> bool:
    return bool(_ONE_OPERATION.search(name)) and category_of(name) in ("elementwise", "copy")


def _remaining(
    rows: Integers, keys: Integers, streams: Integers
) -> tuple[Integers, NDArray[np.float64]]:
    """Return the kernels that are third or later in a chain, and the share that fusing leaves."""
    is_linked = (np.diff(rows) == 1) & (np.diff(streams) == 0)
    at = np.flatnonzero(is_linked[:-1] & is_linked[1:])
    first, second, third = keys[at], keys[at + 1], keys[at + 2]
    # Equal hashes are equal triples of kernels in the same chain.
    hashes = hashed(np.cumsum(np.diff(at, prepend=-2) > 1), first, second, third)
    periods = np.full(len(at), np.inf)
    for period in range(_MAX_PERIOD, 1, -1):
        np.copyto(periods[period:], period, where=hashes[period:] == hashes[:-period])
    is_saved = (periods > _FUSED_COST) & ((first != second) | (second != third))
    return at[is_saved] + 2, _FUSED_COST / periods[is_saved]


class Fusion(SlowKernelCheck):
    kind, label = "fusion", "Unfused elementwise kernels"

    def start(self) -> None:
        self._is_fusible = KernelKinds(self.metadata.names, _is_fusible)
        self._traffic = Counter(self.batches, "dram_read", "dram_write")
        #: For each process, its last fusible kernels. Their rows count back from the next batch.
        self._last: dict[int, Integers] = {}

    def end_host(self) -> None:
        self._traffic.clear()
        self._last.clear()

    def slow_work(self, batch: Tables, work: Work) -> Intervals:
        # A short kernel is bound by its launch, and not by memory.
        kernels = batch.rows["kernels"]
        at = np.flatnonzero(work.duration_ns[work.kernels] > SHORT_KERNEL_NS)
        at = at[self._is_fusible.of(work.name_id[at]) > 0]
        at = at[~(self._traffic.during(work, at, of_peak=True) < _MIN_TRAFFIC)]
        keys = hashed(kernels["stack_id"][at], work.name_id[at])
        process = int(kernels["process"][0]) if len(kernels) else -1
        earlier = self._last.get(process, np.empty((3, 0), np.int64))
        fusible = np.hstack([earlier, [at, keys, kernels["stream"][at]]])
        self._last[process] = fusible[:, -_MAX_PERIOD - 2 :] - [[len(kernels)], [0], [0]]
        saved, remaining = _remaining(*fusible)
        at = fusible[0, saved]
        return slow_kernels(batch, work, self.lines, at[at >= 0], remaining[at >= 0])

    def judge(self, evidence: Evidence) -> Finding | None:
        if (count := evidence.total.count) < MIN_REPEATS:
            return None
        finding = Finding(
            self.kind,
            "Fusion: chains of elementwise kernels each make their own pass over memory",
            f"{count:,} such kernels directly followed two others. Fusing each chain would save "
            f"about {evidence.share()}.",
            _IF_COMPILED if self.framework.is_compiled else self.framework.choose(_ADVICE),
            evidence.total.ns,
        )
        return evidence.locate(finding, margin=5)
