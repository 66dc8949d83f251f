"""What got slower or faster between two recordings. docs/diff.md states the rule."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal, NamedTuple

import numpy as np

from pynvmlx._analysis.calltree.contexts import LIBRARY_THREADS, NO_STACK
from pynvmlx._analysis.diff import matching, recorded, run_length
from pynvmlx._analysis.diff.matching import Measured, Pair
from pynvmlx._analysis.diff.run_length import Length
from pynvmlx._analysis.summary.families import range_families
from pynvmlx._analysis.summary.job import JobSummary, summarize, summarize_unmerged
from pynvmlx._model.batches import Batches

Status = Literal["slower", "faster", "same", "appeared", "went"]

#: A smaller change of a row is called the same.
LEAST_PERCENT = 2
#: The part of all time that a row must gain or lose to be shown, and must gain to fail a build.
SHOWN_WEIGHT, FAILING_WEIGHT = 0.001, 0.01
#: And the time, however short the run is.
LEAST_GPU_NS, LEAST_HOST_NS = 10_000, 1_000_000
#: A range with so many calls a process is not failed for its longest, in which it warms up.
LEAST_REPEATED = 10

#: The tables that each word after `--by` means.
TABLES_BY = {
    "function": ("functions", "functions_host"),
    "kernel": ("kernels",),
    "copy": ("copies",),
    "range": ("ranges", "ranges_host"),
}
_TOTALS = {"kernel": "All kernels", "copy": "All copies and memsets"}


class Change(NamedTuple):
    before: Measured | None
    after: Measured | None
    status: Status
    #: The earlier time, at the later run's length.
    expected_ns: int
    #: Whether it is slower by more than was allowed, and whether it weighs enough to fail for that.
    is_above: bool = False
    fails: bool = False
    #: Whether it would fail, but does not without its longest call.
    is_excused: bool = False

    @property
    def latest(self) -> Measured:
        row = self.after or self.before
        assert row is not None
        return row

    @property
    def change_ns(self) -> int:
        return (self.after.total_ns if self.after else 0) - self.expected_ns

    @property
    def percent(self) -> float:
        is_known = self.after and self.expected_ns
        return 100 * self.change_ns / self.expected_ns if is_known else np.nan

    @property
    def per_call_percent(self) -> float:
        old, new = self.before, self.after
        if not (old and new and old.total_ns and old.calls > 0 and new.calls > 0):
            return np.nan
        return 100 * (new.total_ns * old.calls / (old.total_ns * new.calls) - 1)


@dataclass
class Side:
    """One recording's rows, as they are compared."""

    summary: JobSummary
    #: By the names in `TABLES_BY`. What was not recorded is empty.
    rows: dict[str, list[Measured]]
    #: Those that had work.
    processes: int
    gpu_models: list[str]
    missing_ranks: list[range]
    #: For recordings that do not state their flags.
    optional_content: dict[str, bool]
    sampling_hz: float

    def total(self, by: str | None = None) -> Measured:
        tables = TABLES_BY[by] if by in _TOTALS else ("kernels", "copies")
        rows = [row for table in tables for row in self.rows[table]]
        return matching.together(rows, _TOTALS.get(by or "", "All GPU work"))._replace(calls=-1)


@dataclass
class Comparison:
    before: Side
    after: Side
    by: str | None
    fail_above: float | None
    length: Length
    #: Of all that the tables cover. Ranges have none, as they nest and leave work out.
    total: Change | None
    #: Those that both recordings have, each with its greatest change first.
    tables: dict[str, list[Change]]

    def rows(self) -> Iterator[tuple[str, Change]]:
        if self.total:
            yield "total", self.total
        yield from ((table, row) for table, rows in self.tables.items() for row in rows)

    def shares(self, *tables: str) -> bool:
        """Whether any row of these tables is in both recordings."""
        return any(row.before and row.after for t in tables for row in self.tables.get(t, ()))

    @property
    def fails(self) -> bool:
        return any(row.fails for _, row in self.rows())

    @property
    def passes_by_being_short(self) -> bool:
        """Whether all the work is too much slower, but so little that this may be chance."""
        is_short = FAILING_WEIGHT * self.before.total().total_ns < LEAST_GPU_NS
        return bool(is_short and self.total and self.total.is_above and not self.fails)

    @property
    def passes_by_a_guess(self) -> bool:
        """Without a range to count, more steps look just like the same steps done twice."""
        if self.length.source != "kernels" or self.fails:
            return False
        same_steps = self.length._replace(ratio=self.length.process_ratio)
        judge = _Judge(same_steps, self.fail_above, 0)
        return judge.total(self.before.total(), self.after.total()).fails


