"""Find the steps of each process in one pass over a job."""

import difflib
import re
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.steps import edges, kinds
from pynvmlx._analysis.steps.launches import Launches, LaunchReader, joined
from pynvmlx._analysis.steps.totals import StepTotals
from pynvmlx._analysis.summary.families import range_families
from pynvmlx._analysis.summary.scan import Accumulator, Batch, Scan, StepChoice
from pynvmlx._base.errors import Error
from pynvmlx._base.formatting import counted
from pynvmlx._model.arrays import NEVER, Integers
from pynvmlx._model.batches import Batches, Window
from pynvmlx._model.tables import Table, Tables

#: The marker is chosen from this many launches. If there is none, the next so many are tried.
_LAUNCHES_TO_CHOOSE = 2**19
_PROFILER_CALL = re.compile(r"cu(?:da)?Profiler(Start|Stop)")


class Judged(NamedTuple):
    """The part of a process to judge: its steady steps, or what cudaProfilerStart has marked."""

    #: Times on the host. What is launched from edge `n` to the next is judged if `is_judged[n]`.
    edges: Integers
    is_judged: NDArray[np.bool_]
    #: From the beginning of the first such part until its last work has finished.
    window: Window
    steady_steps: int


@dataclass
class Steps:
    #: The steps of the process that computes most in them, which the others usually wait for.
    rows: Table = field(default_factory=lambda: np.empty(0, kinds.COLUMNS))
    source: edges.Source | None = None
    range_name: str | None = None
    #: That process's recorded time before its first steady step, and its sampled time in compilers.
    start_up_ns: int = 0
    compile_wall_ns: int = 0
    #: By process. One that is missing has no steps and no marks, and is judged as a whole.
    judged: dict[int, Judged] = field(default_factory=dict)

    @property
    def steady(self) -> Table:
        rows: Table = self.rows[self.rows["is_steady"]]
        return rows

    @property
    def step_ns(self) -> int:
        """The median steady step, or -1."""
        return round(np.median(self.steady["wall_ns"])) if len(self.steady) else -1


