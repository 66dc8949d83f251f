"""Host time and failures of CUDA API calls, by name."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterator
from operator import add, ior
from typing import TYPE_CHECKING

import numpy as np

from pynvmlx._analysis.summary.scan import Batch, Scan
from pynvmlx._analysis.summary.timed import STATISTICS, Timed, TimedTotals, host_durations
from pynvmlx._analysis.summary.view import Column, DiffTable, View
from pynvmlx._analysis.summary.workers import Slot, by_key, slots
from pynvmlx._base.formatting import counted
from pynvmlx._model.arrays import Integers, longest_first
from pynvmlx._model.tables import Job, Names, Table

if TYPE_CHECKING:
    from pynvmlx._analysis.summary.job import JobSummary

_MAX_LISTED = 5
# Common error codes. They are the same in cudaError_t and CUresult.
_ERRORS = {
    1: "invalid value",
    2: "out of memory",
    9: "invalid configuration",
    209: "no kernel image for this GPU",
    700: "illegal address",
    701: "launch out of resources",
    710: "device-side assert",
    719: "launch failure",
}
# Before CUDA 10.1 the runtime used 34 for "not ready".
_NOT_READY = 600, 34
_REPEATS_AN_ERROR = re.compile(r"cuda(Get|PeekAt)LastError")


def has_only_default_calls(job: Job | None) -> bool:
    """Whether `record` kept just the driver calls that synchronize, allocate, free or fail.

    A recording that does not list its flags is older, and has either all calls or none.
    """
    return job is not None and job.flags is not None and "--api" not in job.flags


def _is_failure(name: str, status: int) -> bool:
    """A query's "not ready" is no failure, and cudaGetLastError repeats another call's error."""
    return not (_REPEATS_AN_ERROR.match(name) or ("Query" in name and status in _NOT_READY))


class ApiErrors:
    def __init__(self, names: Names) -> None:
        self._names = names
        self._has_status = np.zeros(len(names), bool)
        self._counts: collections.Counter[tuple[int, int]] = collections.Counter()

    def add(self, calls: Table) -> None:
        name_ids, statuses = calls["name_id"], calls["status"]
        self._has_status[name_ids[statuses >= 0]] = True
        pairs = np.column_stack([name_ids[statuses > 0], statuses[statuses > 0]])
        distinct, counts = np.unique(pairs, axis=0, return_counts=True)
        for (name_id, status), count in zip(distinct.tolist(), counts.tolist(), strict=True):
            if _is_failure(self._names[name_id], status):
                self._counts[name_id, status] += count

    def columns(self) -> dict[str, Integers]:
        """For each `name_id`, the number of failed calls and their most common error code."""
        failed, error = np.where(self._has_status, 0, -1), np.full(len(self._names), -1)
        for count, (name_id, status) in sorted((n, key) for key, n in self._counts.items()):
            failed[name_id] += count
            error[name_id] = status
        return {"failed": failed, "error": error}


class ApiTotals(TimedTotals):
    def __init__(self, scan: Scan) -> None:
        super().__init__(scan)
        self._errors = ApiErrors(self.names)

    def timed(self, batch: Batch) -> Timed:
        return host_durations(batch.tables.rows["api"])

    def gathers(self, *, is_again: bool) -> list[Slot] | None:
        errors = slots(self._errors, _has_status=ior, _counts=by_key(add))
        return self.durations.gathers() + ([] if is_again else errors)

    def add(self, batch: Batch) -> None:
        super().add(batch)
        self._errors.add(batch.tables.rows["api"])

    def table(self) -> Table:
        return self.statistics(**self._errors.columns())


def error_text(code: int) -> str:
    return f"error {code}, {_ERRORS[code]}" if code in _ERRORS else f"error {code}"


def failed_calls(calls: Table) -> Iterator[str]:
    failed = longest_first(calls[calls["failed"] > 0], "failed")
    parts = []
    for name, failures, count, code in failed[["name", "failed", "count", "error"]][:_MAX_LISTED]:
        # If all failed, those that succeeded may simply not have been recorded.
        times = counted(count, "time") if failures == count else f"{failures:,} of {count:,} times"
        parts.append(f"{name} {times} ({error_text(code)})")
    if parts:
        more = f"; and {len(failed) - len(parts):,} more" * (len(failed) > len(parts))
        yield f"CUDA calls failed: {'; '.join(parts)}{more}."


def _remarks(rows: Table, shown: Table, summary: JobSummary) -> Iterator[str]:
    yield from failed_calls(rows)
    if has_only_default_calls(summary.job):
        yield "Only driver calls that synchronize, allocate, free or fail were recorded."


VIEW = View(
    name="api",
    key="api",
    title="API calls",
    about="time on the host, with nested calls; `record` keeps all calls only with --api",
    accumulator=ApiTotals,
    columns=[*STATISTICS, Column("failed", "Failed", "count", is_summed=True, is_optional=True)],
    diff=[
        DiffTable(
            "api",
            "API calls (time on the host)",
            "The host time of {}",
            calls="count",
            longest_call="max_ns",
            on_gpu=False,
        )
    ],
    if_empty="No API calls were recorded. `pynvmlx record --api` records them all.",
    remarks=_remarks,
)
