"""Sum a process's launches and stack samples between each edge and the next."""

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.steps.launches import COMMUNICATION, COMPUTING, COPY, Launches, LaunchReader
from pynvmlx._model.arrays import Integers, run_starts
from pynvmlx._model.tables import Table, from_columns

_SUMS = "launches", "total_ns", "downloaded_bytes", "optimizer_launches", "compiles"
#: The time in which work ran of each use, or of one listed before it.
_COVERED = "computing_ns", "kernels_ns", "busy_ns"


class StepTotals:
    """Interval `n` ends at edge `n`. So the first is what precedes all steps."""

    def __init__(self, reader: LaunchReader) -> None:
        self._reader = reader
        names = *_SUMS, *_COVERED, "end_ns", "pause_ns", "pause_line"
        self._columns = {name: np.zeros(0, np.int64) for name in names}
        self._covered_until = [0, 0, 0]

    def _grow(self, size: int) -> None:
        for name, column in self._columns.items():
            self._columns[name] = np.pad(column, (0, max(size - len(column), 0)))

    def add_launches(self, edges: Integers, launches: Launches) -> None:
        self._grow(len(edges) + 1)
        if len(launches.time_ns) == 0:
            return
        cuts = np.append(0, np.searchsorted(launches.time_ns, edges))
        counts = np.diff(cuts, append=len(launches.time_ns))
        used = np.flatnonzero(counts)
        values = {
            "total_ns": launches.end_ns - launches.start_ns,
            "downloaded_bytes": launches.downloaded_bytes,
            "optimizer_launches": launches.is_optimizer,
            "compiles": launches.is_compiling,
            **dict(zip(_COVERED, self._newly_covered(launches), strict=True)),
        }
        self._columns["launches"][used] += counts[used]
        for name, column in values.items():
            self._columns[name][used] += np.add.reduceat(column, cuts[used], dtype=np.int64)
        ends = self._columns["end_ns"]
        ends[used] = np.maximum(ends[used], np.maximum.reduceat(launches.end_ns, cuts[used]))

    def _newly_covered(self, launches: Launches) -> list[Integers]:
        """Return the time of each launch that nothing which started earlier has covered."""
        starts, ends, uses = launches.start_ns, launches.end_ns, launches.use
        order = None if (starts[1:] >= starts[:-1]).all() else np.argsort(starts, kind="stable")
        if order is not None:
            starts, ends, uses = starts[order], ends[order], uses[order]
        found: list[Integers] = []
        until = self._covered_until.copy()
        for use in COMPUTING, COMMUNICATION, COPY:
            if found and until[use] == until[use - 1] and not (uses == use).any():
                self._covered_until[use] = self._covered_until[use - 1]
                found.append(found[-1])
                continue
            reached = np.maximum.accumulate(np.append(until[use], ends * (uses <= use)))
            self._covered_until[use] = int(reached[-1])
            covered = np.maximum(reached[1:] - np.maximum(reached[:-1], starts), 0)
            if order is not None:
                covered[order] = covered.copy()
            found.append(covered)
        return found

    def add_samples(self, edges: Integers, samples: Table) -> None:
        """Note compiling, and the line at which the host stayed longest."""
        self._grow(len(edges) + 1)
        stack_ids, lengths = samples["stack_id"], samples["end_ns"] - samples["start_ns"]
        # A sample stands for the time before it, and its thread was seen only at the end.
        intervals = np.searchsorted(edges, samples["end_ns"], "right")
        np.add.at(self._columns["compiles"], intervals, self._reader.is_compiling[stack_ids])
        order = np.lexsort((-lengths, intervals))
        longest = order[run_starts(intervals[order])]
        longest = longest[lengths[longest] > self._columns["pause_ns"][intervals[longest]]]
        self._columns["pause_ns"][intervals[longest]] = lengths[longest]
        self._columns["pause_line"][intervals[longest]] = self._reader.line_of[stack_ids[longest]]

    def of_steps(self, edges: Integers, firsts: NDArray[np.intp], last: int) -> Table:
        """Return a row for each step. They begin at the edges `firsts`, and end at edge `last`."""
        own = {name: column[: last + 1] for name, column in self._columns.items()}
        sums = {name: np.add.reduceat(own[name], firsts + 1) for name in (*_SUMS, *_COVERED)}
        # A step is over when its work has finished and the host has begun the next.
        ends = np.maximum.accumulate(own["end_ns"])[np.append(firsts, last)]
        ends[:-1] = np.maximum(ends[:-1], edges[firsts])
        ends[-1] = max(ends[-2:].max(), edges[last] if last < len(edges) else 0)
        pauses = np.where(
            own["pause_ns"][firsts + 1] >= own["pause_ns"][np.append(firsts[1:], last)],
            firsts + 1,
            np.append(firsts[1:], last),
        )
        return from_columns(
            start_ns=ends[:-1],
            wall_ns=np.diff(ends),
            **sums,
            pause_ns=own["pause_ns"][pauses],
            pause_line=own["pause_line"][pauses],
        )
