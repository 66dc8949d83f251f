"""Deduplicate the attributes of timeline events. Each event stores only the index of its kind."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.summary.families import range_families
from pynvmlx._analysis.summary.ranges import tree_of
from pynvmlx._analysis.views.api import ApiErrors
from pynvmlx._analysis.work import Work
from pynvmlx._model.arrays import Integers
from pynvmlx._model.tables import Names, Tables, from_columns

CATEGORIES = (
    *("kernel", "communication", "copy", "memset", "unfinished"),
    *("range", "unended", "api", "allocation", "free", "sample", "other_sample"),
)
#: The columns that index the call trees: that of the tables, and the flame graph's other tree.
NODES = ("node", "other_node")
#: `chain` indexes `Chains`. `drawn_at` says where an unfinished kernel is drawn: 0 its start,
#: 1 its launch, 2 its process's end.
ESSENTIAL = ("category", "name_id", *NODES, "stack_id", "chain", "drawn_at")
#: The attributes that only an event's details show.
DETAILS = (
    *("thread", "graph", "bytes", "src_kind", "dst_kind", "memory_kind"),
    *("grid_x", "grid_y", "grid_z", "block_x", "block_y", "block_z"),
    *("registers", "static_shared", "dynamic_shared", "status"),
)


class Numbering:
    """Gives equal rows the same number, counting from 0 in order of first appearance."""

    def __init__(self, columns: tuple[str, ...]) -> None:
        self._columns = columns
        self._numbers: dict[tuple[int, ...], int] = {}

    def __len__(self) -> int:
        return len(self._numbers)

    def of(self, size: int, given: Mapping[str, NDArray[Any] | int]) -> Integers:
        """A column that is not given is -1."""
        columns = [np.broadcast_to(given.get(name, -1), size) for name in self._columns]
        key, room = np.zeros(size, np.int64), 1
        for column in (column for column in columns if size and column.strides[0]):
            digits = column.astype(np.int64)
            digits -= digits.min()
            if not 0 <= digits.min() <= digits.max() < 2**31:
                digits = np.unique(column, return_inverse=True)[1]
            if room * (base := int(digits.max()) + 1) >= 2**62:
                key, room = np.unique(key, return_inverse=True)[1], size
            key, room = key * base + digits, room * base
        _, firsts, inverse = np.unique(key, return_index=True, return_inverse=True)
        rows = zip(*(column[firsts].tolist() for column in columns), strict=True)
        numbers = [self._numbers.setdefault(row, len(self._numbers)) for row in rows]
        return np.array(numbers, np.int64)[inverse]

    def columns(self) -> dict[str, Integers]:
        rows = np.array(list(self._numbers), np.int64).reshape(-1, len(self._columns))
        return dict(zip(self._columns, rows.T, strict=True))


class Chains(Numbering):
    """The names of the ranges that were open at a launch. A chain's `name_id` is the outermost."""

    def __init__(self) -> None:
        super().__init__(("inner", "name_id"))

    def of_work(self, batch: Tables, work: Work) -> Integers:
        chains = np.full(len(work.range_id), -1, np.int64)
        if tree := tree_of(batch):
            for rows, ranges in tree.owners_of(work.range_id, work.launch_ns):
                link = {"inner": chains[rows], "name_id": tree.names[ranges]}
                chains[rows] = self.of(len(rows), link)
        return chains


def failures(names: Names, statuses: Integers) -> Integers:
    """For each kind: 1 for a failed API call, 0 for one that succeeded, and otherwise -1."""
    errors = ApiErrors(names)
    errors.add(from_columns(name_id=np.arange(len(names)), status=statuses))
    return errors.columns()["failed"]


def families(range_names: Names) -> dict[str, Any]:
    """The possible families of ranges. web/families.js decides which apply in a selected span."""
    possible = range_families(dict.fromkeys(range_names, 1), processes=1)
    # Names with an id always merge. Numbered names merge only if each occurs once per process.
    by_id = range_families(dict.fromkeys(possible, 2), processes=1)
    return {
        "families": list(possible.items()),
        "numbered_families": sorted(set(possible.values()) - set(by_id.values())),
    }
