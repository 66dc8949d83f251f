"""What one process recently did on the CPU: its stack samples, API calls and compilations."""

import collections
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.busy import covered_until
from pynvmlx._analysis.calltree.plugins import plugins_for
from pynvmlx._analysis.calltree.user_lines import NO_LINE, UserLines
from pynvmlx._model.arrays import NEVER, Integers, groups, run_starts
from pynvmlx._model.tables import Names, Table, Tables, from_columns

#: The usual time between two stack samples.
_PERIOD_NS = 10_000_000
#: Samples miss short intervals that add up to this long about once in 20,000 times.
_HARD_TO_MISS_NS = 10 * _PERIOD_NS


class NamedRows:
    """The API calls or ranges of one batch. Each distinct name is matched only once."""

    def __init__(self, rows: Table, names: Names) -> None:
        self._rows, self._names = rows, names
        self._name_ids = rows["name_id"].astype(np.intp)
        is_used = np.zeros(len(names) + 1, bool)  # The last entry is for a `name_id` of -1.
        is_used[self._name_ids] = True
        self._used = np.flatnonzero(is_used[:-1]).tolist()

    def matching(self, pattern: str) -> Table:
        """Return a copy of the rows whose name starts with a match of the regular expression."""
        if not (name_ids := [n for n in self._used if re.match(pattern, self._names[n])]):
            return self._rows[:0].copy()
        is_match = np.zeros(len(self._names) + 1, bool)
        is_match[name_ids] = True
        return self._rows[is_match[self._name_ids]]


def compile_range_pattern(metadata: Tables) -> str:
    """Match the NVTX ranges in which a framework compiles. It is "" if the job has none."""
    prefixes = (prefix for plugin in plugins_for(metadata) for prefix in plugin.compile_ranges)
    return "|".join(map(re.escape, prefixes))


class RecentSpans:
    """Time spans, each with a thread and a value.

    A query looks back at most `horizon_ns`. So older spans can be dropped, and the answer does
    not depend on where the recording was cut into batches.
    """

    def __init__(self, horizon_s: int = 2) -> None:
        self.horizon_ns = horizon_s * 10**9
        self.rows = np.empty(0, [(n, "i8") for n in ("start_ns", "end_ns", "thread", "value")])

    def drop_old(self, now_ns: int) -> None:
        if len(self.rows):
            self.rows = self.rows[self.rows["end_ns"] >= max(now_ns - self.horizon_ns, 0)]

    def add(self, starts: Integers, ends: Integers, threads: Any, values: Any) -> None:
        if len(starts):
            values = np.broadcast_to(values, len(starts))
            new = from_columns(start_ns=starts, end_ns=ends, thread=threads, value=values)
            self.rows = np.concatenate([self.rows, new.astype(self.rows.dtype)])

    def add_rows(self, rows: Table, values: Any = 0) -> None:
        """A row that never ended has an `end_ns` of -1, and is left out."""
        if (is_open := rows["end_ns"] < 0).any():
            rows, values = rows[~is_open], np.broadcast_to(values, len(rows))[~is_open]
        self.add(rows["start_ns"], rows["end_ns"], rows["thread"], values)

    def covered_ns(self, starts: Integers, ends: Integers) -> Integers:
        """Return how much of each given interval is covered by stored spans."""
        spans = self.rows["start_ns"], self.rows["end_ns"]
        earliest = np.maximum(starts, ends - self.horizon_ns)
        return covered_until(*spans, ends) - covered_until(*spans, earliest)

    def count_ends(self, starts: Integers, ends: Integers, value: int | None = None) -> Integers:
        """Count the stored spans that end in each given interval."""
        rows = self.rows if value is None else self.rows[self.rows["value"] == value]
        if len(rows) == 0:
            return np.zeros(len(starts), np.int64)
        times, earliest = np.sort(rows["end_ns"]), np.maximum(starts, ends - self.horizon_ns)
        return np.searchsorted(times, ends) - np.searchsorted(times, earliest)

    def outermost(self, thread: int) -> Table:
        """Return the sorted spans of one thread, or of all threads if `thread` is -1.

        Nested spans are left out, because a runtime API call contains a driver API call.
        """
        rows = self.rows if thread < 0 else self.rows[self.rows["thread"] == thread]
        rows = rows[np.lexsort((-rows["end_ns"], rows["start_ns"]))]
        is_outer = np.ones(len(rows), bool)
        is_outer[1:] = rows["end_ns"][1:] > np.maximum.accumulate(rows["end_ns"])[:-1]
        return rows[is_outer]


