"""Turn each view into a titled table of text cells, as its declaration says."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from pynvmlx._analysis.calltree import code
from pynvmlx._analysis.calltree.contexts import LIBRARY_THREADS
from pynvmlx._analysis.summary.job import JobSummary
from pynvmlx._analysis.summary.view import Column, View
from pynvmlx._base.formatting import MISSING, counted, duration, percent
from pynvmlx._model.tables import Table
from pynvmlx._report.text import sampled
from pynvmlx._report.text.columns import COUNTERS, FORMATS
from pynvmlx._report.text.layout import Section

#: By default the tree shows the nodes with this share of the GPU time or of the wall time.
_MIN_NODE_SHARE = 0.01
#: The SM and DRAM counters. The others get columns only if none of these was sampled.
_MAIN_COUNTERS = COUNTERS[:5]


def _visible(columns: Iterable[Column], rows: Table) -> list[Column]:
    present = [column for column in columns if column.key in (rows.dtype.names or ())]
    return [each for each in present if not each.is_optional or (rows[each.key] > 0).any()]


def _section(
    title: str, view: View, columns: Sequence[Column], shown: Table, summary: JobSummary
) -> Section:
    figures = (map(FORMATS[column.unit], shown[column.key].tolist()) for column in columns)
    cells = zip(*figures, view.labels(shown, summary), strict=True)
    headers = [*(column.heading for column in columns), view.name_heading]
    return Section(title, headers, list(cells), forms_of=view.label_forms)


def _spread(columns: Sequence[Column], rows: Table) -> Iterator[Sequence[str]]:
    """Rows with the min, mean and max of each figure, over all rows that had work."""
    if len(rows := rows[rows["count"] > 0]) < 2:
        return
    known = [(FORMATS[each.unit], rows[each.key][rows[each.key] >= 0]) for each in columns[1:]]
    for label, reduce in ("min", np.min), ("mean", np.mean), ("max", np.max):
        cells = [to_text(reduce(values) if len(values) else -1) for to_text, values in known]
        yield [label, *cells, f"of {len(rows):,} with work"]


def _hidden_nodes(rows: Table, shown: Table, top: int | None) -> Iterator[str]:
    rest = rows[~np.isin(rows["node"], shown["node"])]
    is_library_thread = rest["name"] == LIBRARY_THREADS.function
    if len(small := rest[~is_library_thread]):
        rule = f" of under {_MIN_NODE_SHARE:.0%} each" if top is None else ""
        gpu, wall = (int(small[column].sum()) for column in ("self_ns", "self_wall_ns"))
        more = f" and {duration(wall)} of wall time" if wall > 0 else ""
        yield f"Not shown: {counted(len(small), 'node')}{rule},"
        yield f"with {duration(gpu)} of GPU time{more} in all. --top N shows more."
    for wall in rest["wall_ns"][is_library_thread].tolist():
        yield f"Library threads that launched nothing ({duration(wall)}) are not shown."


def _hidden_rows(view: View, rows: Table, shown: Table) -> str:
    text = f"And {len(rows) - len(shown):,} more"
    # Shares of callers and callees overlap, and so cannot be added.
    if any(column.key == "share" and column.is_summed for column in view.columns):
        text += f", with {percent(np.nansum(rows['share'][len(shown) :]))} of the time"
    return f"{text}."


def _main_section(view: View, summary: JobSummary, top: int | None) -> Section:
    table, count = summary.tables[view.key], top
    if view.name == "tree" and top is None:
        count = max(int(np.count_nonzero(code.weights(table) >= _MIN_NODE_SHARE)), 1)
    rows = view.prepare(table, summary)
    shown = view.top(rows, count)
    columns = [c for c in _visible(view.columns, rows) if summary.is_single_view or not c.is_detail]
    is_cut = len(shown) < len(rows)
    if view.numbered_by and not is_cut:
        shown = shown[np.argsort(shown[view.numbered_by])]
    title = view.title + f" ({view.about})" * bool(view.about)
    section = _section(title, view, columns, shown, summary)
    section.is_name_minor = bool(view.numbered_by)
    if is_cut and view.numbered_by:
        section.title += f", the {len(shown):,} busiest of {len(rows):,}"
        section.rows += _spread(columns, rows)
    elif is_cut and view.name == "tree":
        section.remarks.append(" ".join(_hidden_nodes(rows, shown, top)))
    elif is_cut:
        section.remarks.append(_hidden_rows(view, rows, shown))
    # To stay short, the full report explains only the columns that are seldom there.
    explained = (each for each in columns if summary.is_single_view or each.is_optional)
    section.remarks += [f"{each.heading}: {each.about}." for each in explained if each.about]
    section.remarks += view.remarks(rows, shown, summary)
    return section


def _mark_estimates(section: Section, columns: Sequence[Column], shown: Table) -> None:
    cells = [list(row) for row in section.rows]
    for at, column in enumerate(columns):
        if (key := f"{column.key}_error") in (shown.dtype.names or ()):
            for row in np.flatnonzero(shown[key] >= 0):
                cells[row][at] = f"~{cells[row][at]}"
    if any(tuple(new) != tuple(old) for new, old in zip(cells, section.rows, strict=True)):
        section.rows[:] = cells
        section.remarks.append(
            "~: an estimate from many short launches, within a tenth of that counter's highest "
            "value. --json has each error."
        )


def _counter_section(view: View, summary: JobSummary, top: int | None) -> Iterator[Section]:
    rows = summary.tables[view.key]
    if not (counters := _visible(_MAIN_COUNTERS, rows) or _visible(COUNTERS, rows)):
        return
    title = f"Counters by {view.name} (means over the whole GPU while it ran)"
    shown = view.top(view.prepare(rows, summary), top)
    columns = [Column("sampled_ns", "Sampled", "ns"), *counters]
    section = _section(title, view, columns, shown, summary)
    if len(shown) < len(rows):
        section.remarks.append(f"And {len(rows) - len(shown):,} more.")
    _mark_estimates(section, columns, shown)
    if (shown["sampled_ns"] == 0).any():
        overlap = " and could not be estimated, or overlapped another kernel" * (
            view.name == "kernel"
        )
        section.remarks.append(
            f"{MISSING}: the {view.name} was shorter than two whole samples{overlap}. A higher "
            "--hz measures shorter ones. Under `record`, counters miss the first half second."
        )
    yield section


def sections(summary: JobSummary, top: int | None, only: Sequence[str] = ()) -> Iterator[Section]:
    """The sections of the summary's views that have rows, or of `only` those of them."""
    for view in summary.views:
        if len(summary.tables[view.key]) == 0 or (only and view.name not in only):
            continue
        if view.name != "samples":
            yield _main_section(view, summary, top)
            yield from _counter_section(view, summary, top)
        elif (section := sampled.section(summary, top)).rows:
            yield section
