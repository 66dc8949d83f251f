"""Downsample millions of readings or time spans to the pixel columns of a plot."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from pynvmlx._model.arrays import Integers, union

Floats = NDArray[np.float64]
#: Whether a reading describes one moment, the interval before its time, or the one after.
Extent = Literal["moment", "before", "after"]


class Readings:
    """One metric of one GPU. `is_first` marks the rows that follow a missed tick."""

    def __init__(
        self, times: Floats, values: Floats, is_first: NDArray[np.bool_], extent: Extent
    ) -> None:
        is_known = np.isfinite(values)
        self._extent, self._times, self._values = extent, times, values
        self._is_first = is_first | np.append(True, ~is_known[:-1])
        self._period = float(np.median(np.diff(times[:1000]))) if len(times) > 1 else 0
        if not is_known.all():
            self._times, self._values = times[is_known], values[is_known]
            self._is_first = self._is_first[is_known]

    def __len__(self) -> int:
        return len(self._times)

    @property
    def least(self) -> float:
        return float(self._values.min())

    @property
    def most(self) -> float:
        return float(self._values.max())

    @property
    def span(self) -> tuple[float, float]:
        first, last = self._times[[0, -1]].tolist()
        return first, last + self._period * (self._extent == "after")

    def line(self, first: float, last: float, columns: int) -> tuple[Floats, Floats]:
        """Return the visible points, with NaN at each gap. Each column keeps its min and max."""
        begin, end = np.searchsorted(self._times, [first, last])
        seen = slice(max(begin - 1, 0), end + 1)
        times, values, is_first = self._times[seen], self._values[seen], self._is_first[seen]
        if len(times) > 2 * columns:
            edges = np.searchsorted(times, np.linspace(first, last, columns + 1))
            starts = np.unique(np.append(0, edges[edges < len(times)]))
            ends = np.append(starts[1:], len(times)) - 1
            least, most = (pick.reduceat(values, starts) for pick in (np.minimum, np.maximum))
            middles = (times[starts] + times[ends]) / 2
            x = np.stack([times[starts], middles, middles, times[ends]], axis=1)
            y = np.stack([values[starts], least, most, values[ends]], axis=1)
            is_first = is_first[starts]
        elif self._extent == "moment" or not len(times):
            x, y = times[:, None], values[:, None]
        else:
            x, y = self._intervals(times, is_first), np.stack([values, values], axis=1)
        gaps = np.flatnonzero(is_first[1:]) * x.shape[1] + x.shape[1]
        return np.insert(x.ravel(), gaps, np.nan), np.insert(y.ravel(), gaps, np.nan)

    def _intervals(self, times: Floats, is_first: NDArray[np.bool_]) -> Floats:
        lengths = np.where(is_first[1:], self._period, np.diff(times))
        if self._extent == "before":
            return np.stack([times - np.append(self._period, lengths), times], axis=1)
        return np.stack([times, times + np.append(lengths, self._period)], axis=1)


def alone(x: Floats) -> list[int]:
    """Return the indices of isolated points, which a line alone would not show."""
    padded = np.concatenate([[np.nan], x, [np.nan]])
    gaps = np.flatnonzero(np.isnan(padded))
    firsts, lasts = gaps[:-1] + 1, gaps[1:] - 1
    return [int(place) - 1 for place in firsts[padded[firsts] == padded[lasts]]]


class Spans:
    """Spans of time in nanoseconds, which may overlap."""

    def __init__(self, starts: Integers, ends: Integers) -> None:
        self._starts, self._ends = starts, ends
        # Widen a span of zero length, so that it is visible.
        first, last = union(starts, np.maximum(ends, starts + 1))
        covered = np.cumsum(last - first)
        self._times = np.stack([first, last], axis=1).ravel().astype(np.float64)
        self._covered = np.stack([covered - (last - first), covered], axis=1).ravel() * 1.0

    def within(self, first: float, last: float) -> tuple[Integers, Integers]:
        is_seen = (self._ends >= first) & (self._starts <= last)
        return self._starts[is_seen], self._ends[is_seen]

    def shares(self, edges: Floats) -> Floats:
        """Return the fraction of each pixel column that the spans cover."""
        return np.asarray(np.diff(np.interp(edges, self._times, self._covered)) / np.diff(edges))
