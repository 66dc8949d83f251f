"""Statistics of each sampled metric on each GPU."""

import numpy as np

from pynvmlx._analysis.summary.scan import Accumulator
from pynvmlx._analysis.summary.view import Column, View
from pynvmlx._model.samples import metrics_of
from pynvmlx._model.tables import Table

_FIGURES = ("count", "i8"), ("mean", "f8"), ("min", "f8"), ("max", "f8")
_DTYPE = np.dtype([("device", "i4"), ("metric", "O"), *_FIGURES])


class SampleStatistics(Accumulator):
    needs_samples = True

    def summarize_samples(self, device: int, samples: Table) -> list[tuple[object, ...]]:
        rows: list[tuple[object, ...]] = []
        for metric in metrics_of(samples) if len(samples) else ():
            values = samples[metric][np.isfinite(samples[metric])]
            low, mean, high = np.nan, np.nan, np.nan
            if len(values):
                low, mean, high = values.min(), values.mean(), values.max()
            rows.append((device, metric, len(values), mean, low, high))
        return rows

    def table(self) -> Table:
        return np.array([row for rows in self.sampled for row in rows], _DTYPE)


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
