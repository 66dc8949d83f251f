"""GPU time and host time by PyTorch operator, as in the table of torch.profiler."""

from collections.abc import Iterator

import numpy as np

from pynvmlx._analysis.summary.job import JobSummary
from pynvmlx._analysis.summary.operators import operators_of
from pynvmlx._analysis.summary.ranges import RangeTotals
from pynvmlx._analysis.summary.scan import Accumulator, Batch, Scan
from pynvmlx._analysis.summary.view import Column, DiffTable, View
from pynvmlx._analysis.summary.workers import Slot
from pynvmlx._base import shortening
from pynvmlx._model.arrays import longest_first
from pynvmlx._model.tables import Table, from_columns, name_array


class OperatorTotals(Accumulator):
    def __init__(self, scan: Scan) -> None:
        super().__init__(scan)
        names = self.metadata.names.tolist()
        operators = operators_of(names)
        self._rows = {name: row for row, name in enumerate(sorted(set(operators.values())))}
        row_of = [self._rows[operators[name]] if name in operators else -1 for name in names]
        self._totals = RangeTotals(len(self._rows), np.array(row_of, np.int64))

    def gathers(self, *, is_again: bool) -> list[Slot] | None:
        return self._totals.gathers()

    def add(self, batch: Batch) -> None:
        if self._rows:
            self._totals.add(batch.tables, batch.work)

    def table(self) -> Table:
        totals = self._totals
        rows = from_columns(
            name=name_array(list(self._rows)),
            count=totals.count - totals.redispatches,
            total_ns=totals.gpu_ns,
            self_ns=totals.self_ns,
            wall_ns=totals.wall_ns,
            launches=totals.launches,
            share=totals.self_ns * (100 / max(totals.self_ns.sum(), 1)),
        )
        rows = rows[(totals.count > 0) | (totals.launches > 0)]
        return longest_first(longest_first(longest_first(rows, "wall_ns")), "self_ns")


def _remarks(rows: Table, shown: Table, summary: JobSummary) -> Iterator[str]:
    if summary.launches and not summary.knows_launches:
        yield "The recording does not link GPU work to its launches, so no operator has GPU time."


VIEW = View(
    name="operator",
    key="operators",
    title="Operators",
    about="GPU time of what PyTorch's operators launched, and time on the host",
    accumulator=OperatorTotals,
    columns=[
        Column("share", "Share", "percent", is_summed=True),
        Column("self_ns", "Self GPU", "ns", "GPU time without nested operators", is_summed=True),
        Column("total_ns", "GPU", "ns", "GPU time with nested operators"),
        Column("wall_ns", "Host", "ns", "time on the host, with nested operators"),
        Column("count", "Calls", "count", is_summed=True),
        Column("launches", "Launches", "count"),
    ],
    diff=[
        DiffTable(
            "operators",
            "Operators (GPU time of what they launched)",
            "The GPU time of operator {}",
            calls="count",
            launches="launches",
        )
    ],
    if_empty="No PyTorch operators were recorded. Record with `--operators` or operators=True.",
    in_report="if it has rows",
    label_forms=shortening.cpp_forms,
    remarks=_remarks,
)
