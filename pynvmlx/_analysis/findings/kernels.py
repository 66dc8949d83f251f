"""What the checks of slow kernels share: kinds of kernel, counters, and the time to be saved."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.calltree.user_lines import UserLines
from pynvmlx._analysis.findings.lost_time import Intervals, make_intervals
from pynvmlx._analysis.work import Work
from pynvmlx._model.arrays import Integers, columns, groups
from pynvmlx._model.batches import Batches
from pynvmlx._model.samples import interval_starts, metrics_of
from pynvmlx._model.tables import Table, Tables

#: The `amount` of a slow kernel is the share of its time that a fix would leave, in millionths.
WHOLE = 10**6
_MIN_SAMPLES = 2


class Counter:
    """The sum of some hardware counters, on the GPUs of one host. Without them it is NaN."""

    def __init__(self, batches: Batches, *metrics: str) -> None:
        self._batches, self._metrics = batches, metrics
        self.is_sampled = set(metrics) <= set(metrics_of(batches.metadata.rows["samples"]))
        self._read: dict[int, tuple[Integers, Integers, NDArray[np.float64], float]] = {}

    def clear(self) -> None:
        self._read.clear()

    def during(self, work: Work, at: Integers, *, of_peak: bool = False) -> NDArray[np.float64]:
        """Average the samples that lie fully inside each kernel. NaN if there are too few.

        With `of_peak`, the result is a share of the GPU's highest sample.
        """
        means = np.full(len(at), np.nan)
        for device, members in groups(work.device[at]) if self.is_sampled else ():
            if device >= 0:
                starts, ends, sums, peak = self._of_device(device)
                first = np.searchsorted(starts, work.start_ns[at[members]])
                end = np.searchsorted(ends, work.end_ns[at[members]], side="right")
                counts = np.where(end - first >= _MIN_SAMPLES, end - first, np.nan)
                means[members] = (sums[end] - sums[first]) / counts / (peak if of_peak else 1)
        return means

    def _of_device(self, device: int) -> tuple[Integers, Integers, NDArray[np.float64], float]:
        if device not in self._read:
            samples = self._batches.samples_of(device)
            values = np.sum([samples[metric] for metric in self._metrics], axis=0)
            is_read = np.isfinite(values)
            times = interval_starts(samples)[is_read], samples["time_ns"][is_read]
            peak = float(values[is_read].max(initial=0)) or np.nan
            self._read[device] = *times, np.append(0, np.cumsum(values[is_read])), peak
        return self._read[device]


def hashed(*parts: NDArray[Any]) -> Integers:
    """Combine columns into one key for each row. The products wrap around."""
    keys = np.zeros(len(parts[0]), np.int64)
    for part in parts:
        keys += part
        keys *= 0x1E3779B97F4A7C15
        keys ^= keys >> 32
    return keys


def block_counts(kernels: Table) -> NDArray[np.float64]:
    """NaN for a graph that was traced as a whole, which has no grid."""
    x, y, z = columns([kernels], "grid_x grid_y grid_z")
    return np.where(x > 0, x.astype(float) * np.maximum(y, 1) * np.maximum(z, 1), np.nan)


def slow_kernels(
    batch: Tables, work: Work, lines: UserLines, at: Integers, remaining: Any = 0
) -> Intervals:
    """The kernels at these rows, with `name_id` as their `detail`. Autotuning is left out."""
    stack_ids = batch.rows["kernels"]["stack_id"][at]
    intervals = make_intervals(
        *(column[at] for column in (work.start_ns, work.end_ns, work.device)),
        launch_line=lines.of_stacks(stack_ids),
        detail=work.name_id[at],
        amount=np.rint(np.maximum(remaining, 0) * WHOLE),
    )
    is_compiling = lines.is_compiling(stack_ids)
    return intervals.take(~is_compiling) if is_compiling.any() else intervals
