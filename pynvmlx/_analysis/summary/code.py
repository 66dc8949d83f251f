"""What the views by function, line and file, and the call tree, have in common."""

import collections
import functools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.calltree import code
from pynvmlx._analysis.calltree.contexts import NO_STACK, OUTSIDE_USER_CODE
from pynvmlx._analysis.calltree.tree import CallTree, TreeBuilder, call_tree
from pynvmlx._analysis.diff import matching
from pynvmlx._analysis.summary.scan import Accumulator, Batch, Scan
from pynvmlx._analysis.summary.view import Column, DiffTable, View
from pynvmlx._analysis.summary.workers import Slot, slots
from pynvmlx._base import shortening
from pynvmlx._model.tables import Table, from_columns

if TYPE_CHECKING:
    from pynvmlx._analysis.summary.job import JobSummary

COLUMNS = (
    Column("share", "Share", "percent"),
    Column("total_ns", "GPU", "ns", "GPU time of the work that it and its callees launched"),
    Column("self_ns", "Self GPU", "ns", "GPU time without its callees", is_summed=True),
    Column(
        "backward_ns",
        "Backward",
        "ns",
        "the part of GPU time that is in a backward pass",
        is_optional=True,
    ),
    Column("wall_ns", "Wall", "ns", "sampled time on the host, including waits and callees"),
    Column(
        "self_wall_ns",
        "Self wall",
        "ns",
        "wall time without callees",
        is_summed=True,
        is_optional=True,
        is_detail=True,
    ),
    Column(
        "inferred_ns",
        "Inferred",
        "ns",
        "GPU time that another thread launched while this one waited, as in a backward pass",
        is_optional=True,
        is_detail=True,
    ),
    Column(
        "compile_ns", "Compile", "ns", "GPU time spent compiling and autotuning", is_optional=True
    ),
    Column(
        "compile_wall_ns",
        "Compile wall",
        "ns",
        "wall time spent compiling and autotuning",
        is_optional=True,
        is_detail=True,
    ),
    Column("count", "Launches", "count"),
)


class CallTreeTotals(Accumulator):
    def __init__(self, scan: Scan) -> None:
        super().__init__(scan)
        self.builder = TreeBuilder(self.metadata, libraries=scan.libraries)

    def gathers(self, *, is_again: bool) -> list[Slot] | None:
        return slots(self, builder=TreeBuilder.join)

    def add(self, batch: Batch) -> None:
        self.builder.add(batch.process, batch.tables)

    @functools.cached_property
    def tree(self) -> CallTree:
        if self.builder.hides_all_work:
            return call_tree(self.batches, libraries=True)
        return self.builder.tree()


def short_paths(files: Iterable[str | None]) -> dict[str | None, str]:
    """Shorten each path to the fewest trailing parts that make it unique."""
    short: dict[str | None, str] = {None: ""}
    pending, kept = {file for file in files if file}, 0
    while pending:
        kept += 1
        tails = {file: "/".join(file.split("/")[-kept:]) for file in pending}
        uses = collections.Counter(tails.values())
        short.update({file: tail for file, tail in tails.items() if uses[tail] == 1})
        pending = {file for file in pending if file not in short}
    return short


def location(row: Any, paths: dict[str | None, str]) -> str:
    return paths[row["file"]] + (f":{row['line']}" if row["line"] >= 0 else "")


def call_label(name: str, where: str, *, is_inside: bool = False) -> str:
    return f"{name} ({'inside ' * is_inside}{where})" if where else name


def row_label(name: str, row: Any, paths: dict[str | None, str]) -> str:
    return call_label(name, location(row, paths), is_inside=bool(row["is_inside"]))


def with_source(label: str, row: Any) -> str:
    return f"{label}  {(row['source'] or '').strip()}".rstrip()


def call_forms(label: str) -> list[str]:
    """Drop the source text first, and then shorten a C++ name step by step."""
    call = re.split(r"(?<=\S)  ", label, maxsplit=1)[0]
    if not (parts := re.fullmatch(r"( *)(.+)( \([^()]+\))", call)):
        return [label, call]
    return [label, *(parts[1] + form + parts[3] for form in shortening.cpp_forms(parts[2]))]


def with_columns(rows: Table, **more: NDArray[Any]) -> Table:
    return from_columns(**{name: rows[name] for name in rows.dtype.names or ()} | more)


def with_share(rows: Table, summary: "JobSummary") -> Table:
    share = 100.0 * rows["total_ns"] / (int(rows["self_ns"].sum()) or np.nan)
    return with_columns(rows, share=share)


def remarks(rows: Table, shown: Table, summary: "JobSummary") -> Iterator[str]:
    if not summary.has_stacks:
        return
    if summary.shows_libraries_instead:
        yield "No launch has a frame of your own code, so the frames of libraries are shown."
    if (rows["wall_ns"] < 0).any():
        yield "Wall time is not available, as no stacks were sampled."
    elif summary.tree and summary.tree.sums_threads:
        yield "Wall time is summed over threads and processes."
    if (shown["count"][shown["name"] == NO_STACK.function] > 0).any():
        yield f"{NO_STACK.function} is work whose caller is not known."


def comparable(rows: Table) -> Table:
    """The rows for `diff`, without libraries' idle workers. There are none if no stack is known."""
    names = rows["name"]
    is_idle = np.isin(names, OUTSIDE_USER_CODE) & (rows["count"] == 0)
    kept: Table = rows[~is_idle & (names != NO_STACK.function).any()]
    return kept


def gpu_time_diff(name: str, prepare: Callable[[Table], Table] = comparable) -> DiffTable:
    """Declare how `diff` compares the view by function, line or file."""
    title = f"{name.title()}s (GPU time of what they launched)"
    subject = f"The GPU time of {name} {{}}"
    return DiffTable(f"{name}s", title, subject, prepare=prepare, match=matching.in_files)


def declare_view(name: str, key: str, **fields: Any) -> View:
    """Declare a view of the call tree. `fields` add to the common ones, or replace them."""

    class Rows(Accumulator):
        def __init__(self, scan: Scan) -> None:
            super().__init__(scan)
            self._calls = scan.accumulator(CallTreeTotals)

        def table(self) -> Table:
            tree = self._calls.tree
            return code.nodes(tree) if name == "tree" else code.summary(tree, name)

    common: dict[str, Any] = {
        "title": key.title(),
        "about": "GPU time of what they launched, and wall time on the host",
        "columns": COLUMNS,
        "if_empty": "No finished launch was recorded.",
        "in_report": "never",
        "needs_stacks": True,
        "top": code.heaviest,
        "prepare": with_share,
        "remarks": remarks,
    }
    return View(name, key, accumulator=Rows, **common | fields)
