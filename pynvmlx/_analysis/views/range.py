"""Ranges by name: the GPU time of the work launched in them, and their time on the host."""

from collections.abc import Iterator

import numpy as np

from pynvmlx._analysis.diff import matching
from pynvmlx._analysis.summary import families, metering, operators
from pynvmlx._analysis.summary.counters import CounterTotals
from pynvmlx._analysis.summary.job import JobSummary
from pynvmlx._analysis.summary.range_calls import RangeCalls
from pynvmlx._analysis.summary.range_energy import RangeEnergy
from pynvmlx._analysis.summary.ranges import RangeTotals
from pynvmlx._analysis.summary.scan import Batch, Scan
from pynvmlx._analysis.summary.timed import Timed, TimedTotals, host_durations
from pynvmlx._analysis.summary.view import Column, DiffTable, View
from pynvmlx._analysis.summary.workers import Slot
from pynvmlx._base.formatting import counted
from pynvmlx._model.arrays import longest_first
from pynvmlx._model.tables import Table, from_columns

_PER_CALL = "mean_ns", "median_ns", "min_ns", "max_ns"


class RangeStatistics(TimedTotals):
    def __init__(self, scan: Scan) -> None:
        super().__init__(scan)
        self._owned, self._counters = RangeTotals(len(self.names)), CounterTotals(scan.batches)
        self._calls, self._merges = RangeCalls(len(self.names)), scan.merges_ranges
        self._energy = RangeEnergy(self.metadata)
        self.needs_samples = self._energy.is_sampled

    def timed(self, batch: Batch) -> Timed:
        return host_durations(batch.tables.rows["ranges"])

    def gathers(self, *, is_again: bool) -> list[Slot] | None:
        if self._counters.metrics:
            return None
        once = [] if is_again else self._owned.gathers() + self._energy.gathers()
        return self.durations.gathers() + self._calls.gathers() + once

    def add(self, batch: Batch) -> None:
        super().add(batch)
        self._owned.add(batch.tables, batch.work)
        self._counters.add_ranges(batch.tables, batch.work)
        self._energy.add(batch)

    def summarize_samples(self, device: int, samples: Table) -> object:
        return self._energy.of_gpu(device, samples)

    def add_again(self, batch: Batch) -> None:
        super().add_again(batch)
        self._calls.add(batch)

    def end_pass(self) -> bool:
        return super().end_pass() & self._calls.end_pass()

    def _merged(self, rows: Table) -> "RangeStatistics | None":
        """If some names differ only by an id, read the job again with one name for each family."""
        processes = len(self.metadata.rows["processes"])
        if not (
            self._merges and (renamed := families.to_merge(_only_ended(rows.copy()), processes))
        ):
            return None
        scan = Scan(families.Merged(self.batches, renamed), merges_ranges=False)
        merged = scan.accumulator(RangeStatistics)
        scan.run()
        return merged

    def table(self) -> Table:
        owned = self._owned
        gpu, wall = self._calls.durations.table(self.names), self.durations.table(self.names)
        rows = from_columns(
            name=self.names,
            count=owned.count,
            total_ns=owned.gpu_ns,
            self_ns=owned.self_ns,
            wall_ns=np.where(wall["count"] > 0, owned.wall_ns, -1),
            launches=owned.launches,
            **{name: gpu[name] for name in _PER_CALL},
            share=owned.gpu_ns * (100 / max(owned.self_ns.sum(), 1)),
            **{f"wall_{name}": wall[name] for name in _PER_CALL},
            unended=owned.count - wall["count"],
            gpu_ns=owned.gpu_ns,
            gpu_self_ns=owned.self_ns,
            **self._energy.columns(self.sampled),
            **self._counters.columns(),
        )
        rows = longest_first(
            longest_first(rows[(owned.count > 0) | (owned.launches > 0)], "wall_ns")
        )
        return merged.table() if (merged := self._merged(rows)) else rows


def _only_ended(rows: Table) -> Table:
    rows["count"] -= rows["unended"]
    return rows


def _operators_last(rows: Table, summary: JobSummary) -> Table:
    """Operators have a table of their own, and would crowd out the program's ranges."""
    return rows[np.argsort(operators.are_of_operators(rows["name"].tolist()), kind="stable")]


def _remarks(rows: Table, shown: Table, summary: JobSummary) -> Iterator[str]:
    if summary.launches and not summary.knows_launches:
        yield "The recording does not link GPU work to its launches, so no range has GPU time."
    if (np.diff(shown["total_ns"]) > 0).any():
        yield "PyTorch's operators come after the other ranges."
    if unended := int(rows["unended"].sum()):
        yield f"{counted(unended, 'range')} did not end. Such a range has no wall time."


def _match(
    before: list[matching.Measured], after: list[matching.Measured], processes: int
) -> list[matching.Pair]:
    calls = {row.name: row.calls for row in before + after}
    return matching.by_family(before, after, families.range_families(calls, processes))


VIEW = View(
    name="range",
    key="ranges",
    title="Ranges",
    about="GPU time of what they launched, and wall time on the host",
    accumulator=RangeStatistics,
    columns=[
        Column("share", "Share", "percent"),
        Column("total_ns", "GPU time", "ns", "the work launched in the range or its inner ranges"),
        Column("count", "Calls", "count", is_summed=True),
        Column("mean_ns", "Mean", "ns"),
        Column("median_ns", "Median", "ns"),
        Column("min_ns", "Min", "ns", is_detail=True),
        Column("max_ns", "Max", "ns"),
        Column("wall_ns", "Wall", "ns", "time on the host"),
        Column("wall_median_ns", "Wall median", "ns"),
        Column("wall_max_ns", "Wall max", "ns", is_detail=True),
        *metering.COLUMNS,
    ],
    diff=[
        DiffTable(
            "ranges",
            "Ranges (GPU time of what they launched)",
            "The GPU time of range {}",
            calls="count",
            launches="launches",
            prepare=_only_ended,
            match=_match,
        ),
        DiffTable(
            "ranges_host",
            "Ranges (time on the host)",
            "The host time of range {}",
            time="wall_ns",
            calls="count",
            launches="launches",
            longest_call="wall_max_ns",
            on_gpu=False,
            prepare=_only_ended,
            match=_match,
        ),
    ],
    if_empty="No ranges were recorded. `pynvmlx.annotate` and NVTX make them.",
    prepare=_operators_last,
    remarks=_remarks,
)
