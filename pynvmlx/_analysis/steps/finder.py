"""Find the steps of each process in one pass over a job."""

import collections
import difflib
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from operator import iadd, ior
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.busy import overlap_ns
from pynvmlx._analysis.steps import choice, energy, judged, kinds
from pynvmlx._analysis.steps.judged import Judged
from pynvmlx._analysis.steps.launches import Launches, LaunchReader, joined
from pynvmlx._analysis.steps.markers import Marker, OptimizerMarker, RangeMarker, Source
from pynvmlx._analysis.steps.totals import Coverage, StepTotals
from pynvmlx._analysis.summary.families import range_families
from pynvmlx._analysis.summary.scan import AUTOMATIC, Accumulator, Batch, Scan, StepChoice
from pynvmlx._analysis.summary.workers import Slot, slots
from pynvmlx._base.errors import Error
from pynvmlx._base.formatting import counted
from pynvmlx._model import intervals
from pynvmlx._model.arrays import NEVER, Integers, groups
from pynvmlx._model.batches import Batches
from pynvmlx._model.tables import Table, Tables, from_columns

#: A range or period is chosen from this many launches. If they have none, the next are tried.
_LAUNCHES_TO_CHOOSE = 2**19
_SINGLE_STEPS_IN_WINDOWS = 2**19
_PROFILER_CALL = re.compile(r"cu(?:da)?Profiler(Start|Stop)")


class _Found(NamedTuple):
    """The steps of one process, before they are described."""

    #: In the steady steps.
    computing_ns: int
    process: int
    source: Source
    range_name: str | None
    steps: Table
    kinds: NDArray[np.object_]
    compile_ns: int


def _busier(first: _Found | None, second: _Found | None) -> _Found | None:
    return max(filter(None, (first, second)), key=lambda each: each.computing_ns, default=None)


@dataclass
class Steps:
    #: The steps of the process that computes most in them, which the others usually wait for. In a
    #: very long run, a row is the sum of `count` steps.
    rows: Table = field(default_factory=lambda: np.empty(0, kinds.COLUMNS))
    steady: Table = field(default_factory=lambda: np.empty(0, kinds.COLUMNS))
    source: Source | None = None
    range_name: str | None = None
    #: That process's recorded time before its first steady step, and its sampled time in compilers.
    start_up_ns: int = 0
    compile_wall_ns: int = 0
    #: By process. One that is missing has no steps and no marks, and is judged as a whole.
    judged: dict[int, Judged] = field(default_factory=dict)
    #: By rank, the processes that have steady steps.
    of_rank: dict[int, int] = field(default_factory=dict)
    #: The longest time of a process from its first work to its last, without compiling.
    elapsed_ns: int = 0
    is_named_by_hand: bool = False
    #: Joules and their error on that process's GPUs, for each row and then for a steady step.
    energy: NDArray[np.float64] | None = None

    @property
    def count(self) -> int:
        return int(self.rows["count"].sum())

    @property
    def steady_count(self) -> int:
        return int(self.steady["count"].sum())

    def usual(self, column: str) -> float:
        """The median of the steady steps."""
        return float(np.median(self.steady[column] / self.steady["count"]))

    @property
    def step_energy(self) -> tuple[float, float]:
        """The mean joules of a steady step and their error, or NaN."""
        joules, error = (np.nan, np.nan) if self.energy is None else self.energy[:, -1].tolist()
        return joules, error

    @property
    def step_ns(self) -> int:
        """The median steady step, or -1."""
        return round(self.usual("wall_ns")) if len(self.steady) else -1


