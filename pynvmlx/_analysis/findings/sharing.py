"""What charges really cost, once all the work is known that processes and streams put on a GPU."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.busy import _covered_until
from pynvmlx._analysis.findings.charges import Charges
from pynvmlx._model.arrays import NEVER, Integers


class Costed(NamedTuple):
    process: int
    charges: Charges
    costs: Integers


class SharedGpu:
    """Give it what every process did in a stretch of time, then settle that, and so on."""

    def __init__(self) -> None:
        self._spans: list[tuple[Integers, Integers]] = []
        self._users: set[int] = set()
        self._gaps: list[tuple[int, Charges]] = []
        self._running: list[Costed] = []
        self._reach_ns = self._settled_ns = -1
        #: From here on a kernel that never finished may have run.
        self.known_until_ns = NEVER

    def add_work(self, process: int, starts: Integers, ends: Integers) -> None:
        self._spans.append((starts, ends))
        self._users.add(process)

    def add_gaps(self, process: int, gaps: Charges) -> None:
        self._gaps.append((process, gaps))

    def add_suspects(self, process: int, work: Charges) -> None:
        self._running.append(Costed(process, work, np.zeros(len(work.cause), np.int64)))

    def settle(self, until_ns: int) -> Iterator[Costed]:
        """Gaps, with the time in which the GPU had no work at all; and the work that has ended by
        then, with the time in which nothing ran beside it.
        """
        if not self._spans:
            return
        starts, ends = (np.concatenate(side) for side in zip(*self._spans, strict=True))
        for part in (*self._empty(starts, ends), *self._alone(starts, ends, until_ns)):
            counts = (part.costs > 0) & (part.charges.end_ns <= self.known_until_ns)
            yield part if counts.all() else _chosen(part, counts)
        goes_on = ends > until_ns
        self._spans = [(starts[goes_on], ends[goes_on])]
        self._reach_ns, self._settled_ns = int(ends.max(initial=self._reach_ns)), until_ns

    def _empty(self, starts: Integers, ends: Integers) -> Iterator[Costed]:
        waiting, self._gaps = self._gaps, []
        if len(self._users) == 1 or not waiting:
            yield from (Costed(who, gaps, gaps.end_ns - gaps.start_ns) for who, gaps in waiting)
            return
        order = np.argsort(starts, kind="stable")
        starts = starts[order]
        earlier = self._reach_ns if self._reach_ns <= self._settled_ns else -1
        reach = np.maximum.accumulate(np.append(earlier, ends[order]))
        is_taken = np.zeros(len(reach), bool)  # Two processes may end a gap at the same moment.
        for process, gaps in waiting:
            at = np.searchsorted(starts, gaps.end_ns)
            begins = np.where(is_taken[at], gaps.end_ns, np.maximum(gaps.start_ns, reach[at]))
            is_taken[at] = True
            yield Costed(process, gaps._replace(start_ns=begins), gaps.end_ns - begins)

    def _alone(self, starts: Integers, ends: Integers, until_ns: int) -> Iterator[Costed]:
        running, self._running = self._running, []
        if not running:
            return
        # Two run at once wherever the next start comes before the next end.
        later, sooner = np.sort(starts, kind="stable")[1:], np.sort(ends, kind="stable")[:-1]
        crowded = later[later < sooner], sooner[later < sooner]
        for process, work, costs in running:
            first = np.maximum(work.start_ns, self._settled_ns)
            last = np.minimum(work.end_ns, until_ns)
            shared = _covered_until(*crowded, last) - _covered_until(*crowded, first)
            part = Costed(process, work, costs + last - first - shared)
            if (goes_on := work.end_ns > until_ns).any():
                self._running.append(_chosen(part, goes_on))
            yield _chosen(part, ~goes_on)


def _chosen(part: Costed, which: NDArray[np.bool_]) -> Costed:
    return Costed(part.process, part.charges.take(which), part.costs[which])
