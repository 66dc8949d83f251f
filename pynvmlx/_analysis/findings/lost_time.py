"""Intervals in which a GPU loses time, and their totals, which stay small for a job of any size."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.calltree.user_lines import NO_LINE
from pynvmlx._model.arrays import NEVER, Integers

#: Something that happens fewer times than this is not part of a loop.
MIN_REPEATS = 5
_MAX_DENSE_KEYS = 2**20


class Intervals(NamedTuple):
    """Gaps, or slow kernels or copies, that have the same cause."""

    start_ns: Integers
    end_ns: Integers
    device: NDArray[Any]
    #: Indexes into `UserLines.frames`: the line of a launch, and the line that stack samples show.
    launch_line: NDArray[Any]
    sampled_line: NDArray[Any]
    #: The check chooses what these mean. The totals are grouped by `detail` (for example a
    #: `name_id`), and `amount` (for example bytes) is summed.
    detail: NDArray[Any]
    amount: NDArray[Any]

    def take(self, which: Any) -> "Intervals":
        return Intervals(*(column[which] for column in self))


def make_intervals(*starts_ends_devices: NDArray[Any], **columns: Any) -> Intervals:
    """Build intervals. An optional column may be given as a single value."""
    start_ns, end_ns, device = starts_ends_devices
    amount = np.full(len(device), columns.pop("amount", 0), np.int64)
    columns = {"launch_line": NO_LINE, "sampled_line": NO_LINE, "detail": -1} | columns
    full = {name: np.full(len(device), values, np.int32) for name, values in columns.items()}
    return Intervals(start_ns, end_ns, device, amount=amount, **full)


class Key(NamedTuple):
    #: The bit length of the lost time. It separates rare long intervals from the usual ones.
    magnitude: int
    launch_line: int
    sampled_line: int
    detail: int


class Example(NamedTuple):
    """One interval. `min` picks the one that lost the most time, and among those the earliest."""

    negative_lost_ns: int
    start_ns: int
    end_ns: int
    process: int


@dataclass
class Total:
    count: int = 0
    ns: int = 0
    amount: int = 0
    example: Example = Example(1, -1, -1, -1)  # noqa: RUF009

    def add(self, other: "Total") -> None:
        self.count += other.count
        self.ns += other.ns
        self.amount += other.amount
        self.example = min(self.example, other.example)


#: The time that one GPU lost to one cause.
LostTime = dict[Key, Total]


def total(parts: Iterable[Total]) -> Total:
    whole = Total()
    for part in parts:
        whole.add(part)
    return whole


def _compact(keys: Integers, size: int) -> tuple[Integers, int]:
    if size > _MAX_DENSE_KEYS:
        distinct, numbers = np.unique(keys, return_inverse=True)
        return numbers, len(distinct)
    ranks = np.cumsum(np.bincount(keys) > 0)
    return ranks[keys] - 1, int(ranks[-1])


def _group_ids(columns: list[NDArray[Any]]) -> tuple[Integers, int]:
    """Number the distinct rows from 0, and count them. This sorts only if the keys are sparse."""
    keys, size = np.zeros(len(columns[0]), np.int64), 1
    for column in columns:
        low = int(column.min())
        if (width := int(column.max()) - low + 1) > 1:
            if size * width > _MAX_DENSE_KEYS:
                keys, size = _compact(keys, size)
            keys, size = keys * width + (column - low), size * width
    return _compact(keys, size)


def accumulate(lost: LostTime, process: int, intervals: Intervals, lost_ns: Integers) -> None:
    if len(lost_ns) == 0:
        return
    magnitudes = np.frexp(lost_ns)[1]
    columns = [magnitudes, intervals.launch_line, intervals.sampled_line, intervals.detail]
    ids, size = _group_ids(columns)
    totals, amounts, longest = np.zeros((3, size), np.int64)
    np.add.at(totals, ids, lost_ns)
    np.add.at(amounts, ids, intervals.amount)
    np.maximum.at(longest, ids, lost_ns)
    # Choose the example of each group in the same way as `Example` orders them.
    best = np.flatnonzero(lost_ns == longest[ids])
    for times in intervals.start_ns, intervals.end_ns:
        earliest = np.full(size, NEVER)
        np.minimum.at(earliest, ids[best], times[best])
        best = best[times[best] == earliest[ids[best]]]
    rows = np.empty(size, np.intp)
    rows[ids[best]] = best
    keys = zip(*(column[rows].tolist() for column in columns), strict=True)
    figures = np.bincount(ids), totals, amounts, -longest
    table = np.column_stack([*figures, intervals.start_ns[rows], intervals.end_ns[rows]]).tolist()
    for key, (count, ns, amount, negative_ns, start, end) in zip(keys, table, strict=True):
        part = Total(count, ns, amount, Example(negative_ns, start, end, process))
        lost.setdefault(Key(*key), Total()).add(part)
