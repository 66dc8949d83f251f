"""GPU time and bytes of copies by direction, and of memsets."""

import re
from operator import iadd

import numpy as np

from pynvmlx._analysis.summary.scan import Batch, Scan
from pynvmlx._analysis.summary.timed import STATISTICS, Timed, TimedTotals
from pynvmlx._analysis.summary.view import Column, DiffTable, View
from pynvmlx._analysis.summary.workers import Slot, slots
from pynvmlx._model.tables import LABELS, Table, name_array

_KINDS = name_array(["unknown", *LABELS["direction"], "memset"])
_MEMSET = len(_KINDS) - 1


class CopyTotals(TimedTotals):
    def __init__(self, scan: Scan) -> None:
        super().__init__(scan, _KINDS)
        self._bytes = np.zeros(len(_KINDS), np.int64)

    def timed(self, batch: Batch) -> Timed:
        directions = batch.tables.rows["memcpys"]["direction"]
        known = np.where((directions > 0) & (directions < _MEMSET), directions, 0)
        kinds = np.concatenate([known, np.full(len(batch.tables.rows["memsets"]), _MEMSET)])
        return kinds, batch.work.duration_ns[batch.work.copies]

    def gathers(self, *, is_again: bool) -> list[Slot] | None:
        return self.durations.gathers() + ([] if is_again else slots(self, _bytes=iadd))

    def add(self, batch: Batch) -> None:
        super().add(batch)
        sizes = [batch.tables.rows[name]["bytes"] for name in ("memcpys", "memsets")]
        np.add.at(self._bytes, self.timed(batch)[0], np.concatenate(sizes))

    def table(self) -> Table:
        total_ns = np.where(self.durations.total, self.durations.total, np.nan)
        return self.statistics(bytes=self._bytes, bytes_per_s=self._bytes / total_ns * 1e9)


def _forms(kind: str) -> list[str]:
    """The padding makes all directions change to nvprof's HtoD and DtoH at the same width."""
    kind = kind.replace("_", " ")
    short = re.sub(
        r"(\w)\w* to (\w)\w*", lambda ends: f"{ends[1].upper()}to{ends[2].upper()}", kind
    )
    return [kind.ljust(max(map(len, _KINDS))), short]


VIEW = View(
    name="copy",
    key="copies",
    title="Copies and memsets",
    accumulator=CopyTotals,
    columns=[
        *STATISTICS,
        Column("bytes", "Size", "bytes", "the bytes of all calls together", is_summed=True),
        Column("bytes_per_s", "Throughput", "bytes/s"),
    ],
    diff=[DiffTable("copies", "Copies and memsets", "Copy {}", calls="count")],
    if_empty="No copies or memsets were recorded.",
    name_heading="Kind",
    label_forms=_forms,
)