class _Process:
    """It follows the optimizer from the start, and beside it a range or period once it has one."""

    def __init__(
        self, metadata: Tables, reader: LaunchReader, number: int, name: str | None
    ) -> None:
        self._names, self._reader = metadata.names, reader
        self._threads = {int(metadata.rows["processes"]["pid"][number])}
        self.unseen = intervals.unseen(metadata, [number])
        self.updates = self._totals(OptimizerMarker())
        self.other = None if name is None else self._totals(RangeMarker(name, self._names))
        self._coverage = Coverage()
        self._waiting: list[tuple[Launches, Table]] = []
        self._samples = metadata.rows["stack_samples"][:0]
        #: The times of cudaProfilerStart and cudaProfilerStop, each with True for a start.
        self.marks: list[tuple[int, bool]] = []
        #: When the work began and finished: all of it, and what was launched between the marks.
        self.spans = {False: (NEVER, 0), True: (NEVER, 0)}

    def _totals(self, marker: Marker) -> StepTotals:
        if len(self.unseen[0]):  # A row of several steps would nearly always span two windows.
            marker.single_steps = _SINGLE_STEPS_IN_WINDOWS
        return StepTotals(marker, self._reader)

    def add(self, launches: Launches, rows: dict[str, Table], *, is_last: bool) -> None:
        threads, samples = rows["kernels"]["thread"], rows["stack_samples"]
        self._threads.update(thread for thread, _ in groups(threads))
        samples = samples[np.isin(samples["thread"], list(self._threads))]
        self._samples = np.concatenate([self._samples, samples])
        self._widen(launches, is_marked=False)
        if self.marks:
            is_inside = np.searchsorted(self.marked(), launches.time_ns, "right") % 2 == 1
            self._widen(launches.where(is_inside), is_marked=True)
        self._waiting.append((launches, rows["ranges"]))
        waiting = sum(len(own.token) for own, _ in self._waiting)
        if self.other or is_last or waiting >= _LAUNCHES_TO_CHOOSE:
            self._flush(is_last=is_last)

    def _widen(self, launches: Launches, *, is_marked: bool) -> None:
        start, end = self.spans[is_marked]
        start, end = launches.start_ns.min(initial=start), launches.end_ns.max(initial=end)
        self.spans[is_marked] = int(start), int(end)

    def _flush(self, *, is_last: bool) -> None:
        launches = joined([own for own, _ in self._waiting])
        parts, self._waiting = [own for _, own in self._waiting], []
        ranges = np.concatenate(parts) if len(parts) > 1 else parts[0]
        if not self.other and (marker := choice.range_or_period(launches, ranges, self._names)):
            self.other = self._totals(marker)
        # The host may be batches ahead of the GPU, so a sample waits for the launches after it.
        is_due = self._samples["end_ns"] < (NEVER if is_last else launches.time_ns.max(initial=0))
        due, self._samples = self._samples[is_due], self._samples[~is_due]
        covered = self._coverage.of(launches)
        for totals in filter(None, (self.updates, self.other)):
            totals.add(launches, covered, ranges)
            totals.add_samples(due)

    def marked(self) -> Integers:
        """Return the starts and ends, in turn, of the times that the program has marked."""
        times: list[int] = []
        for time_ns, is_start in sorted(self.marks):
            if is_start == (len(times) % 2 == 0):
                times.append(time_ns)
        return np.array(times + [NEVER] * (len(times) % 2), np.int64)


