"""A job a piece at a time, so that one of any size can be reported or exported."""

import dataclasses
from typing import Protocol

from pynvmlx import _tables
from pynvmlx._tables import Table, Tables

#: The tables whose rows each belong to a process.
OF_A_PROCESS = ("kernels", "memcpys", "memsets", "unfinished", "api", "ranges", "allocations")


class Pieces(Protocol):
    """In every piece `process`, `device` and `name_id` index the outline's tables."""

    @property
    def outline(self) -> Tables:
        """The span, `processes`, `devices`, names, losses, job and notes, with no other rows.

        Reading a piece may find damage, so the losses and notes are final only after the last.
        """

    def of_process(self, process: int) -> Tables:
        """The outline with one process's rows, and that process's own span. It has no samples."""

    def samples_of(self, device: int) -> Table:
        """One GPU's samples, in order of time."""


class InMemory:
    """The pieces of tables that are all there already."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        rows = {name: _tables.empty(name) for name in OF_A_PROCESS}
        rows["samples"] = tables.rows["samples"][:0]
        self.outline = dataclasses.replace(
            tables, rows=tables.rows | rows, other_ranges=_tables.empty("ranges")
        )

    def of_process(self, process: int) -> Tables:
        def own(rows: Table) -> Table:
            is_own = rows["process"] == process
            return rows if is_own.all() else rows[is_own]

        rows = {name: own(self._tables.rows[name]) for name in OF_A_PROCESS}
        return with_rows(self.outline, process, rows, own(self._tables.other_ranges))

    def samples_of(self, device: int) -> Table:
        samples = self._tables.rows["samples"]
        own: Table = samples[samples["device"] == device]
        return own


def with_rows(outline: Tables, process: int, rows: dict[str, Table], other_ranges: Table) -> Tables:
    start_ns, end_ns = outline.rows["processes"][["start_ns", "end_ns"]][process].tolist()
    return dataclasses.replace(
        outline,
        start_ns=start_ns,
        end_ns=end_ns,
        rows=outline.rows | rows,
        other_ranges=other_ranges,
    )
