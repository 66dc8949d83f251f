"""The call tree, node by node, for `report --tree`."""

from collections.abc import Iterator

from pynvmlx._analysis.summary import code
from pynvmlx._analysis.summary.job import JobSummary
from pynvmlx._analysis.summary.view import Column
from pynvmlx._model.tables import Table

_MAX_INDENT = 24
_BY_RANK = (
    Column("min_ns", "Min", "ns", is_optional=True),
    Column("mean_ns", "Mean", "ns", is_optional=True),
    Column("max_ns", "Max", "ns", is_optional=True),
)


def _ranks(summary: JobSummary) -> int:
    return summary.tree.ranks if summary.tree else 0


def _prepare(rows: Table, summary: JobSummary) -> Table:
    rows = code.with_share(rows, summary)
    if _ranks(summary) < 2:  # There is nothing to compare, so hide those columns.
        rows["min_ns"] = rows["mean_ns"] = rows["max_ns"] = -1
    return rows


def _labels(shown: Table, summary: JobSummary) -> Iterator[str]:
    paths = code.short_paths(shown["file"])
    step = 2 if 2 * shown["depth"].max(initial=0) <= _MAX_INDENT else 1
    name_of = dict(shown[["node", "name"]].tolist())
    for row in shown:
        depth = int(row["depth"])
        indent = " " * min(step * depth, _MAX_INDENT)
        indent += f"[{depth}] " if step * depth > _MAX_INDENT else ""
        name = row["name"].removeprefix(f"{name_of.get(row['parent'])}/")
        label = indent + code.row_label(name, row, paths)
        yield indent + name if row["is_inside"] else code.with_source(label, row)


def _remarks(rows: Table, shown: Table, summary: JobSummary) -> Iterator[str]:
    if (ranks := _ranks(summary)) > 1:
        kind = "ranks" if summary.has_ranks else "processes"
        yield f"Min, Mean and Max compare the GPU time of {ranks:,} {kind}."
    yield from code.remarks(rows, shown, summary)


VIEW = code.declare_view(
    "tree",
    "tree",
    title="Call tree",
    about="GPU time of what each line launched, and wall time on the host",
    columns=[*code.COLUMNS[:3], *_BY_RANK, code.COLUMNS[4], code.COLUMNS[-1]],
    prepare=_prepare,
    labels=_labels,
    label_forms=code.call_forms,
    remarks=_remarks,
)