def _are_marked(marker: Marker, steps: Table, marked: Integers) -> NDArray[np.bool_]:
    """In a program that marks nothing, all steps are."""
    # An optimizer's step begins before the program has got to the mark, so the middle decides.
    lengths = np.minimum(np.diff(marker.starts, append=marker.end_ns), steps["wall_ns"])
    places = np.searchsorted(marked, marker.starts + lengths // 2, "right")
    return np.asarray((places % 2 == 1) | (len(marked) == 0))


def _without_unseen(marker: Marker, parts: Table, unseen: intervals.Spans) -> NDArray[np.bool_]:
    """Take the time between windows out of the parts, and return which steps those windows cut."""
    unseen_ns = overlap_ns(unseen, parts["start_ns"], parts["start_ns"] + parts["wall_ns"])
    parts["wall_ns"] -= unseen_ns
    is_cut = unseen_ns > 0
    if len(unseen[0]) and marker.count:
        # A window may begin or end anywhere in a step, even among the optimizer's launches.
        is_cut[1] |= marker.source == "optimizer"
        is_cut[:-1] |= is_cut[1:] & (marker.source == "optimizer")
        is_cut[-2] = True
    return np.asarray(is_cut[1:-1])


class StepFinder(Accumulator):
    """`steps` is ready after the first pass."""

    def __init__(self, scan: Scan) -> None:
        super().__init__(scan)
        self._choice, self._is_given = scan.step_choice, scan.steps is not None
        self.steps = scan.steps or Steps(is_named_by_hand=self._choice.range is not None)
        self._reader = LaunchReader(self.metadata)
        calls = map(_PROFILER_CALL.fullmatch, self.metadata.names.tolist())
        self._marks = {at: call[1] == "Start" for at, call in enumerate(calls) if call}
        self._processes: dict[int, _Process] = {}
        self._range_calls = np.zeros(len(self.metadata.names), np.int64)
        self._devices: dict[int, set[int]] = collections.defaultdict(set)
        self.needs_samples = not self._is_given
        self._busiest: _Found | None = None
        self._has_unlinked_work = False
        #: It gets the steps of every process, as rows of `StepTotals.parts`.
        self.on_steps: Callable[[int, Table], None] | None = None

    def gathers(self, *, is_again: bool) -> list[Slot] | None:
        if self.on_steps:
            return None
        found = slots(self, _range_calls=iadd, _devices=ior, _has_unlinked_work=ior)
        found += slots(self.steps, judged=ior, of_rank=ior, elapsed_ns=max)
        return [] if self._is_given else found + slots(self, _busiest=_busier)

    def add(self, batch: Batch) -> None:
        if self._is_given:
            return
        rows = batch.tables.rows
        if batch.process not in self._processes:
            self._processes[batch.process] = _Process(
                self.metadata, self._reader, batch.process, self._choice.range
            )
        process, devices = self._processes[batch.process], batch.work.device
        self._devices[batch.process].update(device for device, _ in groups(devices))
        marks = rows["api"][np.isin(rows["api"]["name_id"], list(self._marks))]
        marks = marks[:0] if len(intervals.intervals_of(self.metadata, batch.process)) else marks
        process.marks += [
            (time, self._marks[at]) for time, at in marks[["end_ns", "name_id"]].tolist()
        ]
        # Without the times of launches, nothing says which work belongs to a range.
        is_linked = len(batch.work.launch_ns) == 0 or batch.work.launch_ns.max() >= 0
        self._has_unlinked_work |= not is_linked
        usable = rows if is_linked else rows | {"ranges": rows["ranges"][:0]}
        process.add(self._reader.read(batch), usable, is_last=batch.window[1] == NEVER)
        self._range_calls += np.bincount(
            rows["ranges"]["name_id"], minlength=len(self._range_calls)
        )
        if batch.window[1] == NEVER:
            self._finish(batch.process, self._processes.pop(batch.process))

    def _finish(self, number: int, process: _Process) -> None:
        marked, parts = process.marked(), process.updates.parts()
        compile_ns = int(parts["compile_ns"].sum())
        marker = process.other.marker if process.other else None
        if self._choice.range is None:
            launches = int(parts["launches"].sum())
            marker = choice.final(process.updates.marker, parts[1:-1], marker, launches)
        start, end = process.spans[len(marked) > 0]
        unseen_ns = overlap_ns(process.unseen, np.array([start]), np.array([max(start, end)]))
        self.steps.elapsed_ns = max(
            self.steps.elapsed_ns, end - start - compile_ns - int(unseen_ns[0])
        )
        if process.other and marker is process.other.marker:
            parts = process.other.parts()
        is_marked = _are_marked(marker, parts[1:-1], marked) if marker else np.zeros(0, bool)
        if marker and is_marked.any():
            own = np.full(len(is_marked), kinds.SKIPPED, object)
            is_cut = _without_unseen(marker, parts, process.unseen)
            own[is_cut] = kinds.CUT
            if (is_chosen := is_marked & ~is_cut & (marker.numbers >= self._choice.skip)).any():
                chosen = parts[1:-1][is_chosen]
                own[is_chosen] = kinds.kinds_of(chosen, is_period=marker.source == "period")
            if (own == kinds.STEADY).any():
                by_hand = len(marked) > 0 or self._choice != AUTOMATIC
                self.steps.judged[number] = judged.of_steps(marker, parts, own, is_chosen=by_hand)
                self.steps.of_rank[int(self.metadata.rows["processes"]["rank"][number])] = number
            steps = parts[1:-1]
            computing_ns = int(steps["computing_ns"][own == kinds.STEADY].sum())
            found = _Found(computing_ns, number, marker.source, marker.name, steps, own, compile_ns)
            self._busiest = _busier(self._busiest, found)
            if self.on_steps:
                self.on_steps(number, steps)
        elif len(marked):
            span = int(marked[0]), max(int(marked[-1]), end)
            self.steps.judged[number] = Judged.between(marked, span)

    def before_samples(self) -> None:
        """Describe the steps of the busiest process."""
        found, self._busiest = self._busiest, None
        if found is None:
            return
        steps, rows = self.steps, self.metadata.rows
        steps.rows = kinds.described(found.steps, found.kinds, found.process, rows["frames"])
        steps.steady = steps.rows[steps.rows["is_steady"]]
        steps.source, steps.range_name = found.source, found.range_name
        steps.compile_wall_ns = found.compile_ns
        if len(steps.steady) and not len(intervals.intervals_of(self.metadata, found.process)):
            began_ns = rows["processes"]["start_ns"][found.process]
            steps.start_up_ns = max(int(steps.steady["start_ns"][0] - began_ns), 0)

    def summarize_samples(self, device: int, samples: Table) -> NDArray[np.float64] | None:
        rows = self.steps.rows
        if len(rows) and device in self._devices[rows["process"][0]]:
            return energy.of_steps(rows, samples)
        return None

    def end_pass(self) -> bool:
        if of_gpus := [each for each in self.sampled if each is not None]:
            self.steps.energy = np.sum(of_gpus, axis=0)
        name, skip = self._choice
        if self._is_given or len(self.steps.steady):
            return True
        if name is not None and self._has_unlinked_work:
            raise Error(
                "--range cannot be used, since the recording does not link work to launches."
            )
        if name is not None and not len(self.steps.rows):
            raise Error(self._why_no_range(name))
        if skip:
            found = counted(self.steps.count, "step")
            raise Error(f"--skip {skip} leaves no step to judge: the recording has {found}.")
        return True

    def _why_no_range(self, name: str) -> str:
        used = np.flatnonzero(self._range_calls)
        calls: dict[str, int] = dict(
            zip(self.metadata.names[used], self._range_calls[used].tolist(), strict=True)
        )
        families = range_families(calls, len(self.metadata.rows["processes"]))
        names = sorted({families.get(each, each) for each in calls})
        if name in names:
            return (
                f"No call of the range {name!r} can be a step. Each is still open, is replayed by "
                "a graph, or lies outside cudaProfilerStart and cudaProfilerStop."
            )
        nearest = ", ".join(map(repr, difflib.get_close_matches(name, names, 5, 0)))
        others = f"The nearest are {nearest}." if names else "It has no ranges at all."
        return f"No range named {name!r} has ended in the recording. {others}"

    def table(self) -> Table:
        rows, figures = self.steps.rows, self.steps.energy
        joules, error = np.full((2, len(rows)), np.nan) if figures is None else figures[:, :-1]
        columns = {name: rows[name] for name in rows.dtype.names or ()}
        return from_columns(**columns, energy_j=joules, energy_error_j=error)


def find_steps(batches: Batches, choice: StepChoice) -> Steps:
    scan = Scan(batches, step_choice=choice)
    finder = scan.accumulator(StepFinder)
    scan.run()
    return finder.steps
