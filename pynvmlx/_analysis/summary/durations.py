"""Exact statistics of durations by key, over more rows than fit in memory.

The median is the hard one. Counts of distinct durations give it, and for most kernels they are
few. But waits and ranges hardly ever repeat to the nanosecond, so past a limit neighbouring
durations share a bin. The caller then feeds the same rows again, and only those in each median's
bin are kept.
"""

from operator import iadd
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.summary.workers import Slot, slots
from pynvmlx._model.arrays import Integers, run_starts
from pynvmlx._model.tables import Names, Table, from_columns

_MAX_BINS = 2**19
#: How many significant bits of a duration choose its bin, finest first. None means all.
_PRECISIONS = (None, 11, 8, 5)


class _Bins(NamedTuple):
    """Histogram bins, sorted by key and then by value."""

    key: Integers
    lowest: Integers
    highest: Integers
    rows: Integers


def _packed(keys: NDArray[Any], values: Integers) -> tuple[Integers, int] | None:
    """Pack each pair into one integer if it fits, which sorts many times faster."""
    bits = int(values.max()).bit_length()
    if values.min() < 0 or bits + int(keys.max()).bit_length() > 63:
        return None
    pairs = keys.astype(np.int64)
    pairs <<= bits
    pairs |= values
    return pairs, bits


def _distinct(keys: NDArray[Any], values: Integers) -> _Bins:
    if (packed := _packed(keys, values)) is None:
        return _merged([_Bins(keys.astype(np.int64), values, values, np.ones_like(values))], None)
    pairs, bits = packed
    pairs.sort()
    starts = run_starts(pairs)
    pairs = pairs[starts]
    distinct = pairs & ((1 << bits) - 1)
    return _Bins(pairs >> bits, distinct, distinct, np.diff(starts, append=len(keys)))


def _merged(parts: list[_Bins], precision: int | None) -> _Bins:
    key, lowest, highest, rows = (np.concatenate(column) for column in zip(*parts, strict=True))
    packed = _packed(key, lowest)
    order = np.argsort(packed[0], kind="stable") if packed else np.lexsort((lowest, key))
    key, lowest = key[order], lowest[order]
    # Dropping a float's low bits gives bins whose width is proportional to their value.
    cell = lowest if precision is None else lowest.astype(float).view(np.int64) >> (53 - precision)
    starts = run_starts(key, cell)
    highest = np.maximum.reduceat(highest[order], starts)
    rows = np.add.reduceat(rows[order], starts)
    return _Bins(key[starts], lowest[starts], highest, rows)


class _Histogram:
    def __init__(self) -> None:
        self._parts: list[_Bins] = []
        self._level = 0
        self._held, self._allowed = 0, _MAX_BINS

    def add(self, keys: NDArray[Any], values: Integers) -> None:
        if len(keys) == 0:
            return
        if self._held > self._allowed:  # Before adding, so that a lone batch is never coarsened.
            self._shrink()
        self._parts.append(_distinct(keys, values))
        self._held += len(self._parts[-1].key)

    def join(self, other: "_Histogram") -> "_Histogram":
        self._parts += other._parts
        self._level, self._held = max(self._level, other._level), self._held + other._held
        if self._held > self._allowed:
            self._shrink()
        return self

    def _shrink(self) -> None:
        bins = self.bins()
        while len(bins.key) > _MAX_BINS and self._level + 1 < len(_PRECISIONS):
            self._level += 1
            bins = _merged([bins], _PRECISIONS[self._level])
        self._parts, self._held = [bins], len(bins.key)
        self._allowed = max(2 * self._held, _MAX_BINS)

    def bins(self) -> _Bins:
        if not self._parts:
            return _Bins(*np.empty((4, 0), np.int64))
        if len(self._parts) == 1:
            return self._parts[0]
        return _merged(self._parts, _PRECISIONS[self._level])


class Durations:
    """Feed every row to `add` and call `settle`. Repeat both until `is_settled`.

    Keys are from 0 up to `size`.
    """

    def __init__(self, size: int) -> None:
        self.is_settled = False
        self._is_first_pass = True
        self._histogram = _Histogram()
        self.count, self.total, self._lowest, self._highest = np.zeros((4, size), np.int64)
        self._median = np.full(size, -1, np.int64)
        # The bounds of each unknown median, and the number of rows within and below them.
        self._low, self._high, self._within, self._below = np.zeros((4, size), np.int64)

    def gathers(self) -> list[Slot]:
        totals = slots(self, total=iadd) if self._is_first_pass else []
        return totals + slots(self, _histogram=_Histogram.join)

    def add(self, keys: NDArray[Any], durations: Integers) -> None:
        if self._is_first_pass:
            np.add.at(self.total, keys, durations)
            self._histogram.add(keys, durations)
        elif not self.is_settled:
            offsets = durations - self._low[keys]
            is_near = (offsets >= 0) & (durations <= self._high[keys])
            self._histogram.add(keys[is_near], offsets[is_near])

    def settle(self) -> None:
        bins, self._histogram = self._histogram.bins(), _Histogram()
        starts = run_starts(bins.key)
        keys, found = bins.key[starts], np.add.reduceat(bins.rows, starts)
        if self._is_first_pass:
            self._is_first_pass = False
            self.count[keys] = self._within[keys] = found
            self._lowest[keys] = bins.lowest[starts]
            self._highest[keys] = np.maximum.reduceat(bins.highest, starts)
        # If a file changed between the passes, its medians stay unknown.
        is_same = found == self._within[keys]
        keys, starts = keys[is_same], starts[is_same]

        through = np.cumsum(bins.rows)
        before = through[starts] - bins.rows[starts] - self._below[keys]
        lower = np.searchsorted(through, before + (self.count[keys] - 1) // 2, side="right")
        upper = np.searchsorted(through, before + self.count[keys] // 2, side="right")
        # Two middle rows in different bins are the last of one and the first of the next.
        high, low = self._low[keys] + bins.highest[lower], self._low[keys] + bins.lowest[upper]
        is_known = (lower != upper) | (low == high)
        self._median[keys[is_known]] = (low + high)[is_known] // 2
        self._high[:] = self._low - 1
        self._low[keys], self._high[keys] = low, np.where(is_known, low - 1, high)
        self._within[keys] = bins.rows[lower]
        self._below[keys] = through[lower] - bins.rows[lower] - before
        self.is_settled = bool(is_known.all())

    def table(self, names: Names, **more: NDArray[Any]) -> Table:
        """Return a row for every key, including those that never occurred."""
        count, total = self.count, self.total
        is_seen = count > 0
        return from_columns(
            name=names,
            count=count,
            total_ns=total,
            mean_ns=np.where(is_seen, (total + count // 2) // np.maximum(count, 1), -1),
            median_ns=self._median,
            min_ns=np.where(is_seen, self._lowest, -1),
            max_ns=np.where(is_seen, self._highest, -1),
            share=total * (100 / max(total.sum(), 1)),
            **more,
        )
