"""`Trace.summary`: time by name, over tables that are all in memory."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.summary import families
from pynvmlx._analysis.summary.api_errors import ApiErrors
from pynvmlx._analysis.summary.counters import CounterTotals
from pynvmlx._analysis.summary.cuda_lines import CudaLines
from pynvmlx._analysis.summary.durations import Durations
from pynvmlx._analysis.summary.processes import ProcessTotals
from pynvmlx._analysis.summary.ranges import RangeTotals
from pynvmlx._analysis.work import Communication, Work
from pynvmlx._model.arrays import columns, groups, longest_first
from pynvmlx._model.batches import InMemory
from pynvmlx._model.tables import WORK, Names, Table, Tables, from_columns


def _statistics(rows: Table, names: Names, **more: NDArray[Any]) -> Table:
    name_ids, starts, ends = columns([rows], "name_id start_ns end_ns")
    durations = Durations(len(names))
    durations.add(name_ids, ends - starts)
    durations.settle()  # One batch needs one pass.
    return longest_first(durations.table(names, **more)[durations.count > 0])


def _each_process(tables: Tables) -> Iterator[tuple[int, Tables, Work]]:
    """The work and the ranges of each process that has any."""
    whole = {name: tables.rows[name] for name in (*WORK, "ranges")} | {"other": tables.other_ranges}
    members = {name: dict(groups(rows["process"])) for name, rows in whole.items()}
    communication = Communication(tables.names)
    for process in set().union(*members.values()):
        own = {name: rows[members[name].get(process, slice(0))] for name, rows in whole.items()}
        batch = dataclasses.replace(tables, other_ranges=own.pop("other"), rows=own)
        yield process, batch, Work(batch, communication)


def _by_kernel(tables: Tables) -> Table:
    counters = CounterTotals(tables, InMemory(tables).samples_of)
    for _, _, work in _each_process(tables) if counters.metrics else ():
        counters.add_kernels(work)
    return _statistics(tables.rows["kernels"], tables.names, **counters.columns("kernels"))


def _by_cuda_line(tables: Tables) -> Table:
    lines = CudaLines(tables)
    lines.add(tables)
    name_ids, starts, ends = columns([tables.rows["kernels"]], "name_id start_ns end_ns")
    kernel_ns = np.zeros(len(tables.names), np.int64)
    np.add.at(kernel_ns, name_ids, ends - starts)
    return lines.table(kernel_ns)


def _by_range_name(tables: Tables) -> Table:
    totals = RangeTotals(len(tables.names))
    counters = CounterTotals(tables, InMemory(tables).samples_of)
    for _, batch, work in _each_process(tables):
        totals.add(batch, work)
        counters.add_ranges(batch, work)
    summary = from_columns(
        name=tables.names,
        count=totals.count,
        total_ns=totals.gpu_ns,
        self_ns=totals.self_ns,
        wall_ns=totals.wall_ns,
        launches=totals.launches,
        **counters.columns("ranges"),
    )
    return longest_first(summary[(totals.count > 0) | (totals.launches > 0)])


def _by_range(tables: Tables) -> Table:
    rows = _by_range_name(tables)
    if merged := families.to_merge(rows, len(tables.rows["processes"])):
        return _by_range_name(families.Merged(InMemory(tables), merged).renamed(tables))
    return rows


def _by_api(tables: Tables) -> Table:
    errors = ApiErrors(tables.names)
    errors.add(tables.rows["api"])
    return _statistics(tables.rows["api"], tables.names, **errors.columns())


def _by_process(tables: Tables) -> Table:
    totals = ProcessTotals(tables.rows["processes"])
    for process, _, work in _each_process(tables):
        totals.add(process, work)
    return longest_first(totals.table())


BY: dict[str, Callable[[Tables], Table]] = {
    "kernel": _by_kernel,
    "range": _by_range,
    "api": _by_api,
    "process": _by_process,
    "cuda-line": _by_cuda_line,
}