def side(
    batches: Batches,
    by: str | None = None,
    *,
    libraries: bool = False,
    ranks: Collection[int] | None = None,
) -> Side:
    """`ranks` are those that were chosen when it was opened."""
    # Families of ranges are made later, from the names of both sides.
    summary = summarize_unmerged(batches, libraries=libraries)
    if by == "function" and not summary.has_stacks:  # XLA's ranges name functions too.
        summary.tables |= summarize(batches, by, libraries=libraries).tables
    tables = summary.tables

    def read(table: str, *columns: str) -> list[Any]:
        return list(tables[table][["name", *columns]].tolist()) if table in tables else []

    def measured(table: str, time: str, launches: str = "count") -> list[Measured]:
        both = zip(read(table, time, "count"), read(table, launches), strict=True)
        return [Measured(name, ns, calls, count) for (name, ns, calls), (_, count) in both]

    def functions(time: str) -> list[Measured]:
        found = read("functions", time, "count", "file", "line")
        rows = [Measured(name, ns, -1, count, file, line) for name, ns, count, file, line in found]
        is_named = any(row.name != NO_STACK.function for row in rows)
        return [row for row in rows if is_named and row.name != LIBRARY_THREADS.function]

    rows = {
        "functions": functions("total_ns"),
        "functions_host": functions("wall_ns"),
        "kernels": measured("kernels", "total_ns"),
        "copies": measured("copies", "total_ns"),
        "ranges": measured("ranges", "gpu_ns", "launches"),
        "ranges_host": [
            Measured(name, ns, calls, launches, longest_ns=longest_ns)
            for name, ns, calls, launches, longest_ns in read(
                "ranges", "total_ns", "count", "launches", "max_ns"
            )
        ],
    }
    devices = tables["devices"]
    return Side(
        summary,
        {table: [row for row in own if row.total_ns >= 0] for table, own in rows.items()},
        processes=int(np.count_nonzero(tables["processes"]["count"] > 0)),
        gpu_models=sorted(set(filter(None, devices["name"][devices["count"] > 0]))),
        missing_ranks=recorded.missing_ranks(batches.metadata, ranks),
        optional_content=recorded.optional_content(batches, summary),
        sampling_hz=recorded.sampling_hz(batches, summary),
    )


def _pairs(table: str, before: Side, after: Side) -> list[Pair]:
    old, new = before.rows[table], after.rows[table]
    if table in TABLES_BY["function"]:
        return matching.functions(old, new)
    families: dict[str, str] = {}
    if table == "kernels":
        families = matching.kernel_families((row.name for row in old), (row.name for row in new))
    elif table in TABLES_BY["range"]:
        calls = {row.name: row.calls for row in old + new}
        families = range_families(calls, max(before.processes, after.processes, 1))
    return matching.by_name(old, new, families)


