"""Fast operations on the columns, groups and intervals of large tables."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pynvmlx._model.frames import upward
from pynvmlx._model.tables import Table, Tables

Integers = NDArray[np.int64]
#: A time later than any other.
NEVER = int(np.iinfo(np.int64).max)
_BLOCK_ROWS = 4096


def run_starts(*columns: NDArray[Any]) -> NDArray[np.intp]:
    """Return the index of the first row of each run of equal rows."""
    differs = np.zeros(len(columns[0]), bool)
    differs[:1] = True
    for column in columns:
        differs[1:] |= column[1:] != column[:-1]
    return np.flatnonzero(differs)


def groups(keys: NDArray[Any]) -> Iterator[tuple[int, slice | NDArray[np.intp]]]:
    """Yield each distinct key, with an index that selects its rows in their original order.

    The keys come in ascending order if all are from 0 to 65,535, and otherwise in any order.
    """
    if len(keys) == 0:
        return
    keys = np.ascontiguousarray(keys)
    low, high = int(keys.min()), int(keys.max())
    if low == high:
        yield low, slice(None)
        return
    # A stable sort of 16-bit keys is a radix sort, which takes linear time.
    order = np.argsort(keys.astype(np.uint16) if high - low < 2**16 else keys, kind="stable")
    for members in np.split(order, run_starts(keys[order])[1:]):
        yield int(keys[members[0]]), members


def positions(sorted_ids: Integers, wanted: Integers) -> Integers:
    """Return the index of each wanted id in `sorted_ids`, or -1."""
    if len(sorted_ids) == 0:
        return np.full(len(wanted), -1, np.int64)
    indices = np.minimum(np.searchsorted(sorted_ids, wanted), len(sorted_ids) - 1)
    return np.where(sorted_ids[indices] == wanted, indices, -1)


def longest_first(table: Table, column: str = "total_ns") -> Table:
    return table[np.argsort(-table[column], kind="stable")]


def columns(tables: Sequence[Table], names: str) -> list[NDArray[Any]]:
    """Return contiguous copies of the named columns, concatenated over the tables.

    Rows are wide, so copying one column reads the whole table from memory. Copying block by block
    lets the other columns come from the CPU cache.
    """
    size = sum(map(len, tables))
    copies = {name: np.empty(size, tables[0].dtype[name]) for name in names.split()}
    done = 0
    for table in tables:
        for start in range(0, len(table), _BLOCK_ROWS):
            block = table[start : start + _BLOCK_ROWS]
            for name, copy in copies.items():
                copy[done : done + len(block)] = block[name]
            done += len(block)
    return list(copies.values())


def union(starts: Integers, ends: Integers) -> tuple[Integers, Integers]:
    """Merge intervals into sorted, disjoint ones that cover the same time."""
    if not (starts[1:] > ends[:-1]).all():  # Work on one stream is already disjoint.
        # Which end belongs to which start makes no difference to the time that is covered.
        starts, ends = np.sort(starts, kind="stable"), np.sort(ends, kind="stable")
        is_edge = np.ones(len(starts) + 1, bool)
        is_edge[1:-1] = starts[1:] > ends[:-1]
        starts, ends = starts[is_edge[:-1]], ends[is_edge[1:]]
    return starts, ends


def without_overlap(keys: Integers, starts: Integers, ends: Integers) -> Integers:
    """Sort the spans, and cut from each what an earlier one of its key has covered."""
    order = np.lexsort((starts, keys))
    keys, starts, ends = keys[order], starts[order], ends[order]
    is_first = np.diff(keys, prepend=-1) > 0
    # Ranks of the ends, raised for each key, let one running maximum serve all keys.
    distinct, ranks = np.unique(ends, return_inverse=True)
    raised = np.cumsum(is_first) * len(distinct)
    reach = distinct[np.maximum.accumulate(ranks + raised) - raised]
    return np.array([keys, np.where(is_first, starts, starts.clip(np.roll(reach, 1))), reach])


def frames_of(tables: Tables, stack_id: int) -> Table:
    """Return the frames of one stack, from the innermost outward."""
    stacks = tables.rows["stacks"]
    nodes = list(upward(stacks["parent"].data, stack_id))
    return tables.rows["frames"].take(stacks["frame"][nodes])


def nearest(
    stacks: NDArray[Any], is_wanted: NDArray[np.bool_], stack_ids: NDArray[Any]
) -> Integers:
    """Return the innermost wanted frame of each stack, or -1. `is_wanted` has a value per frame."""
    if not is_wanted.any():
        return np.full(len(stack_ids), -1, np.int64)
    current, which = np.unique(stack_ids, return_inverse=True)
    found, pending = np.full(len(current), -1, np.int64), np.arange(len(current))
    while len(pending := pending[current[pending] >= 0]):
        rows = stacks[current[pending]]
        is_found = is_wanted[rows["frame"]]
        found[pending[is_found]] = rows["frame"][is_found]
        current[pending] = np.where(is_found, -1, rows["parent"])
    return found[which]
