"""Attribute GPU work to the ranges that were open at its launch."""

from collections.abc import Iterator
from operator import iadd
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.summary.workers import Slot, slots
from pynvmlx._analysis.work import Work
from pynvmlx._model.arrays import NEVER, Integers, positions, run_starts
from pynvmlx._model.tables import Tables


def _open_ancestors(
    firsts: Integers, times: Integers, parents: Integers, ends: Integers
) -> Iterator[tuple[Integers, Integers]]:
    """Walk up from each range in `firsts`. Yield (query, range) for those open at its time.

    Ranges may overlap without nesting, so a chain of parents can be as long as the trace, with
    most of them already ended. From an ended range, jump to the next ancestor that ends later.
    """
    outliving = parents.copy()
    pending = np.flatnonzero(outliving >= 0)
    while len(pending := pending[ends[outliving[pending]] < ends[pending]]):
        outliving[pending] = outliving[outliving[pending]]
        pending = pending[outliving[pending] >= 0]
    queries, current = np.arange(len(firsts)), firsts
    while (goes_on := current >= 0).any():
        queries, current = queries[goes_on], current[goes_on]
        is_open = times[queries] <= ends[current]
        yield queries[is_open], current[is_open]
        current = np.where(is_open, parents[current], outliving[current])


def _all_open_until(parents: Integers, ends: Integers) -> Integers:
    """For each range, the earliest end of it and its ancestors."""
    until, above = ends.copy(), parents.copy()
    pending = np.flatnonzero(above >= 0)
    while len(pending):
        until[pending] = np.minimum(until[pending], until[above[pending]])
        above[pending] = above[above[pending]]
        pending = pending[above[pending] >= 0]
    return until


def _bundles(work: Work, ids: Integers, open_until: Integers) -> tuple[Integers, ...]:
    """Group consecutive work that the same ranges own. Return owner, launch, duration, count.

    A group is a run of work with one owner, during which no enclosing range ends. Nearly all
    work falls into long groups, which avoids a walk up from every kernel.
    """
    starts = run_starts(work.range_id)
    owners = positions(ids, work.range_id[starts])
    launched = np.maximum.reduceat(work.launch_ns, starts)
    is_mixed = (owners >= 0) & (launched > open_until[owners])
    if is_mixed.any():
        begins = np.repeat(is_mixed, np.diff(starts, append=len(work.range_id)))
        begins[starts] = True
        starts = np.flatnonzero(begins)
        owners = positions(ids, work.range_id[starts])
        launched = np.maximum.reduceat(work.launch_ns, starts)
    durations = np.add.reduceat(work.duration_ns, starts)
    counts = np.diff(starts, append=len(work.range_id))
    is_owned = owners >= 0
    return tuple(column[is_owned] for column in (owners, launched, durations, counts))


class RangeTree(NamedTuple):
    """One process's ranges, sorted by id. `parents` holds indices; a missing end is NEVER."""

    ids: Integers
    names: Integers
    starts: Integers
    ends: Integers
    parents: Integers
    #: Whether the range ended in this batch.
    is_closed: NDArray[np.bool_]

    def owners_of(
        self, range_ids: Integers, launched: Integers
    ) -> Iterator[tuple[Integers, Integers]]:
        """Yield indices into the work, each paired with a range that was open at its launch."""
        return _open_ancestors(positions(self.ids, range_ids), launched, self.parents, self.ends)


def tree_of(tables: Tables) -> RangeTree | None:
    own = tables.rows["ranges"]
    if len(own) + len(tables.other_ranges) == 0:
        return None
    ranges = np.concatenate([own, tables.other_ranges])
    ids, firsts = np.unique(ranges["id"], return_index=True)
    names, starts, ends, parents = (
        ranges[column][firsts] for column in ("name_id", "start_ns", "end_ns", "parent")
    )
    # A parent has a lower id than its child. Enforce that, so that a bad file cannot cause a loop.
    parents = np.where(parents < ids, positions(ids, parents), -1)
    is_closed = (ends >= 0) & (firsts < len(own))
    return RangeTree(ids, names, starts, np.where(ends < 0, NEVER, ends), parents, is_closed)


class RangeTotals:
    """Sums by row. Range ids are unique only in a process, so `add` takes one process.

    `row_of` has the row of each `name_id`, which is by default itself. A range whose row is -1 is
    ignored, so its own work is that of the range around it.
    """

    def __init__(self, size: int, row_of: Integers | None = None) -> None:
        self._row_of = np.arange(size) if row_of is None else row_of
        self._sums = np.zeros((6, size + 1), np.int64)  # The last column takes the row -1.
        self.count, self.gpu_ns, self.self_ns, self.wall_ns, self.launches = self._sums[:5, :-1]
        #: The part of `count` whose parent is in the same row, as when an overload calls another.
        self.redispatches = self._sums[5, :-1]

    def gathers(self) -> list[Slot]:
        return slots(self, _sums=iadd)

    def add(self, tables: Tables, work: Work) -> None:
        if (tree := tree_of(tables)) is None:
            return
        ids, names, starts, ends, parents, is_closed = tree
        names = self._row_of[names]
        count, gpu_ns, self_ns, wall_ns, launches, redispatches = self._sums

        # Work counts toward a name only at the outermost range of that name that is open, so that
        # recursion does not count it twice.
        same_name_end = np.full(len(ids), -1, np.int64)
        for inner, outer in _open_ancestors(parents, starts, parents, ends):
            same = names[inner] == names[outer]
            same_name_end[inner[same]] = np.maximum(same_name_end[inner[same]], ends[outer[same]])

        owners, launched, durations, counts = _bundles(work, ids, _all_open_until(parents, ends))
        innermost = names[owners]
        for bundles, outer in _open_ancestors(owners, launched, parents, ends):
            is_ignored = innermost[bundles] < 0
            innermost[bundles[is_ignored]] = names[outer[is_ignored]]
            is_outermost = launched[bundles] > same_name_end[outer]
            bundles, outer = bundles[is_outermost], outer[is_outermost]
            np.add.at(gpu_ns, names[outer], durations[bundles])
            np.add.at(launches, names[outer], counts[bundles])
        np.add.at(self_ns, innermost, durations)

        np.add.at(count, self._row_of[tables.rows["ranges"]["name_id"]], 1)
        np.add.at(redispatches, names[is_closed & (parents >= 0) & (names[parents] == names)], 1)
        uncovered = np.maximum(ends - np.maximum(same_name_end, starts), 0)
        np.add.at(wall_ns, names[is_closed], uncovered[is_closed])


def gpu_time_by_call(tables: Tables, work: Work) -> tuple[Integers, Integers]:
    """Return the ids of the batch's ranges, sorted, and the time of its work that each owns."""
    if (tree := tree_of(tables)) is None:
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    gpu_ns = np.zeros(len(tree.ids), np.int64)
    open_until = _all_open_until(tree.parents, tree.ends)
    owners, launched, durations, _ = _bundles(work, tree.ids, open_until)
    for bundles, outer in _open_ancestors(owners, launched, tree.parents, tree.ends):
        np.add.at(gpu_ns, outer, durations[bundles])
    return tree.ids, gpu_ns
