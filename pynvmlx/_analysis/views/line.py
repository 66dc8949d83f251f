"""GPU time and wall time by line of host code."""

from collections.abc import Iterator

from pynvmlx._analysis.diff import matching
from pynvmlx._analysis.summary.code import (
    call_label,
    code_view,
    comparable,
    location,
    short_paths,
    with_source,
)
from pynvmlx._analysis.summary.job import JobSummary
from pynvmlx._analysis.summary.view import DiffTable
from pynvmlx._model.tables import Table


def _labels(shown: Table, summary: JobSummary) -> Iterator[str]:
    paths = short_paths(shown["file"])
    for row in shown:
        where = location(row, paths)
        if row["line"] < 0:
            yield call_label(row["name"], where)
        else:
            yield with_source(where, row) if row["source"] else f"{where} in {row['function']}"


def _named_by_source(rows: Table) -> Table:
    """Lines move when a file is edited, so they are matched by their text."""
    rows = comparable(rows)
    rows["name"] = [(row["source"] or row["function"]).strip() for row in rows]
    return rows


VIEW = code_view(
    "line",
    "lines",
    diff=[
        DiffTable(
            "lines",
            "Lines (GPU time of what they launched)",
            "The GPU time of line {}",
            prepare=_named_by_source,
            match=matching.in_files,
        )
    ],
    labels=_labels,
)
