"""Total the lost time per GPU on one host."""

import collections
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pynvmlx._analysis.busy import overlap_ns
from pynvmlx._analysis.calltree.user_lines import UserLines
from pynvmlx._analysis.findings.check import LostTimeCheck
from pynvmlx._analysis.findings.classify import classify_gaps
from pynvmlx._analysis.findings.gaps import GapFinder
from pynvmlx._analysis.findings.host_activity import HostActivity, NamedRows
from pynvmlx._analysis.findings.lost_time import Intervals, LostTime, Total, accumulate
from pynvmlx._analysis.findings.overlap import GpuOverlap
from pynvmlx._analysis.summary.scan import Batch
from pynvmlx._analysis.work import Work
from pynvmlx._model.arrays import NEVER, groups, union
from pynvmlx._model.batches import ALL_TIME, Window
from pynvmlx._model.intervals import unseen
from pynvmlx._model.tables import Tables


class GpuTotal(NamedTuple):
    device: int
    processes: list[int]
    #: From the first kernel of these processes to their last.
    window: Window
    #: The time in which at least one of them was between its own first and last kernel.
    used_ns: int
    #: The part of `used_ns` up to the earliest possible start of an unfinished kernel.
    known_ns: int
    by_cause: dict[str, LostTime]


@dataclass(slots=True)
class _Process:
    devices: set[int] = field(default_factory=set)
    #: Time before the first kernel is start-up, and time after the last kernel is shutdown.
    first_ns: int = NEVER
    last_ns: int = -1
    #: The time lost since the last kernel, by GPU and cause. It counts only if a kernel follows.
    pending: dict[tuple[int, str], LostTime] = field(default_factory=dict)


class LostTimeTotals:
    """Add the batches of one host, in the order of `batch_order`."""

    def __init__(
        self,
        metadata: Tables,
        checks: Mapping[str, LostTimeCheck],
        lines: UserLines,
        compile_ranges: str,
    ) -> None:
        self._metadata = metadata
        self._checks, self._lines, self._compile_ranges = checks, lines, compile_ranges
        self._processes: dict[int, _Process] = {}
        #: The state that is needed only until a process ends.
        self._running: dict[int, tuple[HostActivity, GapFinder]] = {}
        self._gpus: dict[int, GpuOverlap] = collections.defaultdict(GpuOverlap)
        self._lost: dict[int, dict[str, LostTime]] = collections.defaultdict(dict)
        self._window = ALL_TIME
        self._work_end_ns = -1

    def add(self, batch: Batch) -> None:
        process, tables, work, window = batch.process, batch.tables, batch.work, batch.window
        if window != self._window:
            self._flush(self._window[1])
            self._window = window
        elif window[0] <= self._work_end_ns <= tables.start_ns < window[1]:
            self._flush(tables.start_ns)  # The earlier processes are done, so free their rows.
        if process not in self._running:
            host = HostActivity(self._lines, self._compile_ranges)
            self._running[process] = host, GapFinder(self._lines, unseen(tables, [process]))
        host, finder = self._running[process]
        if 0 <= tables.end_ns < window[1]:
            del self._running[process]
        host.add(tables, window[0])
        calls = NamedRows(tables.rows["api"], tables.names)
        for check in self._checks.values():
            check.watch_host(tables, calls, host)
        unfinished = tables.rows["unfinished"][["device", "start_ns", "launch_ns"]]
        for device, start, launch in unfinished.tolist():
            gpu = self._gpus[device]
            gpu.known_until_ns = min(gpu.known_until_ns, max(start, launch, tables.start_ns))
        if len(work.start_ns) == 0:
            return
        first_ns, checks = self._add_work(process, work).first_ns, [*self._checks.values()]
        for cause, gaps in classify_gaps(finder.find(tables), host, self._lines, checks):
            for device, part in _by_device(gaps, first_ns):
                self._gpus[device].add_gaps(process, cause, part)
        for check in (check for check in checks if check.has_slow_work):
            slow = check.slow_work(tables, work)
            is_steady = host.compiling.covered_ns(slow.start_ns, slow.start_ns + 1) == 0
            for device, part in _by_device(slow.take(is_steady), first_ns):
                self._gpus[device].add_slow_work(process, check.kind, part)

    def _add_work(self, process: int, work: Work) -> _Process:
        self._work_end_ns = max(self._work_end_ns, int(work.end_ns.max()))
        state = self._processes.setdefault(process, _Process())
        for device, members in groups(work.device):
            self._gpus[device].add_work(process, work.start_ns[members], work.end_ns[members])
            state.devices.add(device)
        if len(work.name_id):
            state.first_ns = min(state.first_ns, int(work.start_ns[work.kernels].min()))
            state.last_ns = max(state.last_ns, int(work.end_ns[work.kernels].max()))
            while state.pending:
                (device, cause), lost = state.pending.popitem()
                for key, part in lost.items():
                    self._lost[device].setdefault(cause, {}).setdefault(key, Total()).add(part)
        return state

    def _flush(self, until_ns: int) -> None:
        for device, gpu in self._gpus.items():
            for process, cause, intervals, ns in gpu.flush(until_ns):
                if check := self._checks.get(cause):
                    ns = check.lost_ns(intervals, ns)
                state = self._processes[process]
                if (is_late := intervals.start_ns >= state.last_ns).any():
                    pending = state.pending.setdefault((device, cause), {})
                    accumulate(pending, process, intervals.take(is_late), ns[is_late])
                    intervals, ns = intervals.take(~is_late), ns[~is_late]
                accumulate(self._lost[device].setdefault(cause, {}), process, intervals, ns)

    def finish(self) -> Iterator[GpuTotal]:
        self._flush(self._window[1])
        users = collections.defaultdict(list)
        for process, state in self._processes.items():
            for device in state.devices - {-1} if state.last_ns >= 0 else ():
                users[device].append(process)
        for device in sorted(users):
            states = [self._processes[process] for process in users[device]]
            spans = [(state.first_ns, state.last_ns) for state in states]
            starts, ends = union(*np.array(spans, np.int64).T)
            known = np.clip(self._gpus[device].known_until_ns, starts, ends)
            between = unseen(self._metadata, users[device])
            used_ns, known_ns = (
                int((until - starts - overlap_ns(between, starts, until)).sum())
                for until in (ends, known)
            )
            window = int(starts[0]), int(ends[-1])
            yield GpuTotal(device, users[device], window, used_ns, known_ns, self._lost[device])


def _by_device(intervals: Intervals, first_kernel_ns: int) -> Iterator[tuple[int, Intervals]]:
    if (is_start_up := intervals.start_ns < first_kernel_ns).any():
        intervals = intervals.take(~is_start_up)
    for device, members in groups(intervals.device):
        yield device, intervals.take(members)
