"""Statistics of each sampled metric on each GPU."""

import numpy as np

from pynvmlx._analysis.summary.scan import Accumulator, Scan
from pynvmlx._analysis.summary.view import Column, View
from pynvmlx._model.samples import STATISTICS, statistics
from pynvmlx._model.tables import Table


class SampleStatistics(Accumulator):
    needs_samples = True

    def __init__(self, scan: Scan) -> None:
        super().__init__(scan)
        self._rows: list[tuple[int, str, int, float, float, float]] = []

    def add_samples(self, device: int, samples: Table) -> None:
        self._rows += statistics(device, samples)

    def table(self) -> Table:
        return np.array(self._rows, STATISTICS)


VIEW = View(
    name="samples",
    key="samples",
    title="Samples",
    accumulator=SampleStatistics,
    columns=[
        Column("mean", "Mean", "metric"),
        Column("min", "Min", "metric"),
        Column("max", "Max", "metric"),
        Column("count", "Samples", "count", is_summed=True),
    ],
    if_empty="No samples were recorded. `pynvmlx record --hz` and `trace(hz=...)` take them.",
    top=lambda rows, count: rows,
)
