"""Rows by key, in time that grows with the rows and not with rows times keys."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pynvmlx._tables import Table

Integers = NDArray[np.int64]
NEVER = int(np.iinfo(np.int64).max)


def run_starts(*columns: NDArray[Any]) -> NDArray[np.intp]:
    """The rows that differ from the one before in any of the columns, and the first."""
    differs = np.zeros(len(columns[0]), bool)
    differs[:1] = True
    for column in columns:
        differs[1:] |= column[1:] != column[:-1]
    return np.flatnonzero(differs)


def groups(keys: NDArray[Any]) -> Iterator[tuple[int, slice | NDArray[np.intp]]]:
    """Each key, with an index that picks its rows in their order."""
    if len(keys) == 0:
        return
    keys = np.ascontiguousarray(keys)
    least, most = int(keys.min()), int(keys.max())
    if least == most:
        yield least, slice(None)
        return
    # A stable sort of 16-bit keys is a radix sort, which takes linear time.
    order = np.argsort(keys.astype(np.uint16) if most - least < 2**16 else keys, kind="stable")
    for members in np.split(order, run_starts(keys[order])[1:]):
        yield int(keys[members[0]]), members


def positions(sorted_ids: Integers, wanted: Integers) -> Integers:
    """Where each wanted id is, or -1."""
    if len(sorted_ids) == 0:
        return np.full(len(wanted), -1, np.int64)
    places = np.minimum(np.searchsorted(sorted_ids, wanted), len(sorted_ids) - 1)
    return np.where(sorted_ids[places] == wanted, places, -1)


def longest_first(table: Table, column: str = "total_ns") -> Table:
    return table[np.argsort(-table[column], kind="stable")]
