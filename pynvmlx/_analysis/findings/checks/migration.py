"""Managed memory whose pages move to the CPU and back, again and again.

Page faults are not recorded. They show as a kernel that takes many times longer than at its
fastest, right after a gap of a similar length, in which the CPU took the pages.
"""

from operator import ior

import numpy as np

from pynvmlx._analysis.findings.check import Explanation, LostTimeCheck
from pynvmlx._analysis.findings.evidence import Evidence
from pynvmlx._analysis.findings.finding import Finding
from pynvmlx._analysis.findings.frameworks import Advice
from pynvmlx._analysis.findings.gaps import Gaps
from pynvmlx._analysis.findings.host_activity import HostActivity, NamedRows
from pynvmlx._analysis.findings.kernels import hashed
from pynvmlx._analysis.findings.lost_time import MIN_REPEATS, Intervals
from pynvmlx._analysis.summary.scan import Batch
from pynvmlx._analysis.summary.workers import Slot, by_key, slots
from pynvmlx._base.formatting import duration
from pynvmlx._model.arrays import NEVER, Integers, columns, positions
from pynvmlx._model.tables import LABELS, Table, Tables

_ALLOCATING = r"cu(daMalloc|MemAlloc)Managed"
_MANAGED = [n for n, name in enumerate(LABELS["memory_kind"], 1) if name.startswith("managed")]
#: GPU memory is many times as fast as PCIe, so faults slow a kernel by more than this factor.
_MIN_SLOWDOWN = 5
#: The pages cross the same bus both ways, so the gap and the delay are within this factor.
_MAX_IMBALANCE = 5

_KEEP = "Keep the CPU off this memory inside the loop"
_ADVICE: Advice = {
    "CuPy": f"{_KEEP}, or move it in bulk with cupy.cuda.runtime.memPrefetchAsync.",
    "CUDA": f"{_KEEP}, or move it in bulk with cudaMemPrefetchAsync.",
}


def _launches(kernels: Table) -> tuple[list[int], Integers]:
    """Return a hash of each distinct name, stack and grid, and each kernel's index into those."""
    hashes = hashed(*columns([kernels], "process name_id stack_id grid_x grid_y grid_z"))
    distinct, which = np.unique(hashes, return_inverse=True)
    return distinct.tolist(), which


class Migration(LostTimeCheck):
    """The `detail` of a gap is the `name_id` of the kernel that follows, and `amount` its delay."""

    kind, label = "migration", "Managed memory migration"

    def start(self) -> None:
        #: When each process first allocated managed memory.
        self._users: dict[int, int] = {}
        self._fastest_ns: dict[int, int] = {}
        #: The starts and the delays of the slow kernels in the current batch.
        self._slow: Integers = np.empty((2, 0), np.int64)

    def gathers(self, *, is_again: bool) -> list[Slot] | None:
        return slots(self, _users=ior, _fastest_ns=by_key(min))

    def survey(self, batch: Batch, host: HostActivity) -> None:
        rows, since_ns = batch.tables.rows, self._users.get(batch.process, NEVER)
        if since_ns == NEVER:
            calls = NamedRows(rows["api"], batch.tables.names).matching(_ALLOCATING)
            events = rows["allocations"][np.isin(rows["allocations"]["memory_kind"], _MANAGED)]
            if len(times := np.append(calls["start_ns"], events["time_ns"])) == 0:
                return
            self._users[batch.process] = since_ns = int(times.min())
        keys, which = _launches(kernels := rows["kernels"][rows["kernels"]["start_ns"] >= since_ns])
        fastest = self._fastest(keys)
        np.minimum.at(fastest, which, kernels["end_ns"] - kernels["start_ns"])
        self._fastest_ns.update(zip(keys, fastest.tolist(), strict=True))

    def _fastest(self, keys: list[int]) -> Integers:
        return np.array([self._fastest_ns.get(key, NEVER) for key in keys], np.int64)

    def watch_host(self, batch: Tables, calls: NamedRows, host: HostActivity) -> None:
        kernels = batch.rows["kernels"]
        if len(kernels) and kernels["process"][0] not in self._users:
            kernels = kernels[:0]
        keys, which = _launches(kernels)
        fastest = self._fastest(keys)[which]
        durations = kernels["end_ns"] - kernels["start_ns"]
        is_slow = durations // _MIN_SLOWDOWN >= fastest
        self._slow = np.stack([kernels["start_ns"], durations - fastest])[:, is_slow]

    def explain_gaps(self, gaps: Gaps, host: HostActivity) -> Explanation | None:
        starts, delays = self._slow
        if len(starts) == 0:
            return None
        at, lengths = positions(starts, gaps.end_ns), gaps.end_ns - gaps.start_ns
        delays = delays[at]
        is_similar = np.maximum(lengths, delays) <= _MAX_IMBALANCE * np.minimum(lengths, delays)
        return Explanation(
            (at >= 0) & (gaps.after.what >= 0) & is_similar,
            gaps.after.stack_id,
            detail=gaps.after.what,
            amount=delays,
            sampled_during=(gaps.start_ns, gaps.end_ns),
        )

    def lost_ns(self, intervals: Intervals, exposed_ns: Integers) -> Integers:
        both_ways_ns: Integers = exposed_ns + intervals.amount
        return both_ways_ns

    def judge(self, evidence: Evidence) -> Finding | None:
        lost = evidence.total
        if lost.count < MIN_REPEATS:
            return None
        finding = Finding(
            self.kind,
            "Migration: managed memory seems to move between the CPU and the GPU in the loop",
            f"{lost.count:,} times, {evidence.top_kernel()} took "
            f"{duration(lost.amount // lost.count)} longer than at its fastest, after "
            f"{duration((lost.ns - lost.amount) // lost.count)} on the CPU. Together that is "
            f"{evidence.share()}.",
            self.framework.choose(_ADVICE),
            lost.ns,
        )
        doubt = "Stack samples are too few, so the line is only that of the kernel."
        return evidence.locate(finding, margin=1, unless_sampled=doubt)

    def why_unchecked(self) -> str | None:
        return None if self.rows["allocations"] else self.why_calls_are_missing()
