"""The base of the views that give statistics of durations by name."""

from typing import Any

from numpy.typing import NDArray

from pynvmlx._analysis.summary.durations import Durations
from pynvmlx._analysis.summary.scan import Accumulator, Batch, Scan
from pynvmlx._analysis.summary.view import Column
from pynvmlx._analysis.summary.workers import Slot
from pynvmlx._model.arrays import Integers, columns, longest_first
from pynvmlx._model.tables import Names, Table

STATISTICS = (
    Column("share", "Share", "percent", is_summed=True),
    Column("total_ns", "Total", "ns", is_summed=True),
    Column("count", "Calls", "count", is_summed=True),
    Column("mean_ns", "Mean", "ns"),
    Column("median_ns", "Median", "ns"),
    Column("min_ns", "Min", "ns"),
    Column("max_ns", "Max", "ns"),
)

#: For each row, an index into the names and a duration.
Timed = tuple[NDArray[Any], Integers]


def host_durations(rows: Table) -> Timed:
    """Return the durations of the API calls or ranges that have ended."""
    name_ids, starts, ends = columns([rows], "name_id start_ns end_ns")
    has_ended = ends >= 0
    return name_ids[has_ended], (ends - starts)[has_ended]


class TimedTotals(Accumulator):
    """A subclass defines `timed`. The names are the recording's, unless it passes its own."""

    def __init__(self, scan: Scan, names: Names | None = None) -> None:
        super().__init__(scan)
        self.names = self.metadata.names if names is None else names
        self.durations = Durations(len(self.names))

    def timed(self, batch: Batch) -> Timed:
        raise NotImplementedError

    def gathers(self, *, is_again: bool) -> list[Slot] | None:
        return self.durations.gathers()

    def add(self, batch: Batch) -> None:
        self.add_again(batch)

    def add_again(self, batch: Batch) -> None:
        self.durations.add(*self.timed(batch))

    def end_pass(self) -> bool:
        self.durations.settle()
        return self.durations.is_settled

    def statistics(self, **more: NDArray[Any]) -> Table:
        """A row for each name that occurred. `more` has further columns, with a value per name."""
        return longest_first(self.durations.table(self.names, **more)[self.durations.count > 0])
