"""The captures and windows of a job that was not traced throughout, in order of time."""

from collections.abc import Iterator

import numpy as np

from pynvmlx._analysis.calltree.user_lines import NO_LINE
from pynvmlx._analysis.findings.evidence import line_label
from pynvmlx._analysis.summary.intervals import IntervalTotals, Seen
from pynvmlx._analysis.summary.job import JobSummary
from pynvmlx._analysis.summary.scan import Accumulator, Scan
from pynvmlx._analysis.summary.slowdown import find_slowdown
from pynvmlx._analysis.summary.view import Column, DiffTable, View
from pynvmlx._base.formatting import clock_time, duration
from pynvmlx._model.tables import Table

_FIGURES = "count total_ns start_ns wall_ns steps step_ns live_bytes cost_ns capture process"
_DTYPE = np.dtype(
    [
        ("name", "O"),
        *((name, "i8") for name in _FIGURES.split()),
        ("busy_percent", "f8"),
        ("top_line", "O"),
        ("slowdown", "O"),
    ]
)


class Intervals(Accumulator):
    def __init__(self, scan: Scan) -> None:
        super().__init__(scan)
        self._totals = scan.accumulator(IntervalTotals)

    def _time(self, time_ns: int) -> str:
        return clock_time(time_ns - self.metadata.start_ns)

    def _label(self, line: int) -> str:
        return line_label(self._totals.lines.frames[line])

    def _slowdown(self) -> tuple[Seen | None, str]:
        totals = self._totals
        found = find_slowdown([seen for seen in totals.intervals if seen.process == totals.process])
        if not found:
            return None, ""
        text = (
            f"Between {self._time(found.before.span[1])} and {self._time(found.after.span[0])} "
            f"after the start, a step went from {duration(found.before_ns)} to "
            f"{duration(found.after_ns)}."
        )
        if found.line != NO_LINE and found.gained_ns > 0:
            where = "GPU" if found.is_on_gpu else "host"
            more = duration(found.gained_ns)
            text += f" {self._label(found.line)} takes {more} more of it on the {where}."
        return found.after, text

    def table(self) -> Table:
        (slower, text), rows, windows = self._slowdown(), [], 0
        for seen in self._totals.intervals:
            windows += seen.capture < 0
            name = f"window {windows}" if seen.capture < 0 else f"capture {seen.capture}"
            lines = {line: ns for line, ns in seen.gpu_by_line.items() if line != NO_LINE}
            top = self._label(self._totals.lines.longest_first(lines)[0]) if lines else None
            start, end = seen.span
            rows.append(
                (
                    f"{name} at {self._time(start)}",
                    *(seen.launches, seen.total_ns, start, end - start, seen.steps, seen.step_ns),
                    *(seen.live_bytes, seen.cost_ns, seen.capture, seen.process),
                    100 * seen.busy_ns / (end - start),
                    top,
                    text if seen is slower else None,
                )
            )
        return np.array(rows, _DTYPE)


def _labels(shown: Table, summary: JobSummary) -> Iterator[str]:
    return (f"{name}  {top or ''}" for name, top in shown[["name", "top_line"]].tolist())


def _spread_out(rows: Table, count: int | None) -> Table:
    if count is None or len(rows) <= count:
        return rows
    return rows.take(np.linspace(0, len(rows) - 1, count).round().astype(int))


def _without_times(rows: Table) -> Table:
    rows["name"] = [name.partition(" at ")[0] for name in rows["name"]]
    return rows


def _remarks(rows: Table, shown: Table, summary: JobSummary) -> Iterator[str]:
    if len(summary.views) == 1:  # Otherwise the headline has said it.
        yield from filter(None, rows["slowdown"])
    if summary.processes > 1:
        yield "Each row is of one process. --ranks chooses another."
    if (rows["capture"] >= 0).any():
        yield "--capture N reports on one capture."


VIEW = View(
    name="interval",
    key="intervals",
    title="Intervals",
    about="with the line that has the most GPU time",
    accumulator=Intervals,
    columns=[
        Column("wall_ns", "Length", "ns", is_summed=True),
        Column("steps", "Steps", "count", "steady steps that were seen whole", is_summed=True),
        Column("step_ns", "Step", "ns", "their median time, while traced"),
        Column("busy_percent", "Busy %", "percent"),
        Column(
            "live_bytes",
            "Memory",
            "bytes",
            "the most that was live since the interval before",
            is_optional=True,
        ),
        Column(
            "cost_ns",
            "Cost",
            "ns",
            "the recorder's estimate of the most time that the job lost to it",
            is_summed=True,
            is_detail=True,
        ),
    ],
    diff=[
        DiffTable("intervals", "Intervals (GPU time)", "The GPU time of {}", prepare=_without_times)
    ],
    if_empty="The recording has no captures or windows. See `pynvmlx record --standby`.",
    in_report="if it has rows",
    top=_spread_out,
    name_heading="Interval",
    labels=_labels,
    remarks=_remarks,
)
