"""What each recorded interval shows: its steps, its memory, and the time of each line."""

import collections
from dataclasses import dataclass, field
from operator import add

import numpy as np

from pynvmlx._analysis.busy import overlap_ns
from pynvmlx._analysis.calltree.user_lines import NO_LINE, UserLines
from pynvmlx._analysis.steps.finder import StepFinder
from pynvmlx._analysis.summary.scan import Accumulator, Batch, Scan
from pynvmlx._analysis.summary.workers import Slot, by_key, slots
from pynvmlx._model.arrays import Integers, columns, groups
from pynvmlx._model.batches import Window
from pynvmlx._model.intervals import intervals_of
from pynvmlx._model.tables import WORK


@dataclass
class Seen:
    """One interval of one process."""

    process: int
    capture: int
    span: Window
    cost_ns: int
    #: Its steady steps, from the first to the last, or else its span. The lines cover this time.
    measured: Window
    steps: int = 0
    step_ns: int = -1
    launches: int = 0
    total_ns: int = 0
    busy_ns: int = 0
    #: The most that was live since the interval before.
    live_bytes: int = -1
    gpu_by_line: collections.Counter[int] = field(default_factory=collections.Counter)
    wall_by_line: collections.Counter[int] = field(default_factory=collections.Counter)


def _add_by_line(sums: collections.Counter[int], lines: Integers, times: Integers) -> None:
    sums.update({line: int(times[own].sum()) for line, own in groups(lines)})


class IntervalTotals(Accumulator):
    """It follows the process whose steps are shown, and another for each capture without it."""

    def __init__(self, scan: Scan) -> None:
        super().__init__(scan)
        self._finder = (
            scan.accumulator(StepFinder) if len(self.metadata.rows["intervals"]) else None
        )
        self._work = collections.Counter[int]()
        self._by_process: dict[int, list[Seen]] = {}
        self.lines = UserLines(self.metadata)
        #: The first of those, and all their intervals in order of time.
        self.process = -1
        self.intervals: list[Seen] = []

    def gathers(self, *, is_again: bool) -> list[Slot] | None:
        return None if is_again else slots(self, _work=by_key(add))

    def add(self, batch: Batch) -> None:
        self._work[batch.process] += len(batch.tables.rows["kernels"])

    def _describe(self, process: int, capture: int, span: Window, cost_ns: int) -> Seen:
        seen = Seen(process, capture, span, cost_ns, span)
        if self._finder and (judged := self._finder.steps.judged.get(process)):
            first, end = np.searchsorted(judged.timed["start_ns"], span)
            if len(steps := judged.timed[first:end]):
                seen.steps = int(steps["count"].sum())
                seen.step_ns = round(np.median(steps["wall_ns"] / steps["count"]))
                seen.measured = (
                    int(steps["start_ns"][0]),
                    int(steps["start_ns"][-1] + steps["wall_ns"][-1]),
                )
        return seen

    def end_pass(self) -> bool:
        if not self._finder or self.process >= 0:
            return True
        order = [*self._finder.steps.rows["process"][:1], *dict(self._work.most_common())]
        self.process, taken = int(order[0]), set[int]()
        for process in dict.fromkeys(map(int, order)):
            for _, capture, start, end, cost_ns in intervals_of(self.metadata, process).tolist():
                if start < end and (
                    process == self.process or (capture >= 0 and capture not in taken)
                ):
                    taken.add(capture)
                    seen = self._describe(process, capture, (start, end), cost_ns)
                    self._by_process.setdefault(process, []).append(seen)
                    self.intervals.append(seen)
        self.intervals.sort(key=lambda seen: seen.span)
        return not self.intervals

    def add_again(self, batch: Batch) -> None:
        if not (own := self._by_process.get(batch.process)):
            return
        rows, work = batch.tables.rows, batch.work
        ends = np.array([seen.span[1] for seen in own])
        (stack_ids,) = columns([rows[name] for name in WORK], "stack_id")
        lines, is_kernel = (
            self.lines.of_stacks(stack_ids),
            np.arange(len(stack_ids)) < len(work.name_id),
        )
        for index, members in groups(np.searchsorted(ends, work.start_ns).clip(max=len(own) - 1)):
            seen, starts, stops = own[index], work.start_ns[members], work.end_ns[members]
            seen.launches += len(starts)
            seen.total_ns += int((stops - starts).sum())
            kernels = starts[is_kernel[members]], stops[is_kernel[members]]
            seen.busy_ns += int(overlap_ns(kernels, *np.array(seen.span)[:, None])[0])
            inside = stops.clip(*seen.measured) - starts.clip(*seen.measured)
            _add_by_line(seen.gpu_by_line, lines[members], inside)
        samples, totals = rows["stack_samples"], rows["memory_totals"]
        lines = self.lines.of_stacks(samples["stack_id"])
        samples, lines = samples[lines != NO_LINE], lines[lines != NO_LINE]
        for index, members in groups(np.searchsorted(ends, samples["start_ns"])):
            if index < len(own):
                starts, stops = (
                    samples[c][members].clip(*own[index].measured) for c in ("start_ns", "end_ns")
                )
                _add_by_line(own[index].wall_by_line, lines[members], stops - starts)
        for index, members in groups(np.searchsorted(ends, totals["time_ns"])):
            if index < len(own):
                own[index].live_bytes = max(
                    own[index].live_bytes, int(totals["live_bytes"][members].max())
                )
