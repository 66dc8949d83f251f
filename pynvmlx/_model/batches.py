"""Read a job in batches of rows, so that one of any size can be reported or exported."""

import dataclasses
from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from pynvmlx._model import schema
from pynvmlx._model.arrays import NEVER, groups
from pynvmlx._model.tables import Table, Tables, empty

#: The tables whose rows each belong to a process.
OF_A_PROCESS = tuple(schema.RECORDED)

#: A start and an end, in nanoseconds.
Window = tuple[int, int]
ALL_TIME = -NEVER, NEVER


class Batches(Protocol):
    """In every batch, `process`, `device`, `name_id` and `stack_id` index the metadata's tables."""

    @property
    def metadata(self) -> Tables:
        """Everything but the recorded rows and the samples.

        Reading a batch may find damage, so the losses and notes are final only after the last one.
        """

    def cuts(self, processes: Sequence[int]) -> list[int]:
        """The sorted times that split these processes' rows into windows that fit in memory."""

    def of_process(self, process: int, window: Window = ALL_TIME) -> Tables:
        """The metadata with one process's rows and time span, but no samples.

        A window between two cuts has the rows that start in it. The first also has `unfinished`.
        """

    def samples_of(self, device: int) -> Table:
        """One GPU's samples, in order of time."""


class InMemory:
    """The batches of tables that are already in memory."""

    def __init__(self, tables: Tables) -> None:
        self._rows = tables.rows | {"other_ranges": tables.other_ranges}
        self._members: dict[str, dict[int, slice | NDArray[np.intp]]] = {}
        rows = {name: empty(name) for name in OF_A_PROCESS}
        rows["samples"] = tables.rows["samples"][:0]
        self.metadata = dataclasses.replace(
            tables, rows=tables.rows | rows, other_ranges=empty("ranges")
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
