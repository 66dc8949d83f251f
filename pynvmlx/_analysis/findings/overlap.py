"""Subtract from gaps and slow work the time in which other streams or processes used the GPU."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.busy import covered_until
from pynvmlx._analysis.findings.lost_time import Intervals
from pynvmlx._model.arrays import NEVER, Integers


class Exposed(NamedTuple):
    process: int
    cause: str
    intervals: Intervals
    #: For each interval, the time in which no other work ran on the GPU.
    ns: Integers

    def take(self, which: NDArray[np.bool_]) -> "Exposed":
        if which.all():
            return self
        return self._replace(intervals=self.intervals.take(which), ns=self.ns[which])


class GpuOverlap:
    """For one GPU. Add what every process did in a time window, then flush, and repeat."""

    def __init__(self) -> None:
        self._work: list[tuple[Integers, Integers]] = []
        self._processes: set[int] = set()
        self._gaps: list[Exposed] = []
        self._slow_work: list[Exposed] = []
        self._work_end_ns = self._flushed_ns = -1
        #: After this time a kernel that never finished may have been running.
        self.known_until_ns = NEVER

    def add_work(self, process: int, starts: Integers, ends: Integers) -> None:
        self._work.append((starts, ends))
        self._processes.add(process)

    def add_gaps(self, process: int, cause: str, gaps: Intervals) -> None:
        self._gaps.append(Exposed(process, cause, gaps, gaps.end_ns - gaps.start_ns))

    def add_slow_work(self, process: int, cause: str, work: Intervals) -> None:
        self._slow_work.append(Exposed(process, cause, work, np.zeros_like(work.start_ns)))

    def flush(self, until_ns: int) -> Iterator[Exposed]:
        """Yield all gaps, and the slow work that has ended by `until_ns`."""
        if not self._work:
            return
        starts, ends = (np.concatenate(side) for side in zip(*self._work, strict=True))
        for part in (*self._flush_gaps(starts, ends), *self._flush_work(starts, ends, until_ns)):
            yield part.take((part.ns > 0) & (part.intervals.end_ns <= self.known_until_ns))
        is_running = ends > until_ns
        self._work = [(starts[is_running], ends[is_running])]
        self._work_end_ns, self._flushed_ns = int(ends.max(initial=self._work_end_ns)), until_ns

    def _flush_gaps(self, starts: Integers, ends: Integers) -> Iterator[Exposed]:
        parts, self._gaps = self._gaps, []
        if len(self._processes) == 1 or not parts:
            yield from parts
            return
        order = np.argsort(starts, kind="stable")
        starts = starts[order]
        earlier_end = self._work_end_ns if self._work_end_ns <= self._flushed_ns else -1
        busy_until = np.maximum.accumulate(np.append(earlier_end, ends[order]))
        # If two processes end a gap at the same moment, it counts only once.
        is_counted = np.zeros(len(busy_until), bool)
        for process, cause, gaps, _ in parts:
            at = np.searchsorted(starts, gaps.end_ns)
            idle = np.where(is_counted[at], gaps.end_ns, np.maximum(gaps.start_ns, busy_until[at]))
            is_counted[at] = True
            yield Exposed(process, cause, gaps._replace(start_ns=idle), gaps.end_ns - idle)

    def _flush_work(self, starts: Integers, ends: Integers, until_ns: int) -> Iterator[Exposed]:
        parts, self._slow_work = self._slow_work, []
        if not parts:
            return
        # Two operations overlap wherever the next start comes before the next end.
        starts, ends = np.sort(starts, kind="stable")[1:], np.sort(ends, kind="stable")[:-1]
        overlaps = starts[starts < ends], ends[starts < ends]
        for process, cause, work, earlier_ns in parts:
            first = np.maximum(work.start_ns, self._flushed_ns)
            last = np.minimum(work.end_ns, until_ns)
            overlap_ns = covered_until(*overlaps, last) - covered_until(*overlaps, first)
            part = Exposed(process, cause, work, earlier_ns + last - first - overlap_ns)
            if (is_running := work.end_ns > until_ns).any():
                self._slow_work.append(part.take(is_running))
            yield part.take(~is_running)
