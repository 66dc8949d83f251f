"""Exact statistics of durations by key, over more rows than fit in memory.

The median is the hard one. Counts of distinct durations give it, and for most kernels they are
few. But waits and ranges hardly ever repeat to the nanosecond, so past a limit neighbouring
durations share a bin. The caller then feeds the same rows again, and only those in each median's
bin are kept.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pynvmlx._model.arrays import Integers, run_starts
from pynvmlx._model.tables import Names, Table, from_columns

_MOST_BINS = 2**19
#: The significant bits of a duration that choose its bin, from the finest. None is all of them.
_PRECISIONS = (None, 11, 8, 5)


class _Bins(NamedTuple):
    """In order of key and then of value."""

    key: Integers
    least: Integers
    most: Integers
    rows: Integers


def _packed(keys: NDArray[Any], values: Integers) -> tuple[Integers, int] | None:
    """One integer that orders the pairs, if they fit: it sorts many times faster than two."""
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
    key, least, most, rows = (np.concatenate(column) for column in zip(*parts, strict=True))
    packed = _packed(key, least)
    order = np.argsort(packed[0], kind="stable") if packed else np.lexsort((least, key))
    key, least = key[order], least[order]
    # A float without its last bits names a bin whose width is in proportion to its value.
    cell = least if precision is None else least.astype(float).view(np.int64) >> (53 - precision)
    starts = run_starts(key, cell)
    most, rows = np.maximum.reduceat(most[order], starts), np.add.reduceat(rows[order], starts)
    return _Bins(key[starts], least[starts], most, rows)


class _Histogram:
    def __init__(self) -> None:
        self._parts: list[_Bins] = []
        self._level = 0
        self._held, self._allowed = 0, _MOST_BINS

    def add(self, keys: NDArray[Any], values: Integers) -> None:
        if len(keys) == 0:
            return
        if self._held > self._allowed:  # Before adding, so that a lone batch is never coarsened.
            self._shrink()
        self._parts.append(_distinct(keys, values))
        self._held += len(self._parts[-1].key)

    def _shrink(self) -> None:
        bins = self.bins()
        while len(bins.key) > _MOST_BINS and self._level + 1 < len(_PRECISIONS):
            self._level += 1
            bins = _merged([bins], _PRECISIONS[self._level])
        self._parts, self._held = [bins], len(bins.key)
        self._allowed = max(2 * self._held, _MOST_BINS)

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
        self.count, self.total, self._least, self._most = np.zeros((4, size), np.int64)
        self._median = np.full(size, -1, np.int64)
        # The durations among which an unknown median lies, and how many rows lie in and below them.
        self._low, self._high, self._within, self._below = np.zeros((4, size), np.int64)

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
            self._least[keys] = bins.least[starts]
            self._most[keys] = np.maximum.reduceat(bins.most, starts)
        # If a file changed between the passes, its medians stay unknown.
        is_same = found == self._within[keys]
        keys, starts = keys[is_same], starts[is_same]

        through = np.cumsum(bins.rows)
        before = through[starts] - bins.rows[starts] - self._below[keys]
        lower = np.searchsorted(through, before + (self.count[keys] - 1) // 2, side="right")
        upper = np.searchsorted(through, before + self.count[keys] // 2, side="right")
        # Two middle rows in different bins are the last of one and the first of the next.
        high, low = self._low[keys] + bins.most[lower], self._low[keys] + bins.least[upper]
        is_known = (lower != upper) | (low == high)
        self._median[keys[is_known]] = (low + high)[is_known] // 2
        self._high[:] = self._low - 1
        self._low[keys], self._high[keys] = low, np.where(is_known, low - 1, high)
        self._within[keys] = bins.rows[lower]
        self._below[keys] = through[lower] - bins.rows[lower] - before
        self.is_settled = bool(is_known.all())

    def table(self, names: Names, **more: NDArray[Any]) -> Table:
        """A row for every key, whether it was seen or not."""
        count, total = self.count, self.total
        is_seen = count > 0
        return from_columns(
            name=names,
            count=count,
            total_ns=total,
            mean_ns=np.where(is_seen, (total + count // 2) // np.maximum(count, 1), -1),
            median_ns=self._median,
            min_ns=np.where(is_seen, self._least, -1),
            max_ns=np.where(is_seen, self._most, -1),
            share=total * (100 / max(total.sum(), 1)),
            **more,
        )
