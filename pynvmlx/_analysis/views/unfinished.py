"""The kernels that were still running or queued when the recording ended, by name."""

from operator import iadd

import numpy as np

from pynvmlx._analysis.summary.scan import Accumulator, Batch, Scan
from pynvmlx._analysis.summary.view import Column, View
from pynvmlx._analysis.summary.workers import Slot, slots
from pynvmlx._base import shortening
from pynvmlx._model.arrays import longest_first
from pynvmlx._model.tables import Table, from_columns


class UnfinishedCounts(Accumulator):
    def __init__(self, scan: Scan) -> None:
        super().__init__(scan)
        self._count, self._processes = np.zeros((2, len(self.metadata.names)), np.int64)

    def gathers(self, *, is_again: bool) -> list[Slot] | None:
        return slots(self, _count=iadd, _processes=iadd)

    def add(self, batch: Batch) -> None:
        name_ids = batch.tables.rows["unfinished"]["name_id"]
        np.add.at(self._count, name_ids, 1)
        self._processes[name_ids] += 1  # Unlike add.at, this counts a repeated name once.

    def table(self) -> Table:
        rows = from_columns(name=self.metadata.names, count=self._count, processes=self._processes)
        return longest_first(rows[self._count > 0], "count")


VIEW = View(
    name="unfinished",
    key="unfinished",
    title="Unfinished kernels",
    about="running or queued at the end; their time is in no table",
    accumulator=UnfinishedCounts,
    columns=[
        Column("count", "Count", "count", is_summed=True),
        Column("processes", "Processes", "count"),
    ],
    label_forms=shortening.cpp_forms,
)
