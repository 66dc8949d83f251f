"""PC samples by kernel and source line, with the reasons why warps stalled there."""

import collections
import os
import re
from collections.abc import Iterator
from operator import add
from typing import Any

import numpy as np

from pynvmlx._analysis.summary.code import with_columns, with_source
from pynvmlx._analysis.summary.job import JobSummary
from pynvmlx._analysis.summary.scan import Accumulator, Batch, Scan
from pynvmlx._analysis.summary.view import Column, DiffTable, View
from pynvmlx._analysis.summary.workers import Slot, by_key, slots
from pynvmlx._analysis.views.kernel import KernelTotals
from pynvmlx._base import shortening
from pynvmlx._model.arrays import Integers, run_starts
from pynvmlx._model.tables import Table, name_array

#: NVIDIA's warp stall reasons, by CUPTI's names, with a short explanation of each.
STALL_REASONS = {
    "selected": "not a stall; the warp was issuing the instruction",
    "not_selected": "the warp was ready, but the scheduler issued another warp",
    "long_scoreboard": "waiting for a load from global or local memory",
    "short_scoreboard": "waiting for shared memory, or for a special function such as sin",
    "wait": "waiting for the result of the previous fixed-latency instruction",
    "math_pipe_throttle": "the pipeline for this kind of arithmetic was full",
    "lg_throttle": "the queue for global and local memory instructions was full",
    "mio_throttle": "the queue for shared memory and special function instructions was full",
    "tex_throttle": "the queue for texture instructions was full",
    "barrier": "waiting at a barrier for the other warps of the block",
    "membar": "waiting at a memory fence for earlier accesses to become visible",
    "branch_resolving": "waiting for a branch target to be computed",
    "no_instructions": "waiting for the next instruction to be fetched",
    "imc_miss": "a constant or a kernel argument missed the constant cache",
    "dispatch_stall": "the dispatcher held the warp back, for example for a register conflict",
    "drain": "the warp had exited, and was waiting for its stores to complete",
    "sleeping": "all threads of the warp were sleeping, blocked or yielding",
    "warpgroup_arrive": "waiting for the warpgroup's Tensor Core instructions",
    "gmma": "waiting for the warpgroup's Tensor Core instructions",
}
# CuPy compiles from a temporary file whose name is a hash.
_CUPY_SOURCE = re.compile(r"[0-9a-f]{32,}.*\.cu")

_LINES = np.dtype(
    [
        ("name", "O"),
        *((name, "i8") for name in ("count", "total_ns")),
        *((name, "f8") for name in ("share", "kernel_share")),
        *((name, "O") for name in ("kernel", "file")),
        ("line", "i4"),
        ("source", "O"),
        ("reason", "O"),
        ("reason_share", "f8"),
        ("second_reason", "O"),
        ("second_reason_share", "f8"),
    ]
)

#: A kernel's `name_id`, and a file and a line, or None and -1.
_Line = tuple[int, str | None, int]
_NOWHERE = None, -1, None


