"""Each line's GPU time in the whole job, estimated from its windows."""

from collections.abc import Iterator

import numpy as np

from pynvmlx._analysis.calltree.contexts import NO_USER_FRAME
from pynvmlx._analysis.calltree.user_lines import NO_LINE
from pynvmlx._analysis.findings.evidence import line_label
from pynvmlx._analysis.summary import code
from pynvmlx._analysis.summary.intervals import IntervalTotals
from pynvmlx._analysis.summary.job import JobSummary
from pynvmlx._analysis.summary.scan import Accumulator, Scan
from pynvmlx._analysis.summary.view import Column, DiffTable, View
from pynvmlx._model.arrays import longest_first
from pynvmlx._model.tables import Table

_DTYPE = np.dtype(
    [
        ("name", "O"),
        *((name, "i8") for name in ("count", "total_ns", "error_ns")),
        *((name, "f8") for name in ("share", "share_error")),
        *(("file", "O"), ("line", "i8"), ("source", "O")),
    ]
)
_MIN_WINDOWS = 3


def _t_quantile(degrees: float) -> float:
    """Student's two-sided 95% quantile, within 3%."""
    return 1.96 + 2.37 / degrees + 3.2 / degrees**2 + 5.2 / degrees**4


class Estimate(Accumulator):
    """A window stands for the time that is nearer to it than to any other."""

    def __init__(self, scan: Scan) -> None:
        super().__init__(scan)
        self._totals = scan.accumulator(IntervalTotals)

    def table(self) -> Table:
        totals = self._totals
        # Captures are taken when something is of interest, so they are no fair sample.
        own = [seen for seen in totals.intervals if seen.capture < 0]
        lines = sorted({line for seen in own for line in +seen.gpu_by_line})
        if len(own) < _MIN_WINDOWS or not lines:
            return np.empty(0, _DTYPE)
        first, last = self.metadata.rows["processes"][["start_ns", "end_ns"]][
            totals.process
        ].tolist()
        spans = np.array([seen.measured for seen in own]) - first
        middles = spans.mean(axis=1)
        weights = np.diff([0, *(middles[1:] + middles[:-1]) / 2, last - first])[:, None]
        rates = np.array([[seen.gpu_by_line[line] for line in lines] for seen in own]) / np.diff(
            spans
        )
        times = (weights * rates).sum(axis=0)
        shares = times / times.sum()
        # A few windows may stand for most of the time, and then count as few.
        degrees = max(weights.sum() ** 2 / (weights**2).sum() - 1, 1)
        factor = _t_quantile(degrees) * np.sqrt(1 + 1 / degrees)
        errors = factor * np.linalg.norm(weights * (rates - times / weights.sum()), axis=0)
        residuals = rates - shares * rates.sum(axis=1, keepdims=True)
        share_errors = factor * np.linalg.norm(weights * residuals, axis=0) / times.sum()
        frames = [NO_USER_FRAME if line == NO_LINE else totals.lines.frames[line] for line in lines]
        figures = (
            (rates > 0).sum(axis=0),
            times.round(),
            errors.round(),
            100 * shares,
            100 * share_errors,
        )
        rows = [
            (
                line_label(frame) if frame.file else frame.function,
                *own,
                frame.file or None,
                frame.line,
                frame.source,
            )
            for frame, *own in zip(frames, *figures, strict=True)
        ]
        return longest_first(np.array(rows, _DTYPE), "total_ns")


def _labels(shown: Table, summary: JobSummary) -> Iterator[str]:
    return (f"{name}  {source or ''}" for name, source in shown[["name", "source"]].tolist())


VIEW = View(
    name="estimate",
    key="estimates",
    title="Lines in the whole job",
    about="estimated from the windows of one process",
    accumulator=Estimate,
    columns=[
        Column("share", "Share", "percent", is_summed=True),
        Column(
            "share_error", "+-", "percent", "half of the share's 95% confidence interval, in points"
        ),
        Column("total_ns", "GPU", "ns", is_summed=True),
        Column("error_ns", "+-", "ns"),
    ],
    diff=[
        DiffTable(
            "estimates", "Lines in the whole job", "The estimated GPU time of {}", launches=None
        )
    ],
    if_empty=f"An estimate needs {_MIN_WINDOWS} windows of `pynvmlx record --continuous`.",
    in_report="if it has rows",
    labels=_labels,
    label_forms=code.call_forms,
)
