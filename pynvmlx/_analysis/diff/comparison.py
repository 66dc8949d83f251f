"""What got slower or faster between two recordings. docs/diff.md states the rule."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal, NamedTuple

import numpy as np

from pynvmlx._analysis.calltree.plugin import COMPILING
from pynvmlx._analysis.diff import matching, recorded, run_length, step_time
from pynvmlx._analysis.diff.matching import Measured, Pair
from pynvmlx._analysis.diff.run_length import Length
from pynvmlx._analysis.diff.step_time import StepChange, Unjudged
from pynvmlx._analysis.memory.history import MemoryReplay, peak_bytes
from pynvmlx._analysis.steps.finder import Steps
from pynvmlx._analysis.steps.steady import Steady
from pynvmlx._analysis.summary.job import JobSummary, report_views, summarize_views
from pynvmlx._analysis.summary.scan import Scan
from pynvmlx._analysis.summary.view import DiffTable, View
from pynvmlx._analysis.views import view_named
from pynvmlx._model.batches import Batches
from pynvmlx._model.tables import Table

Status = Literal["slower", "faster", "same", "appeared", "went"]

#: A row that changes by less than this is reported as the same.
MIN_PERCENT = 2
#: The share of the total time by which a row must change to be shown, and to fail a build.
SHOWN_WEIGHT, FAILING_WEIGHT = 0.001, 0.01
#: The absolute time by which a row must change, however short the run is.
MIN_GPU_NS, MIN_HOST_NS = 10_000, 1_000_000
#: With this many calls per process, a row does not fail because of its longest call.
MIN_REPEATED = 10

#: The views that are compared without `--by`.
_DEFAULT_VIEWS = ("step", "function", "line", "module", "kernel", "copy", "range")
#: The views of GPU work itself, which every recording has, each with the label of its total.
_TOTALS = {"kernel": "All kernels", "copy": "All copies and memsets"}


class Change(NamedTuple):
    before: Measured | None
    after: Measured | None
    status: Status
    #: The time before, scaled to the amount of work in the later run.
    expected_ns: int
    #: Whether it exceeds --fail-above, and whether it is also large enough to fail the build.
    is_above: bool = False
    fails: bool = False
    #: Whether it passes only because its longest call is ignored.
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
    #: By the key of each `DiffTable`. A table that was not recorded is empty.
    rows: dict[str, list[Measured]]
    #: The number of processes that had GPU work.
    processes: int
    gpu_models: list[str]
    missing_ranks: list[range]
    #: For recordings that do not state their flags.
    optional_content: dict[str, bool]
    sampling_hz: float
    #: All the steps of the recording. The rows cover only the steady ones if `is_steady`.
    steps: Steps
    is_steady: bool
    #: Autotuning is left out of the total, unless the other recording cannot do that.
    counts_compiling: bool = False

    @property
    def peak_bytes(self) -> int:
        """-1 if memory was not recorded."""
        return peak_bytes(self.summary.memory) if self.summary.memory else -1

    def total(self, by: str | None = None) -> Measured:
        if is_memory(by):
            return Measured("Peak memory", self.peak_bytes, -1, 0)
        tables = diff_tables(by) if by in _TOTALS else ("kernels", "copies")
        rows = [
            row
            for table in tables
            for row in self.rows[table]
            if self.counts_compiling or row.name != COMPILING.function
        ]
        return matching.together(rows, _TOTALS.get(by or "", "All GPU work"))._replace(calls=-1)


@dataclass
class Comparison:
    before: Side
    after: Side
    by: str | None
    fail_above: float | None
    length: Length
    #: The change of the total. Ranges have none, because they nest and do not cover all work.
    total: Change | None
    #: The tables that could be compared, each sorted with its largest change first.
    tables: dict[str, list[Change]]
    #: None unless both recordings have steady steps.
    step: StepChange | None

    @property
    def judges_step(self) -> bool:
        """If so, the tables only explain. One row may well get slower in a faster step."""
        return self.step is not None and self.by in (None, "step")

    def rows(self) -> Iterator[tuple[str, Change]]:
        if self.total:
            yield "total", self.total
        yield from ((table, row) for table, rows in self.tables.items() for row in rows)

    def shares(self, *tables: str) -> bool:
        """Whether any row of these tables is in both recordings."""
        return any(row.before and row.after for t in tables for row in self.tables.get(t, ()))

    @property
    def fails(self) -> bool:
        if self.step and self.judges_step and self.fail_above is not None:
            return self.step.verdict(self.fail_above) == "failed"
        return any(row.fails for _, row in self.rows())

    @property
    def unjudged_loss(self) -> Unjudged | None:
        """What a pass would overlook: the time outside the steady steps, or all without them."""
        if self.fail_above is None or self.fails or not (self.judges_step or self.by is None):
            return None
        rest = step_time.unjudged(self.before.steps, self.after.steps, self.step, self.length.ratio)
        return rest if rest.exceeds(self.fail_above) else None

    @property
    def passes_by_being_short(self) -> bool:
        """True if the total exceeds the limit, but by so little time that it may be noise."""
        is_short = FAILING_WEIGHT * self.before.total().total_ns < MIN_GPU_NS
        return bool(is_short and self.total and self.total.is_above and not self.fails)

    @property
    def passes_by_a_guess(self) -> bool:
        """True if it passes only by assuming that more kernel calls mean more steps."""
        if self.length.source != "kernels" or self.fails:
            return False
        same_steps = self.length._replace(ratio=self.length.process_ratio)
        judge = _Judge(same_steps, self.fail_above, 0)
        return judge.total(self.before.total(), self.after.total()).fails


def diff_tables(by: str | None) -> dict[str, tuple[View, DiffTable]]:
    """The tables that `--by` selects, by their keys."""
    views = map(view_named, [by] if by else _DEFAULT_VIEWS)
    return {table.key: (view, table) for view in views for table in view.diff}


def is_memory(by: str | None) -> bool:
    return any(table.is_memory for _, table in diff_tables(by).values())


def _measured(table: DiffTable, rows: Table) -> list[Measured]:
    rows = table.prepare(rows.copy())

    def column(key: str | None, default: Any) -> Any:
        return rows[key].tolist() if key in (rows.dtype.names or ()) else [default] * len(rows)

    figures = column(table.time, -1), column(table.calls, -1), column(table.launches, 0)
    details = column("file", None), column("line", -1), column(table.longest_call, 0)
    return [row for row in map(Measured, rows["name"], *figures, *details) if row.total_ns >= 0]


def sides(
    recordings: Sequence[Batches],
    steps: Sequence[Steps],
    by: str | None = None,
    *,
    libraries: bool = False,
    ranks: Collection[int] | None = None,
) -> list[Side]:
    """Summarize both recordings. `ranks` are those that were selected when they were opened.

    Unless both have comparable steps, or neither has and both have marked a part, they stay whole.
    """
    kinds = {(bool(own.judged), bool(len(own.steady))) for own in steps}
    is_steady = kinds == {(True, False)} or (
        kinds == {(True, True)} and step_time.are_comparable(*steps)
    )
    is_steady &= not is_memory(by)
    pairs = zip(recordings, steps, strict=True)
    return [
        _side(batches, own, by, is_steady=is_steady, libraries=libraries, ranks=ranks)
        for batches, own in pairs
    ]


def _side(
    batches: Batches,
    steps: Steps,
    by: str | None,
    *,
    is_steady: bool,
    libraries: bool,
    ranks: Collection[int] | None,
) -> Side:
    batches = Steady(batches, steps) if is_steady else batches
    views = report_views(batches)
    wanted = (view for view, _ in (diff_tables(None) | diff_tables(by)).values())
    for view in wanted:
        if view not in views and (
            view.name == by or batches.metadata.has_stacks or not view.needs_stacks
        ):
            views.append(view)
    # Ranges are merged into families later, from the names of both recordings.
    scan = Scan(batches, libraries=libraries, merges_ranges=False, steps=steps)
    scan.accumulator(MemoryReplay)
    summary = summarize_views(scan, views)
    tables = summary.tables
    rows = {
        key: _measured(table, tables[view.key]) if view.key in tables else []
        for key, (view, table) in (diff_tables(None) | diff_tables(by)).items()
    }
    devices = tables["devices"]
    return Side(
        summary,
        rows,
        processes=int(np.count_nonzero(tables["processes"]["count"] > 0)),
        gpu_models=sorted(set(filter(None, devices["name"][devices["count"] > 0]))),
        missing_ranks=recorded.missing_ranks(batches.metadata, ranks),
        optional_content=recorded.optional_content(batches, summary),
        sampling_hz=recorded.sampling_hz(batches, summary),
        steps=steps,
        is_steady=is_steady,
    )


class _Judge:
    def __init__(self, length: Length, fail_above: float | None, gpu_ns: float) -> None:
        self._length, self._gpu_ns = length, gpu_ns
        # As a float, 2.3 is a little less than the 2.3% that it allows.
        self._allowed = None if fail_above is None else Fraction(str(fail_above))

    def total(self, old: Measured, new: Measured, whole_ns: float = 0) -> Change:
        expected_ns = self._length.expected_of_mixed_ns(old, new, on_gpu=True)
        return self._judged(old, new, round(expected_ns), whole_ns, MIN_GPU_NS)

    def _row(self, pair: Pair, whole_ns: float, *, on_gpu: bool) -> Change:
        old, new = pair
        if not old:
            return Change(old, new, "appeared", 0)
        if not new:
            return Change(old, new, "went", round(old.total_ns * self._length.ratio))
        expected_ns = round(self._length.expected_ns(old, new, on_gpu=on_gpu))
        min_ns = MIN_GPU_NS if on_gpu else MIN_HOST_NS
        return self._judged(old, new, expected_ns, whole_ns, min_ns)

    def _judged(
        self, old: Measured, new: Measured, expected_ns: int, whole_ns: float, min_ns: int
    ) -> Change:
        gained = new.total_ns - expected_ns
        is_above = self._allowed is not None and 100 * gained > self._allowed * expected_ns
        status: Status = "same"
        is_changed = is_above or 100 * abs(gained) > MIN_PERCENT * expected_ns
        if is_changed and abs(gained) >= max(SHOWN_WEIGHT * whole_ns, min_ns):
            status = "slower" if gained > 0 else "faster"
        fails = is_above and gained >= max(FAILING_WEIGHT * whole_ns, min_ns)
        return Change(old, new, status, expected_ns, is_above, fails)

    def _excused(self, row: Change, whole_ns: float, processes: Sequence[int]) -> Change:
        """Judge a row again without its longest call, since warm-up time varies between runs."""
        old, new = row.before, row.after
        if not (row.fails and old and new):
            return row
        steady = []
        for own, count in zip((old, new), processes, strict=True):
            if own.calls < MIN_REPEATED * (count := max(count, 1)):
                return row
            steady.append(max(own.total_ns - count * own.longest_ns, 0))
        old, new = old._replace(total_ns=steady[0]), new._replace(total_ns=steady[1])
        fails = self._row((old, new), whole_ns, on_gpu=False).fails
        return row._replace(fails=fails, is_excused=not fails)

    def table(
        self, table: DiffTable, pairs: Sequence[Pair], processes: Sequence[int]
    ) -> list[Change]:
        whole_ns = self._gpu_ns
        if not table.on_gpu:
            longest = max((old.total_ns for old, _ in pairs if old), default=0)
            whole_ns = max(whole_ns, longest * self._length.ratio)
        rows = [self._row(pair, whole_ns, on_gpu=table.on_gpu) for pair in pairs]
        rows = [
            row
            if table.can_fail and row.latest.name != COMPILING.function
            else row._replace(is_above=False, fails=False)
            for row in rows
        ]
        if table.longest_call:
            rows = [self._excused(row, whole_ns, processes) for row in rows]
        return sorted(
            rows, key=lambda row: (not row.fails, row.status == "same", -abs(row.change_ns))
        )


def _hides_autotuning(*sides: Side) -> bool:
    """True if one side keeps autotuning apart from its kernels, and the other has no stacks."""
    compiles = [any(row.name == COMPILING.function for row in s.rows["kernels"]) for s in sides]
    can_tell = [own or s.summary.has_stacks for s, own in zip(sides, compiles, strict=True)]
    return any(compiles) and not all(can_tell)


def _is_comparable(view: View, table: str, before: Side, after: Side) -> bool:
    if view.name in ("kernel", "category") and before.counts_compiling:
        return False
    if view.name == "step":
        return before.is_steady
    if view.name in _TOTALS:  # Here, having no rows on one side is a real change.
        return bool(before.rows[table] or after.rows[table])
    has_links = before.summary.knows_launches and after.summary.knows_launches
    if table in ("ranges", "operators") and not has_links:
        return False
    old, new = ((s.summary.has_stacks, s.summary.shows_libraries_instead) for s in (before, after))
    is_alike = old == new or not view.needs_stacks
    return bool(is_alike and before.rows[table] and after.rows[table])


def compare(
    before: Side, after: Side, by: str | None = None, fail_above: float | None = None
) -> Comparison:
    before.counts_compiling = after.counts_compiling = _hides_autotuning(before, after)
    old, new = before.total(), after.total()
    gpu_ns, processes = (old.total_ns, new.total_ns), (before.processes, after.processes)
    pairs = {
        key: table.match(before.rows[key], after.rows[key], max(*processes, 1))
        for key, (_, table) in (diff_tables(None) | diff_tables(by)).items()
    }
    kernels = [] if before.counts_compiling else pairs["kernels"]
    length, step = run_length.length(kernels, pairs["ranges"], gpu_ns, processes), None
    if before.is_steady and len(before.steps.steady):
        step = step_time.step_change(before.steps, after.steps)
        counts = [
            sum(own.steady_steps for own in side.steps.judged.values()) for side in (before, after)
        ]
        length = Length(
            counts[1] / counts[0], "steps", after.steps.range_name, length.process_ratio, 0
        )
    if is_memory(by):
        length = Length(1, "steps", None, 1, 0)
        old, new = before.total(by), after.total(by)
    comparison = Comparison(before, after, by, fail_above, length, None, {}, step)
    if bool(old.launches) != bool(new.launches):  # More likely a failed recording.
        return comparison
    whole_ns = length.expected_of_mixed_ns(old, new, on_gpu=True)
    judge = _Judge(length, None if comparison.judges_step else fail_above, whole_ns)
    for key, (view, table) in diff_tables(by).items():
        own = pairs[key]
        if view.name not in _TOTALS:  # Drop the rows with no time on either side.
            own = [pair for pair in own if any(row and row.total_ns for row in pair)]
        if own and _is_comparable(view, key, before, after):
            comparison.tables[key] = judge.table(table, own, processes)
    if (old.launches and by != "range") or (is_memory(by) and comparison.tables):
        # Copies may be a negligible part of the run, even all of them together.
        comparison.total = judge.total(before.total(by), after.total(by), whole_ns * (by == "copy"))
    return comparison
