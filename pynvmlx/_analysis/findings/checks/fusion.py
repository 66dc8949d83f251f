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
from pynvmlx._analysis.findings.kernels import Counter, KernelKinds, slow_kernels
from pynvmlx._analysis.findings.lost_time import MIN_REPEATS, Intervals
from pynvmlx._analysis.work import Work
from pynvmlx._model.arrays import Integers
from pynvmlx._model.tables import Tables

#: The kernels in which PyTorch, CuPy and XLA run a single operation.
_ONE_OPERATION = re.compile(r"at::native::\w*elementwise_kernel|^cupy_\w+__[a-z]|^wrapped_")
_FUSED_COST = 2
#: A chain that repeats itself within this many kernels is a loop, and only its body is fused.
_MAX_PERIOD = 32
#: A kernel that moves less than this share of the GPU's highest traffic is not bound by memory.
_MIN_TRAFFIC = 0.25
_BREAK = -1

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


def _remaining(keys: Integers) -> tuple[Integers, NDArray[np.float64]]:
    """Return the kernels that are third or later in a chain, and the share that fusing leaves."""
    first, second, third = keys[:-2], keys[1:-1], keys[2:]
    at = np.flatnonzero((first != _BREAK) & (second != _BREAK) & (third != _BREAK))
    chains = np.cumsum(np.diff(at, prepend=-2) > 1)
    # Equal hashes are equal triples of kernels in the same chain. The products may wrap around.
    hashes = chains
    for column in first, second, third:
        hashes = hashes * 0x1E3779B97F4A7C15 + column[at]
    order = np.argsort(hashes, kind="stable")
    periods = np.full(len(at), np.inf)
    periods[order[1:]] = np.where(np.diff(hashes[order]) == 0, np.diff(order), np.inf)
    periods[((first == second) & (second == third))[at]] = 1
    periods[periods > _MAX_PERIOD] = np.inf
    is_saved = periods > _FUSED_COST
    return at[is_saved] + 2, _FUSED_COST / periods[is_saved]


class Fusion(SlowKernelCheck):
    kind, label = "fusion", "Unfused elementwise kernels"

    def start(self) -> None:
        self._is_fusible = KernelKinds(self.metadata.names, _is_fusible)
        self._traffic = Counter(self.batches, "dram_read", "dram_write")
        #: For each process, the keys and the stream of its last kernels.
        self._last: dict[int, tuple[Integers, Integers]] = {}

    def end_host(self) -> None:
        self._traffic.clear()
        self._last.clear()

    def slow_work(self, batch: Tables, work: Work) -> Intervals:
        # A short kernel is bound by its launch, and not by memory.
        kernels = batch.rows["kernels"]
        at = np.flatnonzero(work.duration_ns[work.kernels] > SHORT_KERNEL_NS)
        at = at[self._is_fusible.of(work.name_id[at]) > 0]
        at = at[~(self._traffic.during(work, at, of_peak=True) < _MIN_TRAFFIC)]
        if len(kernels) == 0:
            return slow_kernels(batch, work, self.lines, at)
        process, empty = int(kernels["process"][0]), np.empty(0, np.int64)
        earlier, earlier_streams = self._last.pop(process, (empty, empty))
        if len(at) == 0:
            return slow_kernels(batch, work, self.lines, at)
        keys = np.full(len(kernels), _BREAK)
        keys[at] = (kernels["stack_id"][at].astype(np.int64) + 1) << 32 | work.name_id[at]
        keys = np.append(earlier, keys)
        streams = np.append(earlier_streams, kernels["stream"])
        self._last[process] = keys[-_MAX_PERIOD - 2 :].copy(), streams[-_MAX_PERIOD - 2 :].copy()
        at, remaining = _remaining(keys)
        is_kept = (streams[at] == streams[at - 1]) & (streams[at] == streams[at - 2])
        is_kept &= at >= len(earlier)
        return slow_kernels(batch, work, self.lines, at[is_kept] - len(earlier), remaining[is_kept])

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
