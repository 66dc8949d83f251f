"""A job a piece at a time, so that one of any size can be reported or exported."""

import dataclasses
from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from pynvmlx._model import tables as _tables
from pynvmlx._model.arrays import NEVER, groups
from pynvmlx._model.tables import Table, Tables

#: The tables whose rows each belong to a process.
OF_A_PROCESS = (
    *_tables.WORK,
    *("unfinished", "api", "ranges", "allocations", "stack_samples", "pc_samples"),
)

#: From one time up to another.
Window = tuple[int, int]
ALL_TIME = -NEVER, NEVER


class Batches(Protocol):
    """In every piece `process`, `device`, `name_id` and `stack_id` index the outline's tables."""

    @property
    def metadata(self) -> Tables:
        """The span, the tables that others index, names, losses, job and notes; no other rows.

        Reading a piece may find damage, so the losses and notes are final only after the last.
        """

    def cuts(self, processes: Sequence[int]) -> list[int]:
        """The times, in order, that part these processes' rows into stretches of a handy size."""

    def of_process(self, process: int, window: Window = ALL_TIME) -> Tables:
        """The outline with one process's rows, and that process's own span. It has no samples.

        Of a stretch between cuts it has the rows that start in it; the first has `unfinished`.
        """

    def samples_of(self, device: int) -> Table:
        """One GPU's samples, in order of time."""


class InMemory:
    """The pieces of tables that are all there already."""

    def __init__(self, tables: Tables) -> None:
        self._rows = tables.rows | {"other_ranges": tables.other_ranges}
        self._members: dict[str, dict[int, slice | NDArray[np.intp]]] = {}
        rows = {name: _tables.empty(name) for name in OF_A_PROCESS}
        rows["samples"] = tables.rows["samples"][:0]
        self.metadata = dataclasses.replace(
            tables, rows=tables.rows | rows, other_ranges=_tables.empty("ranges")
        )

    def cuts(self, processes: Sequence[int]) -> list[int]:
        return []

    def of_process(self, process: int, window: Window = ALL_TIME) -> Tables:
        rows = {name: self._own(name, "process", process) for name in OF_A_PROCESS}
        return with_rows(
            self.metadata, process, rows, self._own("other_ranges", "process", process)
        )

    def samples_of(self, device: int) -> Table:
        return self._own("samples", "device", device)

    def _own(self, name: str, column: str, key: int) -> Table:
        rows = self._rows[name]
        if name not in self._members:
            self._members[name] = dict(groups(rows[column]))
        return rows[self._members[name].get(key, slice(0))]


def with_rows(
    metadata: Tables, process: int, rows: dict[str, Table], other_ranges: Table
) -> Tables:
    start_ns, end_ns = metadata.rows["processes"][["start_ns", "end_ns"]][process].tolist()
    return dataclasses.replace(
        metadata,
        start_ns=start_ns,
        end_ns=end_ns,
        rows=metadata.rows | rows,
        other_ranges=other_ranges,
    )
