"""The report's tables of functions, lines and files, and its tree, as cells of text."""

import collections
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from pynvmlx._analysis.calltree import code
from pynvmlx._analysis.calltree.contexts import LIBRARY_THREADS, NO_STACK
from pynvmlx._analysis.summary.job import JobSummary
from pynvmlx._base import shortening
from pynvmlx._base.formatting import counted, duration, number, percent
from pynvmlx._model.tables import Table
from pynvmlx._report.text.layout import Section

_GPU = {"GPU": "total_ns", "Self": "self_ns", "Wall": "wall_ns"}
_PARTS = {"Inferred": "inferred_ns", "Compile": "compile_ns", "Compile wall": "compile_wall_ns"}
_SPREAD = {"Least": "min_ns", "Mean": "mean_ns", "Most": "max_ns"}
_LEAST_WEIGHT = 0.01
_WIDEST_INDENT = 24


def short_paths(files: Iterable[str | None]) -> dict[str | None, str]:
    """Each with as few of its folders as tell it from the others."""
    short: dict[str | None, str] = {None: ""}
    pending, kept = {file for file in files if file}, 0
    while pending:
        kept += 1
        tails = {file: "/".join(file.split("/")[-kept:]) for file in pending}
        uses = collections.Counter(tails.values())
        short.update({file: tail for file, tail in tails.items() if uses[tail] == 1})
        pending = {file for file in pending if file not in short}
    return short


def _place(row: Any, paths: dict[str | None, str]) -> str:
    return paths[row["file"]] + (f":{row['line']}" if row["line"] >= 0 else "")


def _called(name: str, place: str) -> str:
    return f"{name} ({place})" if place else name


def _with_source(label: str, row: Any) -> str:
    return f"{label}  {(row['source'] or '').strip()}".rstrip()


def _label(table: str, row: Any, paths: dict[str | None, str]) -> str:
    if table == "files":
        return str(row["name"])
    if table == "lines" and row["line"] >= 0:
        place = _place(row, paths)
        return _with_source(place, row) if row["source"] else f"{place} in {row['function']}"
    return _called(row["name"], _place(row, paths))


def _path_forms(path: str) -> list[str]:
    parts = path.split("/")
    return [path, *("/".join(["...", *parts[first:]]) for first in range(2, len(parts)))]


def _call_forms(label: str) -> list[str]:
    """Without the source, and then with a C++ name ever shorter."""
    call = re.split(r"(?<=\S)  ", label, maxsplit=1)[0]
    if not (parts := re.fullmatch(r"( *)(.+)( \([^()]+\))", call)):
        return [label, call]
    return [label, *(parts[1] + form + parts[3] for form in shortening.cpp_forms(parts[2]))]


def _section(
    title: str, rows: Table, shown: Table, times: dict[str, str], labels: list[str]
) -> Section:
    whole = int(rows["self_ns"].sum())
    section = Section(title, ["Share", *times, "Launches", "Name"], [])
    for row, label in zip(shown, labels, strict=True):
        share = percent(100 * int(row["total_ns"]) / whole if whole else -1)
        cells = [duration(int(row[column])) for column in times.values()]
        section.rows.append([share, *cells, number(int(row["count"])), label])
    return section


def _remarks(summary: JobSummary, rows: Table, shown: Table) -> Iterator[str]:
    if not summary.has_stacks:
        return
    if summary.shows_libraries_instead:
        yield "No launch has a frame of your own code, so the frames of libraries are shown."
    if (rows["wall_ns"] < 0).any():
        yield "Wall time is not available, as no stacks were sampled."
    elif summary.sums_threads:
        yield "Wall time is summed over threads and processes."
    if (shown["count"][shown["name"] == NO_STACK.function] > 0).any():
        yield f"{NO_STACK.function} is work whose caller is not known."


def by_code(summary: JobSummary, table: str, top: int | None) -> Section:
    """Alone it has every column that says something; in the whole report only the chief ones."""
    rows = summary.tables[table]
    shown = code.heaviest(rows, top)
    times = dict(_GPU)
    parts = {header: column for header, column in _PARTS.items() if (rows[column] > 0).any()}
    if len(summary.tables) == 1:
        times |= {"Self wall": "self_wall_ns"} if (rows["wall_ns"] >= 0).any() else {}
    else:
        parts = {header: column for header, column in parts.items() if header == "Compile"}
    paths = short_paths(shown["file"])
    labels = [_label(table, row, paths) for row in shown]
    title = f"{table.title()} (GPU time of what they launched, and time on the host)"
    section = _section(title, rows, shown, times | parts, labels)
    section.forms_of = {"functions": _call_forms, "files": _path_forms}.get(
        table, shortening.plain_forms
    )
    if rest := len(rows) - len(shown):
        section.remarks.append(f"And {rest:,} more.")
    if "Inferred" in parts:
        section.remarks.append("Inferred was launched by another thread while this one waited.")
    if compiling := [header for header in parts if header.startswith("Compile")]:
        section.remarks.append(f"{', '.join(compiling)}: the part spent compiling and autotuning.")
    section.remarks += _remarks(summary, rows, shown)
    return section


def _tree_labels(shown: Table) -> Iterator[str]:
    paths = short_paths(shown["file"])
    step = 2 if 2 * shown["depth"].max(initial=0) <= _WIDEST_INDENT else 1
    name_of = dict(shown[["node", "name"]].tolist())
    for row in shown:
        depth = int(row["depth"])
        indent = " " * min(step * depth, _WIDEST_INDENT)
        indent += f"[{depth}] " if step * depth > _WIDEST_INDENT else ""
        name = row["name"].removeprefix(f"{name_of.get(row['parent'])}/")
        yield _with_source(indent + _called(name, _place(row, paths)), row)


def _left_out(rows: Table, shown: Table, top: int | None) -> Iterator[str]:
    rest = rows[~np.isin(rows["node"], shown["node"])]
    is_aside = rest["name"] == LIBRARY_THREADS.function
    if len(small := rest[~is_aside]):
        rule = f" of under {_LEAST_WEIGHT:.0%} each" if top is None else ""
        gpu, wall = (int(small[column].sum()) for column in ("self_ns", "self_wall_ns"))
        more = f" and {duration(wall)} of wall time" if wall > 0 else ""
        yield f"Left out: {counted(len(small), 'node')}{rule},"
        yield f"with {duration(gpu)} of GPU time{more} in all. --top N shows more."
    for wall in rest["wall_ns"][is_aside].tolist():
        yield f"Library threads that launched nothing, with {duration(wall)}, are not shown."


def tree(summary: JobSummary, top: int | None) -> Section:
    rows = summary.tables["tree"]
    weighty = max(int(np.count_nonzero(code.weights(rows) >= _LEAST_WEIGHT)), 1)
    shown = code.heaviest(rows, weighty if top is None else top)
    title, times = "Calling contexts (GPU time of what they launched, and time on the host)", _GPU
    if summary.compared > 1:
        times = {"GPU": "total_ns", **_SPREAD, "Wall": "wall_ns"}
    section = _section(title, rows, shown, times, list(_tree_labels(shown)))
    section.forms_of = _call_forms
    if summary.compared > 1:
        who = "ranks" if summary.has_ranks else "processes"
        section.remarks.append(
            f"Least, Mean and Most are the GPU time of one of {summary.compared:,} {who}."
        )
    if len(shown) < len(rows):
        section.remarks.append(" ".join(_left_out(rows, shown, top)))
    section.remarks += _remarks(summary, rows, shown)
    return section