class CudaLines(Accumulator):
    def __init__(self, scan: Scan) -> None:
        super().__init__(scan)
        self._kernels = scan.accumulator(KernelTotals)
        #: By `name_id`, `stack_id` and `reason_id`.
        self._counts: collections.Counter[tuple[int, ...]] = collections.Counter()

    def gathers(self, *, is_again: bool) -> list[Slot] | None:
        return slots(self, _counts=by_key(add))

    def add(self, batch: Batch) -> None:
        rows = batch.tables.rows["pc_samples"]
        if len(rows := rows[rows["count"] > 0]) == 0:
            return
        keys = np.array([rows[column] for column in ("name_id", "stack_id", "reason_id")])
        order = np.lexsort(keys)
        starts = run_starts(*keys[:, order])
        sums = np.add.reduceat(rows["count"][order], starts).tolist()
        distinct = map(tuple, keys[:, order[starts]].T.tolist())
        self._counts.update(dict(zip(distinct, sums, strict=True)))

    def _rows(self, times: Integers) -> Iterator[tuple[Any, ...]]:
        names, stacks = self.metadata.names, self.metadata.rows["stacks"]
        frames = self.metadata.rows["frames"][["file", "line", "source"]]
        lines: dict[_Line, collections.Counter[str]] = {}
        sources: dict[_Line, str | None] = {}
        of_kernel: collections.Counter[int] = collections.Counter()
        for (kernel, stack, reason), count in self._counts.items():
            file, line, source = frames[stacks["frame"][stack]].tolist() if stack >= 0 else _NOWHERE
            key = kernel, file, line
            lines.setdefault(key, collections.Counter())[names[reason]] += count
            sources[key] = sources.get(key) or source
            of_kernel[kernel] += count
        all_ns = sum(times.tolist())
        for key, reasons in lines.items():
            (kernel, file, line), count = key, reasons.total()
            part, kernel_ns = count / of_kernel[kernel], int(times[kernel])
            # A kernel of a graph that was traced whole has samples, but no time.
            time = (round(part * kernel_ns), 100 * part * kernel_ns / all_ns) if kernel_ns else None
            ranked = sorted(reasons.items(), key=lambda pair: (-pair[1], pair[0]))
            why = [(reason, 100 * n / count) for reason, n in ranked[:2]] + [(None, np.nan)]
            name = f"{file}:{line}" if file else names[kernel]
            where = names[kernel], file, line, sources[key]
            yield name, count, *(time or (-1, np.nan)), 100 * part, *where, *why[0], *why[1]

    def table(self) -> Table:
        """A line's time is its kernel's time multiplied by its share of that kernel's samples."""
        rows = np.array(list(self._rows(np.clip(self._kernels.durations.total, 0, 2**62))), _LINES)
        return rows[np.lexsort((rows["line"], -rows["count"], -rows["total_ns"]))]


def _with_stall(rows: Table, summary: JobSummary) -> Table:
    stalls = [f"{row['reason']} ({row['reason_share']:.0f}%)" for row in rows]
    return with_columns(rows, stall=name_array(stalls))


def _label(row: Any) -> str:
    kernel = shortening.shorten([row["kernel"]], 40, shortening.cpp_forms)[0]
    if not row["file"]:
        return f"{kernel} (no line info)"
    file = os.path.basename(row["file"])
    line = f"line {row['line']}" if _CUPY_SOURCE.fullmatch(file) else f"{file}:{row['line']}"
    return with_source(f"{line} in {kernel}", row)


def _remarks(rows: Table, shown: Table, summary: JobSummary) -> Iterator[str]:
    for reason in dict.fromkeys(shown["reason"]):
        if reason in STALL_REASONS:
            yield f"{reason}: {STALL_REASONS[reason]}."
    if (shown["line"] < 0).any():
        yield "A kernel has lines only if it was compiled with -lineinfo."


def _named_by_source(rows: Table) -> Table:
    """Lines move when a kernel is edited, so they are matched by their text."""
    rows["name"] = [f"{row['kernel']}: {row['source'] or row['name']}" for row in rows]
    return rows


VIEW = View(
    name="cuda-line",
    key="cuda_lines",
    title="CUDA lines",
    about="each kernel's time, divided among its lines by PC samples",
    accumulator=CudaLines,
    columns=[
        Column("share", "Share", "percent", "of the time of all kernels", is_summed=True),
        Column("total_ns", "Time", "ns", is_summed=True),
        Column("kernel_share", "Of kernel", "percent", "the line's share of its kernel's samples"),
        Column("count", "Samples", "count", is_summed=True),
        Column("stall", "Top stall reason", "text"),
    ],
    diff=[
        DiffTable("cuda_lines", "CUDA lines", "Line {}", launches=None, prepare=_named_by_source)
    ],
    if_empty="No PC samples were recorded. `pynvmlx record --pc-sampling` records them.",
    in_report="if it has rows",
    prepare=_with_stall,
    name_heading="Line",
    labels=lambda shown, summary: map(_label, shown),
    remarks=_remarks,
)
