"""Ranges by name: their time on the host, and the GPU time of the work launched in them."""

from collections.abc import Iterator

import numpy as np

from pynvmlx._analysis.diff import matching
from pynvmlx._analysis.summary import families, operators
from pynvmlx._analysis.summary.counters import CounterTotals
from pynvmlx._analysis.summary.job import JobSummary
from pynvmlx._analysis.summary.ranges import RangeTotals
from pynvmlx._analysis.summary.scan import Batch, Scan
from pynvmlx._analysis.summary.timed import STATISTICS, Timed, TimedTotals, host_durations
from pynvmlx._analysis.summary.view import Column, DiffTable, View
from pynvmlx._base.formatting import counted
from pynvmlx._model.arrays import longest_first
from pynvmlx._model.tables import Table, from_columns


class RangeStatistics(TimedTotals):
    def __init__(self, scan: Scan) -> None:
        super().__init__(scan)
        self._owned, self._counters = RangeTotals(len(self.names)), CounterTotals(scan.batches)
        self._merges = scan.merges_ranges

    def timed(self, batch: Batch) -> Timed:
        return host_durations(batch.tables.rows["ranges"])

    def add(self, batch: Batch) -> None:
        super().add(batch)
        self._owned.add(batch.tables, batch.work)
        self._counters.add_ranges(batch.tables, batch.work)

    def _occurring(self, rows: Table) -> Table:
        return longest_first(rows[(self._owned.count > 0) | (self._owned.launches > 0)])

    def _merged(self, rows: Table) -> "RangeStatistics | None":
        """If some names differ only by an id, read the job again with one name for each family."""
        processes = len(self.metadata.rows["processes"])
        if not (self._merges and (renamed := families.to_merge(rows, processes))):
            return None
        scan = Scan(families.Merged(self.batches, renamed), merges_ranges=False)
        merged = scan.accumulator(RangeStatistics)
        scan.run()
        return merged

    def table(self) -> Table:
        owned = self._owned
        rows = self.durations.table(
            self.names,
            gpu_ns=owned.gpu_ns,
            gpu_self_ns=owned.self_ns,
            launches=owned.launches,
            unended=owned.count - self.durations.count,
            **self._counters.columns(),
        )
        none_ended = rows["count"] == 0
        rows["total_ns"][none_ended], rows["share"][none_ended] = -1, np.nan
        rows = self._occurring(rows)
        return merged.table() if (merged := self._merged(rows)) else rows

    def trace_summary(self) -> Table:
        """Here `total_ns` is GPU time, whereas in the report it is host time."""
        owned = self._owned
        rows = from_columns(
            name=self.names,
            count=owned.count,
            total_ns=owned.gpu_ns,
            self_ns=owned.self_ns,
            wall_ns=owned.wall_ns,
            launches=owned.launches,
            **self._counters.columns(),
        )
        rows = self._occurring(rows)
        return merged.trace_summary() if (merged := self._merged(rows)) else rows


def _operators_last(rows: Table, summary: JobSummary) -> Table:
    """Operators have a table of their own, and would crowd out the program's ranges."""
    return rows[np.argsort(operators.are_of_operators(rows["name"].tolist()), kind="stable")]


def _remarks(rows: Table, shown: Table, summary: JobSummary) -> Iterator[str]:
    if summary.launches and not summary.knows_launches:
        yield "The recording does not link GPU work to its launches, so no range has GPU time."
    if (np.diff(shown["total_ns"]) > 0).any():
        yield "PyTorch's operators come after the other ranges."
    if unended := int(rows["unended"].sum()):
        yield f"{counted(unended, 'range')} did not end. Such a range adds only to GPU time."


def _match(
    before: list[matching.Measured], after: list[matching.Measured], processes: int
) -> list[matching.Pair]:
    calls = {row.name: row.calls for row in before + after}
    return matching.by_family(before, after, families.range_families(calls, processes))


VIEW = View(
    name="range",
    key="ranges",
    title="Ranges",
    about="time on the host, and the GPU time of what they launched",
    accumulator=RangeStatistics,
    columns=[
        *STATISTICS,
        Column("gpu_ns", "GPU time", "ns", "the work launched in the range or in its inner ranges"),
    ],
    diff=[
        DiffTable(
            "ranges",
            "Ranges (GPU time of what they launched)",
            "The GPU time of range {}",
            time="gpu_ns",
            calls="count",
            launches="launches",
            match=_match,
        ),
        DiffTable(
            "ranges_host",
            "Ranges (time on the host)",
            "The host time of range {}",
            calls="count",
            launches="launches",
            longest_call="max_ns",
            on_gpu=False,
            match=_match,
        ),
    ],
    if_empty="No ranges were recorded. `pynvmlx.annotate` and NVTX make them.",
    prepare=_operators_last,
    remarks=_remarks,
)
