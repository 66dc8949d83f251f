"""Sum a process's launches and stack samples between each edge of a marker and the next."""

import numpy as np

from pynvmlx._analysis.steps.launches import COMMUNICATION, COMPUTING, COPY, Launches, LaunchReader
from pynvmlx._analysis.steps.markers import Marker
from pynvmlx._model.arrays import Integers, run_starts
from pynvmlx._model.tables import Table, from_columns

#: The time in which work ran of each use, or of one listed before it.
_COVERED = "computing_ns", "kernels_ns", "busy_ns"
_OF_LAUNCHES = "total_ns", "downloaded_bytes", "optimizer_launches", "compiler_launches", *_COVERED
SUMS = "launches", "compile_ns", *_OF_LAUNCHES


class Coverage:
    """Gives each launch the time that nothing which started earlier has covered."""

    def __init__(self) -> None:
        self._until = [0, 0, 0]

    def of(self, launches: Launches) -> list[Integers]:
        starts, ends, uses = launches.start_ns, launches.end_ns, launches.use
        order = None if (starts[1:] >= starts[:-1]).all() else np.argsort(starts, kind="stable")
        if order is not None:
            starts, ends, uses = starts[order], ends[order], uses[order]
        found: list[Integers] = []
        until = self._until.copy()
        for use in COMPUTING, COMMUNICATION, COPY:
            if found and until[use] == until[use - 1] and not (uses == use).any():
                self._until[use] = self._until[use - 1]
                found.append(found[-1])
                continue
            reached = np.maximum.accumulate(np.append(until[use], ends * (uses <= use)))
            self._until[use] = int(reached[-1])
            covered = np.maximum(reached[1:] - np.maximum(reached[:-1], starts), 0)
            if order is not None:
                covered[order] = covered.copy()
            found.append(covered)
        return found


class StepTotals:
    """Interval `n` ends at edge `n`. So the first is what precedes all steps."""

    def __init__(self, marker: Marker, reader: LaunchReader) -> None:
        self.marker, self._reader = marker, reader
        names = *SUMS, "end_ns", "pause_ns", "pause_line"
        self._columns = {name: np.zeros(1, np.int64) for name in names}

    def add(self, launches: Launches, covered: list[Integers], ranges: Table) -> None:
        self.marker.add(launches, ranges)
        edges = self.marker.edges
        if more := len(edges) + 1 - len(self._columns["end_ns"]):
            self._columns = {name: np.pad(own, (0, more)) for name, own in self._columns.items()}
        if len(launches.time_ns) == 0:
            return
        cuts = np.append(0, np.searchsorted(launches.time_ns, edges))
        counts = np.diff(cuts, append=len(launches.time_ns))
        used = np.flatnonzero(counts)
        self._columns["launches"][used] += counts[used]
        times, flags = (
            launches.end_ns - launches.start_ns,
            (launches.is_optimizer, launches.is_compiling),
        )
        values = times, launches.downloaded_bytes, *flags, *covered
        for name, column in zip(_OF_LAUNCHES, values, strict=True):
            if column.dtype != bool or column.any():  # Flags are slow to sum, and rarely set.
                self._columns[name][used] += np.add.reduceat(column, cuts[used], dtype=np.int64)
        ends = self._columns["end_ns"]
        ends[used] = np.maximum(ends[used], np.maximum.reduceat(launches.end_ns, cuts[used]))

    def add_samples(self, samples: Table) -> None:
        """Note compiling, and the line at which the host stayed longest."""
        stack_ids, lengths = samples["stack_id"], samples["end_ns"] - samples["start_ns"]
        # A sample stands for the time before it, and its thread was seen only at the end.
        intervals = np.searchsorted(self.marker.edges, samples["end_ns"], "right")
        compile_ns = np.maximum(lengths, 1) * self._reader.is_compiling[stack_ids]
        np.add.at(self._columns["compile_ns"], intervals, compile_ns)
        order = np.lexsort((-lengths, intervals))
        longest = order[run_starts(intervals[order])]
        longest = longest[lengths[longest] > self._columns["pause_ns"][intervals[longest]]]
        self._columns["pause_ns"][intervals[longest]] = lengths[longest]
        self._columns["pause_line"][intervals[longest]] = self._reader.line_of[stack_ids[longest]]

    def parts(self) -> Table:
        """Return a row for what precedes the steps, the steps' rows, and one for what follows."""
        marker = self.marker
        own = {name: np.append(column, 0) for name, column in self._columns.items()}
        bounds = np.append(marker.starts, marker.end_ns)
        firsts = np.append(0, np.searchsorted(marker.edges, bounds) + 1)
        # A step is over when its work has finished and the host has begun the next.
        ends = np.maximum.reduceat(own["end_ns"], firsts)
        ends[: len(marker.starts)] = np.maximum(ends[: len(marker.starts)], marker.starts)
        if marker.source == "range":
            ends[-2] = max(ends[-2], marker.end_ns * bool(marker.count))
        ends = np.maximum.accumulate(ends)
        part_of = np.searchsorted(firsts, np.arange(len(own["end_ns"])), "right") - 1
        longest = np.lexsort((-own["pause_ns"], part_of))[firsts]
        return from_columns(
            count=np.pad(np.diff(marker.numbers, append=marker.count), 1),
            start_ns=np.append(ends[0], ends[:-1]),
            wall_ns=np.diff(ends, prepend=ends[0]),
            **{name: np.add.reduceat(own[name], firsts) for name in SUMS},
            pause_ns=own["pause_ns"][longest],
            pause_line=own["pause_line"][longest],
        )