class _Process:
    def __init__(self, metadata: Tables, reader: LaunchReader, pid: int, name: str | None) -> None:
        self._names, self._threads = metadata.names, {pid}
        self.marker: edges.Marker | None
        self.marker = edges.RangeMarker(name, metadata.names) if name is not None else None
        self._reader, self.totals, self.compile_wall_ns = reader, StepTotals(reader), 0
        self._waiting: list[tuple[Launches, Table, Table]] = []
        #: The times of cudaProfilerStart and cudaProfilerStop, each with True for a start.
        self.marks: list[tuple[int, bool]] = []
        #: When the last work that was launched between them finished.
        self.finished_ns = 0

    def add(self, launches: Launches, rows: dict[str, Table]) -> None:
        self._threads.update(rows["kernels"]["thread"][:: len(rows["kernels"]) // 64 + 1].tolist())
        samples = rows["stack_samples"]
        samples = samples[np.isin(samples["thread"], list(self._threads))]
        is_marked = (
            np.searchsorted(self.marked(), launches.time_ns, "right") % 2 == 1
            if self.marks
            else False
        )
        self.finished_ns = int(launches.end_ns.max(initial=self.finished_ns, where=is_marked))
        compiling = samples[self._reader.is_compiling[samples["stack_id"]]]
        self.compile_wall_ns += int((compiling["end_ns"] - compiling["start_ns"]).sum())
        self._waiting.append((launches, rows["ranges"], samples))
        if self.marker or sum(len(own.token) for own, *_ in self._waiting) >= _LAUNCHES_TO_CHOOSE:
            self.flush()

    def flush(self) -> None:
        if not self._waiting:
            return
        parts, *tables = zip(*self._waiting, strict=True)
        launches, (ranges, samples) = joined(list(parts)), map(np.concatenate, tables)
        self._waiting = []
        self.marker = self.marker or edges.choose(launches, ranges, self._names)
        if self.marker:
            self.marker.add(launches, ranges)
            self.totals.add_launches(self.marker.edges, launches)
            self.totals.add_samples(self.marker.edges, samples)

    def marked(self) -> Integers:
        """Return the starts and ends, in turn, of the times that the program has marked."""
        times: list[int] = []
        for time_ns, is_start in sorted(self.marks):
            if is_start == (len(times) % 2 == 0):
                times.append(time_ns)
        return np.array(times + [NEVER] * (len(times) % 2), np.int64)


class StepFinder(Accumulator):
    """`steps` is ready after the first pass."""

    def __init__(self, scan: Scan) -> None:
        super().__init__(scan)
        self._choice, self._is_given = scan.step_choice, scan.steps is not None
        self.steps = scan.steps or Steps()
        self._reader = LaunchReader(self.metadata)
        calls = map(_PROFILER_CALL.fullmatch, self.metadata.names.tolist())
        self._marks = {at: call[1] == "Start" for at, call in enumerate(calls) if call}
        self._processes: dict[int, _Process] = {}
        self._range_calls = np.zeros(len(self.metadata.names), np.int64)
        self._most_computing_ns, self._has_unlinked_work = -1, False

    def add(self, batch: Batch) -> None:
        if self._is_given:
            return
        rows = batch.tables.rows
        if batch.process not in self._processes:
            pid, name = int(rows["processes"]["pid"][batch.process]), self._choice.range
            self._processes[batch.process] = _Process(self.metadata, self._reader, pid, name)
        process = self._processes[batch.process]
        marks = rows["api"][np.isin(rows["api"]["name_id"], list(self._marks))]
        process.marks += [
            (time, self._marks[at]) for time, at in marks[["end_ns", "name_id"]].tolist()
        ]
        # Without the times of launches, nothing says which work belongs to a range.
        is_linked = len(batch.work.launch_ns) == 0 or batch.work.launch_ns.max() >= 0
        self._has_unlinked_work |= not is_linked
        process.add(
            self._reader.read(batch), rows if is_linked else rows | {"ranges": rows["ranges"][:0]}
        )
        self._range_calls += np.bincount(
            rows["ranges"]["name_id"], minlength=len(self._range_calls)
        )
        if batch.window[1] == NEVER:
            self._finish(batch.process, self._processes.pop(batch.process))

    def _finish(self, number: int, process: _Process) -> None:
        process.flush()
        marked = process.marked()
        if process.marker and len(process.marker.steps()[0]):
            self._add_steps(number, process.marker, process, marked)
        elif len(marked):
            is_inside = np.arange(len(marked) - 1) % 2 == 0
            window = int(marked[0]), max(int(marked[-1]), process.finished_ns)
            self.steps.judged[number] = Judged(marked, is_inside, window, 0)

    def _add_steps(
        self, process: int, marker: edges.Marker, state: _Process, marked: Integers
    ) -> None:
        firsts, last = marker.steps()
        steps = state.totals.of_steps(marker.edges, firsts, last)
        times = np.append(marker.edges, NEVER)[np.append(firsts, last)]
        # An optimizer's step begins before the program has got to the mark, so the middle decides.
        middles = times[:-1] + np.minimum(np.diff(times), steps["wall_ns"]) // 2
        is_marked = np.searchsorted(marked, middles, "right") % 2 == 1
        is_chosen = is_marked if is_marked.any() else ~is_marked
        is_chosen[: self._choice.skip] = False
        own = np.full(len(steps), "skipped", object)
        if is_chosen.any():
            own[is_chosen] = kinds.kinds_of(steps[is_chosen])
        steady = steps[is_steady := own == kinds.STEADY]
        if len(steady):
            window = int(steady["start_ns"][0]), int(steady["start_ns"][-1] + steady["wall_ns"][-1])
            self.steps.judged[process] = Judged(times, is_steady, window, len(steady))
        if (computing_ns := int(steady["computing_ns"].sum())) > self._most_computing_ns:
            self._most_computing_ns = computing_ns
            self.steps.rows = kinds.described(steps, own, process, self.metadata.rows["frames"])
            self.steps.source, self.steps.range_name = marker.source, marker.name
            began_ns = self.metadata.rows["processes"]["start_ns"][process]
            self.steps.start_up_ns = int((steady["start_ns"][:1] - began_ns).clip(0).sum())
            self.steps.compile_wall_ns = state.compile_wall_ns

    def end_pass(self) -> bool:
        name, skip = self._choice
        if self._is_given or len(self.steps.steady):
            return True
        if name is not None and self._has_unlinked_work:
            raise Error(
                "--range cannot be used, since the recording does not link work to launches."
            )
        if name is not None and not len(self.steps.rows):
            raise Error(
                f"No range named {name!r} has ended in the recording. {self._nearest(name)}"
            )
        if skip:
            found = counted(len(self.steps.rows), "step")
            raise Error(f"--skip {skip} leaves no step to judge: the recording has {found}.")
        return True

    def _nearest(self, name: str) -> str:
        used = np.flatnonzero(self._range_calls)
        calls: dict[str, int] = dict(
            zip(self.metadata.names[used], self._range_calls[used].tolist(), strict=True)
        )
        families = range_families(calls, len(self.metadata.rows["processes"]))
        names = sorted({families.get(each, each) for each in calls})
        nearest = ", ".join(map(repr, difflib.get_close_matches(name, names, 5, 0)))
        return f"The nearest are {nearest}." if names else "It has no ranges at all."

    def table(self) -> Table:
        return self.steps.rows


def find_steps(batches: Batches, choice: StepChoice) -> Steps:
    scan = Scan(batches, step_choice=choice)
    finder = scan.accumulator(StepFinder)
    scan.run()
    return finder.steps
