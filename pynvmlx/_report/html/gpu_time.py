"""Split each GPU's time into parts that do not overlap, for the page's summary."""

import collections

import numpy as np

from pynvmlx._analysis.busy import Coverage, unfinished_spans
from pynvmlx._analysis.work import Work
from pynvmlx._model.arrays import NEVER, Integers, groups
from pynvmlx._model.tables import Tables

_KERNELS, _ANY_WORK = range(2)


class GpuTime:
    """Feed it batches in `batch_order`. Busy time is not counted here, but in `GpuTotals`."""

    def __init__(self, devices: int, window: tuple[int, int]) -> None:
        self._window = window
        self._open: dict[tuple[int, int], Coverage] = collections.defaultdict(Coverage)
        self._times = np.zeros((2, devices), np.int64)
        #: The GPU, and from when to when a kernel that did not finish may have run on it.
        self.unfinished: list[tuple[int, int, int]] = []
        #: The processes that ran work on each GPU.
        self.users: dict[int, set[int]] = collections.defaultdict(set)

    def add(self, process: int, batch: Tables, work: Work, next_ns: int) -> None:
        for device, span in unfinished_spans(batch, self._window):
            self._open[_ANY_WORK, device].add(span[:1], span[1:], next_ns=-NEVER)
            self.unfinished.append((device, span[0], span[1]))
        for level, rows in (_KERNELS, work.kernels), (_ANY_WORK, slice(None)):
            for device, here in groups(work.device[rows]):
                if device >= 0:
                    self.users[device].add(process)
                    spans = work.start_ns[rows][here], work.end_ns[rows][here]
                    cut = (times.clip(*self._window) for times in spans)
                    self._open[level, device].add(*cut, next_ns=next_ns)
        while next_ns == NEVER and self._open:  # This is the host's last batch.
            index, coverage = self._open.popitem()
            coverage.settle()
            self._times[index] += coverage.settled_ns

    def columns(self) -> dict[str, Integers]:
        """For each GPU: the time in which any kernel ran, and in which any work may have run."""
        return {"kernels_ns": self._times[_KERNELS], "work_ns": self._times[_ANY_WORK]}
