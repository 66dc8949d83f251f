"""The sums behind a report's tables, which outlive the pieces that they are made from."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.api_errors import ApiErrors
from pynvmlx._analysis.counters import CounterTotals
from pynvmlx._analysis.durations import Durations
from pynvmlx._analysis.gpus import GpuTotals
from pynvmlx._analysis.grouping import Integers, longest_first
from pynvmlx._analysis.processes import ProcessTotals
from pynvmlx._analysis.ranges import RangeTotals
from pynvmlx._analysis.work import Communication, Work, columns
from pynvmlx._pieces import Pieces
from pynvmlx._tables import LABELS, Table, Tables, from_columns, name_array

_COPY_NAMES = name_array(["unknown", *LABELS["direction"], "memset"])


def _copy_kinds(piece: Tables) -> NDArray[Any]:
    """Indices into `_COPY_NAMES`, of the copies and then the memsets."""
    directions, memset = piece.rows["memcpys"]["direction"], len(_COPY_NAMES) - 1
    known = np.where((directions > 0) & (directions < memset), directions, 0)
    return np.concatenate([known, np.full(len(piece.rows["memsets"]), memset)])


def _timed(table: str, piece: Tables, work: Work) -> tuple[NDArray[Any], Integers]:
    """The keys and durations that go into one of the tables of statistics."""
    if table == "kernels":
        return work.name_id, work.duration_ns[work.kernels]
    if table == "copies":
        return _copy_kinds(piece), work.duration_ns[work.copies]
    name_ids, starts, ends = columns([piece.rows[table]], "name_id start_ns end_ns")
    has_ended = ends >= 0
    return name_ids[has_ended], (ends - starts)[has_ended]


class Totals:
    """None of it refers to a piece's rows."""

    def __init__(self, pieces: Pieces, wanted: Collection[str]) -> None:
        outline = pieces.outline
        self._outline, self._wanted = outline, wanted
        names = len(outline.names)
        sizes = {"kernels": names, "copies": len(_COPY_NAMES), "api": names, "ranges": names}
        self._durations = {name: Durations(sizes[name]) for name in sizes if name in wanted}
        self._communication = Communication(outline.names)
        self._ranges, self._errors = RangeTotals(names), ApiErrors(outline.names)
        self._counters = CounterTotals(outline, pieces.samples_of)
        self._processes = ProcessTotals(outline.rows["processes"])
        self._bytes = np.zeros(len(_COPY_NAMES), np.int64)
        self._unfinished = np.zeros((2, names), np.int64)
        self.gpus = GpuTotals(outline)
        self.launches = 0
        self.knows_launches = self.has_allocations = False

    def add(self, process: int, piece: Tables, next_ns: int) -> Work:
        work = self.add_durations(piece)
        unfinished = piece.rows["unfinished"]["name_id"]
        self.launches += len(work.duration_ns) + len(unfinished)
        if not self.knows_launches:
            self.knows_launches = bool((work.launch_ns >= 0).any() or (work.range_id >= 0).any())
        self.has_allocations |= len(piece.rows["allocations"]) > 0
        np.add.at(self._unfinished[0], unfinished, 1)
        self._unfinished[1, unfinished] += 1  # Once for a name, however often it occurs.
        sizes = np.concatenate([piece.rows[name]["bytes"] for name in ("memcpys", "memsets")])
        np.add.at(self._bytes, _copy_kinds(piece), sizes)
        self._processes.add(process, work)
        self.gpus.count(piece, work)
        if "devices" in self._wanted:
            self.gpus.cover(piece, work, next_ns)
        if "ranges" in self._wanted:
            self._ranges.add(piece, work)
            self._counters.add_ranges(piece, work)
        if "api" in self._wanted:
            self._errors.add(piece.rows["api"])
        if "kernels" in self._wanted:
            self._counters.add_kernels(work)
        return work

    def add_durations(self, piece: Tables) -> Work:
        work = Work(piece, self._communication)
        for table, durations in self._durations.items():
            if not durations.is_settled:
                durations.add(*_timed(table, piece, work))
        return work

    @property
    def kernel_ns(self) -> Integers:
        """The time of each `name_id`."""
        return self._durations["kernels"].total

    def settle(self) -> bool:
        """Whether every median is known. If not, `add_durations` needs all the pieces again."""
        for durations in self._durations.values():
            if not durations.is_settled:
                durations.settle()
        return all(durations.is_settled for durations in self._durations.values())

    def _statistics(self, table: str) -> Table:
        durations, names = self._durations[table], self._outline.names
        is_shown = durations.count > 0
        if table == "copies":
            rate = np.full(len(_COPY_NAMES), np.nan)
            rows = durations.table(_COPY_NAMES, bytes=self._bytes, bytes_per_s=rate)
            rows["bytes_per_s"] = (
                self._bytes / np.where(rows["total_ns"], rows["total_ns"], rate) * 1e9
            )
        elif table == "ranges":
            owned = self._ranges
            unended = owned.count - durations.count
            rows = durations.table(
                names,
                gpu_ns=owned.gpu_ns,
                gpu_self_ns=owned.self_ns,
                launches=owned.launches,
                unended=unended,
                **self._counters.columns(table),
            )
            rows["total_ns"][~is_shown], rows["share"][~is_shown] = -1, np.nan
            is_shown |= (unended > 0) | (owned.launches > 0)
        else:
            more = self._errors.columns() if table == "api" else self._counters.columns(table)
            rows = durations.table(names, **more)
        return longest_first(rows[is_shown])

    def tables(self) -> Iterator[tuple[str, Table]]:
        for table in self._durations:
            yield table, self._statistics(table)
        processes = self._outline.rows["processes"]
        about = {name: processes[name] for name in ("host", "pid", "command", "ended_cleanly")}
        # Ranks wait for each other inside collectives, so only their computing tells them apart.
        yield "processes", longest_first(self._processes.table(**about), "computing_ns")
        yield "devices", longest_first(self.gpus.table(), "busy_ns")
        yield "samples", self.gpus.sample_table()
        count, spread = self._unfinished
        unfinished = from_columns(name=self._outline.names, count=count, processes=spread)
        yield "unfinished", longest_first(unfinished[count > 0], "count")
