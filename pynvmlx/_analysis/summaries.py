"""Time by name."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pynvmlx._tables import WORK, Names, Table, Tables, from_columns

Integers = NDArray[np.int64]


def _longest_first(summary: Table) -> Table:
    return summary[np.argsort(-summary["total_ns"], kind="stable")]


def _sums(keys: NDArray[Any], values: NDArray[Any], size: int) -> Integers:
    """Exact, unlike bincount, whose weights are floats."""
    sums = np.zeros(size, np.int64)
    np.add.at(sums, keys, values)
    return sums


def _statistics(rows: Table, names: Names) -> Table:
    ids = np.ascontiguousarray(rows["name_id"])
    counts = np.bincount(ids, minlength=len(names)).astype(np.int64)
    used = np.flatnonzero(counts)
    counts = counts[used]
    # A stable sort of 16-bit keys is a radix sort, which takes linear time.
    order = np.argsort(ids.astype(np.uint16) if len(names) <= 2**16 else ids, kind="stable")
    durations = (rows["end_ns"] - rows["start_ns"])[order]
    ends = np.cumsum(counts)
    starts = ends - counts
    for start, end in zip(starts[counts > 1], ends[counts > 1], strict=True):
        durations[start:end].sort()
    totals = np.add.reduceat(durations, starts) if len(used) else counts
    return _longest_first(
        from_columns(
            name=names[used],
            count=counts,
            total_ns=totals,
            mean_ns=(totals + counts // 2) // counts,
            median_ns=(durations[starts + (counts - 1) // 2] + durations[starts + counts // 2])
            // 2,
            min_ns=durations[starts],
            max_ns=durations[ends - 1],
            share=totals * (100 / max(totals.sum(), 1)),
        )
    )


def _positions(sorted_ids: Integers, wanted: Integers) -> Integers:
    """Where each wanted id is, or -1."""
    if len(sorted_ids) == 0:
        return np.full(len(wanted), -1, np.int64)
    places = np.minimum(np.searchsorted(sorted_ids, wanted), len(sorted_ids) - 1)
    return np.where(sorted_ids[places] == wanted, places, -1)


def _open_ancestors(
    firsts: Integers, times: Integers, parents: Integers, ends: Integers
) -> Iterator[tuple[Integers, Integers]]:
    """Climb from each first range, and yield (climber, range) for those open at the climber's time.

    Ranges may overlap without nesting, so a chain of parents can be as long as the trace, with
    most of them long ended. From one that has ended, the climb jumps to the next that outlives it.
    """
    outliving = parents.copy()
    pending = np.flatnonzero(outliving >= 0)
    while len(pending := pending[ends[outliving[pending]] < ends[pending]]):
        outliving[pending] = outliving[outliving[pending]]
        pending = pending[outliving[pending] >= 0]
    climbers, places = np.arange(len(firsts)), firsts
    while (goes_on := places >= 0).any():
        climbers, places = climbers[goes_on], places[goes_on]
        is_open = times[climbers] <= ends[places]
        yield climbers[is_open], places[is_open]
        places = np.where(is_open, parents[places], outliving[places])


def _by_range(tables: Tables) -> Table:
    own = tables.rows["ranges"]
    ranges = np.concatenate([own, tables.other_ranges])
    ids, firsts = np.unique(ranges["id"], return_index=True)
    ranges = ranges[firsts]
    names = ranges["name_id"]
    parents = _positions(ids, ranges["parent"])
    ends = np.where(ranges["end_ns"] < 0, np.iinfo(np.int64).max, ranges["end_ns"])
    size = len(tables.names)

    def column(name: str) -> Integers:
        return np.concatenate([tables.rows[table][name] for table in WORK])

    owners = _positions(ids, column("range_id"))
    owned = owners >= 0
    owners, launched = owners[owned], column("launch_ns")[owned]
    durations = (column("end_ns") - column("start_ns"))[owned]
    self_ns = _sums(names[owners], durations, size)

    # Work counts toward a name only at the outermost range of that name that is open, so that
    # recursion does not count it twice.
    namesake_end = np.full(len(ranges), -1, np.int64)
    for inner, outer in _open_ancestors(parents, ranges["start_ns"], parents, ends):
        same = names[inner] == names[outer]
        namesake_end[inner[same]] = np.maximum(namesake_end[inner[same]], ends[outer[same]])

    total_ns, launches = np.zeros(size, np.int64), np.zeros(size, np.int64)
    for work, outer in _open_ancestors(owners, launched, parents, ends):
        counts = launched[work] > namesake_end[outer]
        np.add.at(total_ns, names[outer[counts]], durations[work[counts]])
        np.add.at(launches, names[outer[counts]], 1)

    count = np.bincount(own["name_id"], minlength=size).astype(np.int64)
    closed = own[own["end_ns"] >= 0]
    covered_until = np.maximum(namesake_end[_positions(ids, closed["id"])], closed["start_ns"])
    wall_ns = _sums(closed["name_id"], np.maximum(closed["end_ns"] - covered_until, 0), size)
    summary = from_columns(
        name=tables.names,
        count=count,
        total_ns=total_ns,
        self_ns=self_ns,
        wall_ns=wall_ns,
        launches=launches,
    )
    return _longest_first(summary[(count > 0) | (launches > 0)])


BY: dict[str, Callable[[Tables], Table]] = {
    "kernel": lambda tables: _statistics(tables.rows["kernels"], tables.names),
    "range": _by_range,
    "api": lambda tables: _statistics(tables.rows["api"], tables.names),
}
