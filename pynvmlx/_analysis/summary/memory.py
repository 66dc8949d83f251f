"""What the views of memory by line, function and module have in common."""

import collections
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from pynvmlx._analysis.calltree.contexts import NO_USER_FRAME
from pynvmlx._analysis.calltree.user_lines import NO_LINE, UserLines
from pynvmlx._analysis.diff import matching
from pynvmlx._analysis.memory.history import MemoryReplay
from pynvmlx._analysis.memory.holders import EARLIER, uses_text
from pynvmlx._analysis.summary import code
from pynvmlx._analysis.summary.scan import Accumulator, Scan
from pynvmlx._analysis.summary.view import Column, DiffTable, View
from pynvmlx._model.arrays import Integers
from pynvmlx._model.frames import Frame
from pynvmlx._model.tables import Table

if TYPE_CHECKING:
    from pynvmlx._analysis.summary.job import JobSummary

FIGURES = [(name, "i8") for name in ("count", "peak_bytes", "live_bytes", "allocated_bytes")]
_MAX_COMPILED = 3
_DTYPE = np.dtype(
    [
        ("name", "O"),
        *FIGURES,
        *(("function", "O"), ("file", "O"), ("line", "i8"), ("source", "O"), ("is_inside", "?")),
    ]
)


class MemoryTotals(Accumulator):
    def __init__(self, scan: Scan) -> None:
        super().__init__(scan)
        self._replay = scan.accumulator(MemoryReplay)

    def by_stack(self) -> tuple[Integers, Integers]:
        """Return stacks, and a row of the `FIGURES` for each. A stack comes once for each GPU."""
        stack_ids, figures = [np.empty(0, np.int64)], [np.empty((0, len(FIGURES)), np.int64)]
        for own in self._replay.fullest:
            stack_ids.append(own.stack_ids)
            columns = own.counts, own.held(own.peak), own.held(own.end), own.allocated
            figures.append(np.column_stack(columns))
        return np.concatenate(stack_ids), np.concatenate(figures)

    def earlier(self) -> Integers:
        """The `FIGURES` of what no line explains."""
        held = [(own.peak.earlier_bytes, own.end.earlier_bytes) for own in self._replay.fullest]
        return np.array([-1, *np.sum([(0, 0), *held], axis=0), -1], np.int64)

    def by_code(self, place: Callable[[Frame], tuple[str, Frame]]) -> Table:
        """`place` gives the name and the frame of the row for a line of the user's code."""
        stack_ids, figures = self.by_stack()
        sums: dict[tuple[str, Frame], Any] = collections.defaultdict(int)
        if len(stack_ids):
            lines, unknown = UserLines(self.metadata), (NO_USER_FRAME.function, NO_USER_FRAME)
            for line, own in zip(lines.of_stacks(stack_ids).tolist(), figures, strict=True):
                sums[unknown if line == NO_LINE else place(lines.frames[line])] += own
        if (earlier := self.earlier()).max() > 0:
            sums[EARLIER, Frame(EARLIER)] = earlier
        rows: list[tuple[Any, ...]] = [
            (name, *own, f.function, f.file or None, f.line, f.source, f.kind == "inside")
            for (name, f), own in sums.items()
        ]
        return np.array(sorted(rows, key=lambda row: (-row[2], -row[3], -row[4], row[0])), _DTYPE)


def _remarks(rows: Table, shown: Table, summary: "JobSummary") -> Iterator[str]:
    for history in summary.memory:
        whose = (
            f"Process {history.process}, which holds the most, at"
            if summary.processes > 1
            else "At"
        )
        yield f"{whose} its peak on GPU {history.device}: {uses_text(history.peak)}."
    yield from (needs.text() for needs in summary.compiled_needs[:_MAX_COMPILED])


def declare_view(
    name: str, by: str, prepare_diff: Callable[[Table], Table] = lambda rows: rows, **fields: Any
) -> View:
    key, title = name.replace("-", "_"), f"Memory by {by}"
    match = matching.by_name if by == "module" else matching.in_files
    diff = DiffTable(
        key,
        f"{title} (held at the peak)",
        "",
        time="peak_bytes",
        launches=None,
        can_fail=False,
        is_memory=True,
        prepare=prepare_diff,
        match=match,
    )
    columns = [
        Column("peak_bytes", "At peak", "bytes", "held when the process's live bytes were highest"),
        Column("live_bytes", "At end", "bytes", "held when the recording ended"),
        Column("allocated_bytes", "Allocated", "bytes", "the sum of all its allocations"),
        Column("count", "Allocations", "count"),
    ]
    common: dict[str, Any] = {
        "columns": [own._replace(is_summed=by != "module") for own in columns],
        "if_empty": "No GPU memory was recorded. Use `pynvmlx record` with its defaults.",
        "in_report": "never",
        "label_forms": code.call_forms,
        "remarks": _remarks,
    }
    return View(name, key, title, diff=[diff], **common | fields)
