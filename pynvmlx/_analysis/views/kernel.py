"""GPU time by kernel name."""

from pynvmlx._analysis.diff import matching
from pynvmlx._analysis.summary.counters import CounterTotals
from pynvmlx._analysis.summary.scan import Batch, Scan
from pynvmlx._analysis.summary.timed import STATISTICS, Timed, TimedTotals
from pynvmlx._analysis.summary.view import DiffTable, View
from pynvmlx._base import shortening
from pynvmlx._model.tables import Table


class KernelTotals(TimedTotals):
    def __init__(self, scan: Scan) -> None:
        super().__init__(scan)
        self._counters = CounterTotals(scan.batches)

    def timed(self, batch: Batch) -> Timed:
        return batch.work.name_id, batch.work.duration_ns[batch.work.kernels]

    def add(self, batch: Batch) -> None:
        super().add(batch)
        self._counters.add_kernels(batch.work)

    def table(self) -> Table:
        return self.statistics(**self._counters.columns())


VIEW = View(
    name="kernel",
    key="kernels",
    title="Kernels",
    accumulator=KernelTotals,
    columns=STATISTICS,
    diff=[DiffTable("kernels", "Kernels", "Kernel {}", calls="count", match=matching.kernels)],
    if_empty="No finished kernel was recorded.",
    label_forms=shortening.cpp_forms,
)