class _Judge:
    def __init__(self, length: Length, fail_above: float | None, gpu_ns: float) -> None:
        self._length, self._gpu_ns = length, gpu_ns
        # As a float, 2.3 is a little less than the 2.3% that it allows.
        self._allowed = None if fail_above is None else Fraction(str(fail_above))

    def total(self, old: Measured, new: Measured, whole_ns: float = 0) -> Change:
        expected_ns = self._length.expected_of_mixed_ns(old, new, on_gpu=True)
        return self._judged(old, new, round(expected_ns), whole_ns, LEAST_GPU_NS)

    def _row(self, pair: Pair, whole_ns: float, *, on_gpu: bool) -> Change:
        old, new = pair
        if not old:
            return Change(old, new, "appeared", 0)
        if not new:
            return Change(old, new, "went", round(old.total_ns * self._length.ratio))
        expected_ns = round(self._length.expected_ns(old, new, on_gpu=on_gpu))
        least_ns = LEAST_GPU_NS if on_gpu else LEAST_HOST_NS
        return self._judged(old, new, expected_ns, whole_ns, least_ns)

    def _judged(
        self, old: Measured, new: Measured, expected_ns: int, whole_ns: float, least_ns: int
    ) -> Change:
        gained = new.total_ns - expected_ns
        is_above = self._allowed is not None and 100 * gained > self._allowed * expected_ns
        status: Status = "same"
        is_changed = is_above or 100 * abs(gained) > LEAST_PERCENT * expected_ns
        if is_changed and abs(gained) >= max(SHOWN_WEIGHT * whole_ns, least_ns):
            status = "slower" if gained > 0 else "faster"
        fails = is_above and gained >= max(FAILING_WEIGHT * whole_ns, least_ns)
        return Change(old, new, status, expected_ns, is_above, fails)

    def _excused(self, row: Change, whole_ns: float, processes: Sequence[int]) -> Change:
        """A first call compiles and loads, for a time that differs much from run to run."""
        old, new = row.before, row.after
        if not (row.fails and old and new):
            return row
        steady = []
        for own, count in zip((old, new), processes, strict=True):
            if own.calls < LEAST_REPEATED * (count := max(count, 1)):
                return row
            steady.append(max(own.total_ns - count * own.longest_ns, 0))
        old, new = old._replace(total_ns=steady[0]), new._replace(total_ns=steady[1])
        fails = self._row((old, new), whole_ns, on_gpu=False).fails
        return row._replace(fails=fails, is_excused=not fails)

    def table(self, table: str, pairs: Sequence[Pair], processes: Sequence[int]) -> list[Change]:
        on_gpu, whole_ns = not table.endswith("_host"), self._gpu_ns
        if not on_gpu:
            longest = max((old.total_ns for old, _ in pairs if old), default=0)
            whole_ns = max(whole_ns, longest * self._length.ratio)
        if table not in ("kernels", "copies"):  # What launches nothing has no GPU time to compare.
            pairs = [pair for pair in pairs if any(row and row.total_ns for row in pair)]
        rows = [self._row(pair, whole_ns, on_gpu=on_gpu) for pair in pairs]
        if table == "functions_host":  # It is sampled, and holds imports and the reading of files.
            rows = [row._replace(is_above=False, fails=False) for row in rows]
        elif table == "ranges_host":
            rows = [self._excused(row, whole_ns, processes) for row in rows]
        return sorted(
            rows, key=lambda row: (not row.fails, row.status == "same", -abs(row.change_ns))
        )


def _is_comparable(table: str, before: Side, after: Side) -> bool:
    if table in ("kernels", "copies"):  # They are always recorded, so to have none is a finding.
        return bool(before.rows[table] or after.rows[table])
    if table == "ranges" and not (before.summary.knows_launches and after.summary.knows_launches):
        return False
    old, new = ((s.summary.has_stacks, s.summary.shows_libraries_instead) for s in (before, after))
    is_alike = old == new or table not in TABLES_BY["function"]
    return bool(is_alike and before.rows[table] and after.rows[table])


def compare(
    before: Side, after: Side, by: str | None = None, fail_above: float | None = None
) -> Comparison:
    pairs = {table: _pairs(table, before, after) for table in before.rows}
    old, new = before.total(), after.total()
    gpu_ns, processes = (old.total_ns, new.total_ns), (before.processes, after.processes)
    length = run_length.length(pairs["kernels"], pairs["ranges"], gpu_ns, processes)
    comparison = Comparison(before, after, by, fail_above, length, None, {})
    if bool(old.launches) != bool(new.launches):  # Likelier a failed recording than a change.
        return comparison
    whole_ns = length.expected_of_mixed_ns(old, new, on_gpu=True)
    judge = _Judge(length, fail_above, whole_ns)
    for table in TABLES_BY[by] if by else pairs:
        is_comparable = _is_comparable(table, before, after)
        if is_comparable and (rows := judge.table(table, pairs[table], processes)):
            comparison.tables[table] = rows
    if old.launches and by != "range":
        # Copies may be a negligible part of the run, even all of them together.
        comparison.total = judge.total(before.total(by), after.total(by), whole_ns * (by == "copy"))
    return comparison
