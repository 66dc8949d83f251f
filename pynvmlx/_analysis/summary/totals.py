"""The sums behind a report's tables, which outlive the pieces that they are made from."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.summary.api_errors import ApiErrors
from pynvmlx._analysis.summary.counters import CounterTotals
from pynvmlx._analysis.summary.durations import Durations
from pynvmlx._analysis.summary.gpus import GpuTotals
from pynvmlx._analysis.summary.processes import ProcessTotals
from pynvmlx._analysis.summary.ranges import RangeTotals
from pynvmlx._analysis.work import Communication, Work
from pynvmlx._model.arrays import Integers, columns, longest_first
from pynvmlx._model.batches import Batches
from pynvmlx._model.tables import LABELS, Table, Tables, from_columns, name_array

_COPY_NAMES = name_array(["unknown", *LABELS["direction"], "memset"])


def _copy_kinds(batch: Tables) -> NDArray[Any]:
    """Indices into `_COPY_NAMES`, of the copies and then the memsets."""
    directions, memset = batch.rows["memcpys"]["direction"], len(_COPY_NAMES) - 1
    known = np.where((directions > 0) & (directions < memset), directions, 0)
    return np.concatenate([known, np.full(len(batch.rows["memsets"]), memset)])


def _timed(table: str, batch: Tables, work: Work) -> tuple[NDArray[Any], Integers]:
    """The keys and durations that go into one of the tables of statistics."""
    if table == "kernels":
        return work.name_id, work.duration_ns[work.kernels]
    if table == "copies":
        return _copy_kinds(batch), work.duration_ns[work.copies]
    name_ids, starts, ends = columns([batch.rows[table]], "name_id start_ns end_ns")
    has_ended = ends >= 0
    return name_ids[has_ended], (ends - starts)[has_ended]


class Totals:
    """None of it refers to a piece's rows."""

    def __init__(self, batches: Batches, wanted: Collection[str]) -> None:
        metadata = batches.metadata
        self._metadata, self._wanted = metadata, wanted
        names = len(metadata.names)
        sizes = {"kernels": names, "copies": len(_COPY_NAMES), "api": names, "ranges": names}
        self._durations = {name: Durations(sizes[name]) for name in sizes if name in wanted}
        self._communication = Communication(metadata.names)
        self._ranges, self._errors = RangeTotals(names), ApiErrors(metadata.names)
        self._counters = CounterTotals(metadata, batches.samples_of)
        self._processes = ProcessTotals(metadata.rows["processes"])
        self._bytes = np.zeros(len(_COPY_NAMES), np.int64)
        self._unfinished = np.zeros((2, names), np.int64)
        self.gpus = GpuTotals(metadata)
        self.launches = 0
        self.knows_launches = self.has_allocations = False

    def add(self, process: int, batch: Tables, next_ns: int) -> Work:
        work = self.add_durations(batch)
        unfinished = batch.rows["unfinished"]["name_id"]
        self.launches += len(work.duration_ns) + len(unfinished)
        if not self.knows_launches:
            self.knows_launches = bool((work.launch_ns >= 0).any() or (work.range_id >= 0).any())
        self.has_allocations |= len(batch.rows["allocations"]) > 0
        np.add.at(self._unfinished[0], unfinished, 1)
        self._unfinished[1, unfinished] += 1  # Once for a name, however often it occurs.
        sizes = np.concatenate([batch.rows[name]["bytes"] for name in ("memcpys", "memsets")])
        np.add.at(self._bytes, _copy_kinds(batch), sizes)
        self._processes.add(process, work)
        self.gpus.count(batch, work)
        if "devices" in self._wanted:
            self.gpus.cover(batch, work, next_ns)
        if "ranges" in self._wanted:
            self._ranges.add(batch, work)
            self._counters.add_ranges(batch, work)
        if "api" in self._wanted:
            self._errors.add(batch.rows["api"])
        if "kernels" in self._wanted:
            self._counters.add_kernels(work)
        return work

    def add_durations(self, batch: Tables) -> Work:
        work = Work(batch, self._communication)
        for table, durations in self._durations.items():
            if not durations.is_settled:
                durations.add(*_timed(table, batch, work))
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
        durations, names = self._durations[table], self._metadata.names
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
        processes = self._metadata.rows["processes"]
        about = {name: processes[name] for name in ("host", "pid", "command", "ended_cleanly")}
        # Ranks wait for each other inside collectives, so only their computing tells them apart.
        yield "processes", longest_first(self._processes.table(**about), "computing_ns")
        yield "devices", longest_first(self.gpus.table(), "busy_ns")
        yield "samples", self.gpus.sample_table()
        count, spread = self._unfinished
        unfinished = from_columns(name=self._metadata.names, count=count, processes=spread)
        yield "unfinished", longest_first(unfinished[count > 0], "count")
