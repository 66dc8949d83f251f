"""Statistics of the GPU time that single calls of a range launched."""

import collections
from operator import ior

import numpy as np

from pynvmlx._analysis.summary.durations import Durations
from pynvmlx._analysis.summary.ranges import gpu_time_by_call
from pynvmlx._analysis.summary.scan import Batch
from pynvmlx._analysis.summary.workers import Slot, slots
from pynvmlx._model.arrays import positions
from pynvmlx._model.batches import ALL_TIME


class RangeCalls:
    """Feed every batch to `add` and call `end_pass`. Repeat both until that returns True.

    A call's work may lie in other batches than the call does. The first pass sums that part, which
    few calls have, and if there is any then the statistics start again.
    """

    def __init__(self, names: int) -> None:
        self.durations, self._is_first_pass = Durations(names), True
        #: By process, and then by the range's id.
        self._elsewhere: dict[int, collections.Counter[int]] = {}

    def gathers(self) -> list[Slot]:
        return self.durations.gathers() + slots(self, _elsewhere=ior)

    def add(self, batch: Batch) -> None:
        if self.durations.is_settled:
            return
        own, (ids, gpu_ns) = batch.tables.rows["ranges"], gpu_time_by_call(batch.tables, batch.work)
        rows = np.searchsorted(ids, own["id"])
        if self._is_first_pass and batch.window != ALL_TIME:
            is_other = gpu_ns > 0
            is_other[rows] = False
            if found := dict(zip(ids[is_other].tolist(), gpu_ns[is_other].tolist(), strict=True)):
                self._elsewhere.setdefault(batch.process, collections.Counter()).update(found)
        elif len(ids) and (elsewhere := self._elsewhere.get(batch.process)):
            at = positions(ids, np.fromiter(elsewhere, np.int64))
            gpu_ns[at[at >= 0]] += np.fromiter(elsewhere.values(), np.int64)[at >= 0]
        self.durations.add(own["name_id"], gpu_ns[rows])

    def end_pass(self) -> bool:
        if self._is_first_pass and self._elsewhere:
            self.durations = Durations(len(self.durations.count))
        elif not self.durations.is_settled:
            self.durations.settle()
        self._is_first_pass = False
        return self.durations.is_settled
