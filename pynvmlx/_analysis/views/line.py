"""GPU time and wall time by line of host code."""

from collections.abc import Iterator

from pynvmlx._analysis.summary import code
from pynvmlx._analysis.summary.job import JobSummary
from pynvmlx._model.tables import Table


def labels(shown: Table, summary: JobSummary) -> Iterator[str]:
    paths = code.short_paths(shown["file"])
    for row in shown:
        where = code.location(row, paths)
        if row["line"] < 0 or row["is_inside"]:
            yield code.row_label(row["function"], row, paths)
        else:
            yield code.with_source(where, row) if row["source"] else f"{where} in {row['function']}"


def named_by_source(rows: Table) -> Table:
    """Lines move when a file is edited, so they are matched by their text."""
    rows = code.comparable(rows)
    rows["name"] = [
        row["function"] if row["is_inside"] else (row["source"] or row["function"]).strip()
        for row in rows
    ]
    return rows


VIEW = code.declare_view(
    "line", "lines", diff=[code.gpu_time_diff("line", named_by_source)], labels=labels
)
