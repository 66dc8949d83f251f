"""Mean hardware counter values during each kernel and range, by name."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.summary import pooling, ranges
from pynvmlx._analysis.work import Work
from pynvmlx._model.arrays import NEVER, Integers, groups, without_overlap
from pynvmlx._model.batches import Batches
from pynvmlx._model.intervals import Spans
from pynvmlx._model.samples import COUNTER_UNITS, counters_of, interval_starts
from pynvmlx._model.tables import Table, Tables

#: A kernel or a range that holds fewer whole samples is too short to measure.
_MIN_SAMPLES = 2
_TIMELINES_KEPT = 16


def _running_total(values: NDArray[Any]) -> NDArray[Any]:
    return np.concatenate([np.zeros((*values.shape[:-1], 1)), values.cumsum(axis=-1)], axis=-1)


class _Timeline:
    """One GPU's samples. Each covers the time since the previous sample."""

    def __init__(self, samples: Table, metrics: Sequence[str]) -> None:
        self.starts, self.ends = interval_starts(samples), np.array(samples["time_ns"])
        self.values = np.array([samples[metric] for metric in metrics])

    def within(self, starts: Integers, ends: Integers) -> tuple[Integers, Integers]:
        """For each span, return the index range of the samples that lie wholly inside it."""
        return np.searchsorted(self.starts, starts), np.searchsorted(self.ends, ends, side="right")

    def shared(self, part: slice, starts: Integers, ends: Integers) -> NDArray[np.bool_]:
        """For each sample in `part`, return whether more than one span overlaps it."""
        begun = np.searchsorted(np.sort(starts), self.ends[part])
        return begun - np.searchsorted(np.sort(ends), self.starts[part], side="right") > 1


class CounterTotals:
    """Mean counter values by `name_id`. Feed it either kernels or ranges."""

    def __init__(self, batches: Batches) -> None:
        self.metrics = counters_of(batches.metadata.rows["samples"])
        self._samples_of = batches.samples_of
        self._timelines: dict[int, _Timeline] = {}
        # For each metric: its integral over time, and the time for which it was known.
        self._sums = np.zeros((2, len(self.metrics), len(batches.metadata.names)))
        # The same from pooled samples, with the integral of the error between them. Only the named
        # counters are known to add up over kernels.
        self._pooled = np.zeros((3, *self._sums.shape[1:]))
        self._is_pooled = np.isin(self.metrics, list(COUNTER_UNITS))

    def add_kernels(self, work: Work) -> None:
        """Counters measure the whole GPU, so skip a sample that overlaps two kernels."""
        for device, members in groups(work.device[work.kernels]) if self.metrics else ():
            starts, ends = work.start_ns[work.kernels][members], work.end_ns[work.kernels][members]
            self._add(device, work.name_id[members], starts, ends, are_kernels=True)
            if device >= 0 and self._is_pooled.any():
                self._pool(device, work, work.name_id[members], (starts, ends))

    def add_ranges(self, batch: Tables, work: Work) -> None:
        """A range lasts from the start of its first work on a GPU to the end of its last."""
        if not self.metrics or (tree := ranges.tree_of(batch)) is None:
            return
        for device, members in groups(work.device):
            starts, ends = work.start_ns[members], work.end_ns[members]
            first, last = np.full(len(tree.ids), NEVER), np.full(len(tree.ids), -1)
            for owned, outer in tree.owners_of(work.range_id[members], work.launch_ns[members]):
                np.minimum.at(first, outer, starts[owned])
                np.maximum.at(last, outer, ends[owned])
            has_work = last >= 0
            self._add(device, tree.names[has_work], first[has_work], last[has_work])

    def columns(self, *, with_errors: bool = False) -> dict[str, NDArray[Any]]:
        """Return a column of means for each counter, and the time that they cover."""
        if not self.metrics:
            return {}
        is_whole = self._sums[1] > 0
        integrals, known_ns = np.where(is_whole, self._sums, self._pooled[::2])
        means, errors = [integrals, self._pooled[1]] / np.where(known_ns > 0, known_ns, np.nan)
        errors[is_whole] = np.nan
        sampled_ns = np.rint(known_ns.max(axis=0)).astype(np.int64)
        columns = dict(zip(self.metrics, means, strict=True)) | {"sampled_ns": sampled_ns}
        pooled = np.flatnonzero(self._is_pooled) if with_errors else ()
        return columns | {f"{self.metrics[at]}_error": errors[at] for at in pooled}

    def _pool(self, device: int, work: Work, name_ids: Integers, kernels: Spans) -> None:
        timeline, is_own = self._timeline(device), work.device[work.copies] == device
        copies = work.start_ns[work.copies][is_own], work.end_ns[work.copies][is_own]
        samples = timeline.starts, timeline.ends
        most = [100 if COUNTER_UNITS.get(name) == "%" else np.inf for name in self.metrics]
        for own in pooling.rates(samples, timeline.values, name_ids, kernels, copies):
            figures = own.means.clip(0, np.c_[most]), own.errors, np.ones_like(own.errors)
            sums = figures * own.known_ns * np.c_[self._is_pooled]
            np.add.at(self._pooled.T, own.name_ids, sums.T)

    def _timeline(self, device: int) -> _Timeline:
        if device not in self._timelines:
            if len(self._timelines) == _TIMELINES_KEPT:
                del self._timelines[next(iter(self._timelines))]
            self._timelines[device] = _Timeline(self._samples_of(device), self.metrics)
        return self._timelines[device]

    def _add(
        self,
        device: int,
        names: NDArray[Any],
        starts: Integers,
        ends: Integers,
        *,
        are_kernels: bool = False,
    ) -> None:
        if device < 0:
            return
        timeline = self._timeline(device)
        first, end = timeline.within(starts, ends)
        is_long = end - first >= _MIN_SAMPLES
        if not is_long.any():
            return
        names, first, end = names[is_long].astype(np.int64), first[is_long], end[is_long]
        part = slice(int(first.min()), int(end.max()))
        first, end = first - part.start, end - part.start
        values = timeline.values[:, part]
        counts = np.isfinite(values)
        if are_kernels:
            is_own = ~timeline.shared(part, starts, ends)
            counts &= is_own
            own = _running_total(is_own)
            end = np.where(own[end] - own[first] >= _MIN_SAMPLES, end, first)
        else:
            names, first, end = without_overlap(names, first, end)
        weights = counts * (timeline.ends[part] - timeline.starts[part]).astype(float)
        running = _running_total(np.array([np.where(counts, values, 0) * weights, weights]))
        np.add.at(self._sums.T, names, (running[..., end] - running[..., first]).T)