class HostActivity:
    """Add the batches of one process in order of time."""

    def __init__(self, lines: UserLines, compile_ranges: str) -> None:
        self._lines, self._compile_ranges = lines, compile_ranges
        self.compiling, self._samples = RecentSpans(600), RecentSpans(600)
        #: The spans that checks store in `watch_host`, under names of their own choice.
        self.recent: dict[str, RecentSpans] = collections.defaultdict(RecentSpans)

    def add(self, batch: Tables, from_ns: int) -> None:
        for spans in self.compiling, self._samples, *self.recent.values():
            spans.drop_old(from_ns)
        if len(samples := batch.rows["stack_samples"]):
            self._samples.add_rows(samples, self._lines.of_stacks(samples["stack_id"]))
            self.compiling.add_rows(samples[self._lines.is_compiling(samples["stack_id"])])
        if self._compile_ranges:
            for ranges in batch.rows["ranges"], batch.other_ranges:
                compiling = NamedRows(ranges, batch.names).matching(self._compile_ranges)
                compiling["end_ns"][compiling["end_ns"] < 0] = NEVER
                self.compiling.add_rows(compiling)

    def sampled_lines(
        self, starts: Integers, ends: Integers, threads: NDArray[Any], series: str = ""
    ) -> Integers:
        """For each interval, return the line where its thread spent the most time, or `NO_LINE`.

        Intervals that follow each other across batches are to have a `series`, of any name.
        """
        found = np.full(len(starts), NO_LINE)
        asked = self.recent[f"series {series}"] if series else RecentSpans()
        asked.add(starts, ends, threads, 0)
        starts = np.maximum(starts, ends - self._samples.horizon_ns // 2)
        for thread, members in groups(threads) if len(self._samples.rows) else ():
            if thread >= 0:
                rows = self._samples.outermost(thread)
                found[members] = _longest_seen(rows, starts[members], ends[members], asked)
        return found


def _likely_met(samples: Table, rows: Integers, ends: Integers, asked: RecentSpans) -> Any:
    """Whether the samples that were merged in these rows are likely to have met the intervals.

    They are if the intervals cover much of the row, or the line was seen in one the last time.
    """
    order = np.argsort(samples["value"], kind="stable")
    earlier_ns = np.zeros(len(samples), np.int64)
    is_same = np.diff(samples["value"][order]) == 0
    earlier_ns[order[1:][is_same]] = samples["end_ns"][order[:-1][is_same]]
    seen_ns = earlier_ns[rows]
    was_seen = (ends - seen_ns < asked.horizon_ns) & (asked.covered_ns(seen_ns - 1, seen_ns) > 0)
    return was_seen | (asked.covered_ns(samples["start_ns"][rows], ends) >= _HARD_TO_MISS_NS)


def _longest_seen(samples: Table, starts: Integers, ends: Integers, asked: RecentSpans) -> Integers:
    # A sample's row covers the time since the previous sample, but its stack was seen only at the
    # row's end. If equal samples were merged, it was also seen at unknown times within the row.
    # Those may all have missed the intervals that are shorter than a period.
    seen_until = np.ascontiguousarray(samples["end_ns"])
    seen_from = np.minimum(samples["start_ns"] + _PERIOD_NS * 2, seen_until - 1)
    first = np.searchsorted(seen_until, starts, side="right")
    counts = np.maximum(np.searchsorted(seen_from, ends) - first, 0)
    spans = np.repeat(np.arange(len(starts)), counts)
    rows = np.arange(len(spans)) + (first - np.cumsum(counts) + counts)[spans]
    times = np.minimum(seen_until[rows], ends[spans])
    times -= np.maximum(samples["start_ns"][rows], starts[spans])
    is_seen = (seen_until[rows] <= ends[spans]) | (times >= _PERIOD_NS * 3 // 2)
    if not is_seen.all():
        is_seen |= _likely_met(samples, rows, ends[spans], asked)
    spans, rows, times = spans[is_seen], rows[is_seen], times[is_seen]
    found = np.full(len(starts), NO_LINE)
    if len(spans) == 0:
        return found
    order = np.lexsort((samples["value"][rows], spans))
    spans, rows = spans[order], rows[order]
    runs = run_starts(spans, samples["value"][rows])
    spans, rows, times = spans[runs], rows[runs], np.add.reduceat(times[order], runs)
    best = np.lexsort((rows, -times, spans))
    best = best[run_starts(spans[best])]
    found[spans[best]] = samples["value"][rows[best]]
    return found
