"""GPU time by process. Durations can be compared between hosts whose clocks differ."""

from collections.abc import Iterator
from operator import iadd

import numpy as np

from pynvmlx._analysis.summary.job import JobSummary
from pynvmlx._analysis.summary.scan import Accumulator, Batch, Scan
from pynvmlx._analysis.summary.view import Column, DiffTable, View
from pynvmlx._analysis.summary.workers import Slot, slots
from pynvmlx._model.arrays import longest_first
from pynvmlx._model.tables import Table, from_columns, name_array

_MAX_LISTED = 8


def process_names(processes: Table) -> list[str]:
    return [
        f"rank {rank}" if rank >= 0 else f"process {process}"
        for process, rank in enumerate(processes["rank"].tolist())
    ]


class ProcessTotals(Accumulator):
    def __init__(self, scan: Scan) -> None:
        super().__init__(scan)
        self._sums = np.zeros((4, len(self.metadata.rows["processes"])), np.int64)

    def gathers(self, *, is_again: bool) -> list[Slot] | None:
        return slots(self, _sums=iadd)

    def add(self, batch: Batch) -> None:
        work = batch.work
        kernels, copies = work.duration_ns[work.kernels], work.duration_ns[work.copies]
        communication = kernels[work.communicates].sum()
        compute = kernels.sum() - communication
        self._sums[:, batch.process] += len(work.duration_ns), compute, communication, copies.sum()

    def _rows(self) -> Table:
        processes = self.metadata.rows["processes"]
        # A process that covers no time was not traced, so its times are unknown rather than 0.
        is_known = (self._sums[0] > 0) | (processes["start_ns"] < processes["end_ns"])
        count, compute, communication, copies = np.where(is_known, self._sums, -1)
        created, cuda = processes["created_ns"], processes["cuda_ns"]
        return from_columns(
            name=name_array(process_names(processes)),
            count=count,
            total_ns=np.where(is_known, compute + communication + copies, -1),
            process=np.arange(len(processes), dtype=np.int32),
            rank=processes["rank"],
            computing_ns=compute,
            communication_ns=communication,
            copy_ns=copies,
            # Linux gives a process's start time only to 10 ms, so it may seem later than CUDA's.
            before_cuda_ns=np.where((created < 0) | (cuda < 0), -1, np.maximum(cuda - created, 0)),
            **{name: processes[name] for name in ("host", "pid", "command", "ended_cleanly")},
        )

    def table(self) -> Table:
        return longest_first(self._rows())


def _busiest(rows: Table, count: int | None) -> Table:
    """Ranks wait for each other inside collectives, so only compute time tells them apart."""
    return rows[np.lexsort((rows["process"], -rows["computing_ns"]))[:count]]


def _labels(shown: Table, summary: JobSummary) -> Iterator[str]:
    for row in shown:
        state = None if row["ended_cleanly"] else "CUT SHORT"
        host = row["host"] if summary.hosts > 1 else None
        pid = f"pid {row['pid']}" if row["pid"] >= 0 else None
        command = row["command"] if row["rank"] < 0 else None
        yield " ".join(filter(None, [state, host, pid, command]))


def _remarks(rows: Table, shown: Table, summary: JobSummary) -> Iterator[str]:
    if len(shown) < len(rows) and len(cut := rows[~rows["ended_cleanly"]]):
        listed = cut["name"][np.argsort(cut["process"])][:_MAX_LISTED]
        more = f" and {len(cut) - len(listed):,} more" if len(cut) > len(listed) else ""
        yield f"Cut short: {', '.join(listed)}{more}."


VIEW = View(
    name="process",
    key="processes",
    title="Processes",
    about="GPU time summed over streams",
    accumulator=ProcessTotals,
    columns=[
        Column("rank", "Rank", "id"),
        Column("computing_ns", "Compute", "ns", "kernels other than communication", is_summed=True),
        Column(
            "communication_ns",
            "Comm.",
            "ns",
            "communication kernels, including their waits",
            is_summed=True,
        ),
        Column("copy_ns", "Copies", "ns", "copies and memsets", is_summed=True),
        Column("count", "Launches", "count", is_summed=True),
        Column(
            "before_cuda_ns",
            "Before CUDA",
            "ns",
            "wall time from process start to CUDA initialization",
        ),
    ],
    diff=[DiffTable("processes", "Processes (GPU time)", "The GPU time of {}")],
    if_empty="No process was recorded.",
    top=_busiest,
    name_heading="Process",
    labels=_labels,
    numbered_by="process",
    remarks=_remarks,
)
