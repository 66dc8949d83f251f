"""Why a GPU's clocks were held back in each sample, and how much of the sample it computed for."""

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.busy import _covered_until
from pynvmlx._model.arrays import Integers
from pynvmlx._model.samples import interval_starts, metrics_of
from pynvmlx._model.tables import Table

REASONS = "clocks_event_reasons_active"
#: NVML's nvmlClocksEventReason bits that slow a GPU. A log of nvidia-smi may have a column of each.
BITS = {
    "sw_power_cap": 0x4,
    "hw_slowdown": 0x8,
    "sw_thermal_slowdown": 0x20,
    "hw_thermal_slowdown": 0x40,
    "hw_power_brake_slowdown": 0x80,
    "board_limit": 0x200,
    "reliability": 0x400,
}


def column(samples: Table, metric: str) -> NDArray[np.float64]:
    if metric not in metrics_of(samples):
        return np.full(len(samples), np.nan)
    return np.where(np.isfinite(samples[metric]), samples[metric], np.nan)


def reasons(samples: Table) -> Integers:
    """The bits of each sample, or -1 if they were not read."""
    masks, present = column(samples, REASONS), metrics_of(samples)
    names = {f"clocks_event_reasons_{name}": bit for name, bit in BITS.items()}
    if own := [bit * np.sign(samples[name]) for name, bit in names.items() if name in present]:
        masks = np.where(np.isnan(masks) & ~np.isnan(own).all(axis=0), np.nansum(own, 0), masks)
    return np.where((masks >= 0) & (masks < 2**53), masks, -1).astype(np.int64)


class BusyTime:
    """The time in which kernels ran in each of one GPU's samples."""

    def __init__(self, samples: Table) -> None:
        self.samples = samples
        self._starts, self._ends = interval_starts(samples), np.array(samples["time_ns"])
        self._sums = np.zeros(len(samples), np.int64)
        self._counted_until: dict[int, int] = {}

    def add(self, process: int, starts: Integers, ends: Integers) -> None:
        """Give it each process's kernels in order of time."""
        until = self._counted_until.get(process, 0)
        starts, ends = np.maximum(starts, until), np.maximum(ends, until)
        self._counted_until[process] = until = int(ends.max())
        part = slice(
            np.searchsorted(self._ends, starts.min()), np.searchsorted(self._starts, until)
        )
        edges = np.stack([self._starts[part], self._ends[part]])
        before, after = _covered_until(starts, ends, edges)
        self._sums[part] += after - before

    def ns(self) -> Integers:
        """Kernels of processes that take turns on a GPU seem to overlap."""
        found: Integers = np.minimum(self._sums, self._ends - self._starts)
        return found
