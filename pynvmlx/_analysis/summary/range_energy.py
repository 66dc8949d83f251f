"""The energy that a process's GPUs used during its ranges."""

import collections
import dataclasses
from dataclasses import dataclass, field
from operator import ior

import numpy as np

from pynvmlx._analysis.summary import metering
from pynvmlx._analysis.summary.energy import COUNTER
from pynvmlx._analysis.summary.metering import Floats, Runs
from pynvmlx._analysis.summary.scan import Batch
from pynvmlx._analysis.summary.workers import Slot, slots
from pynvmlx._model.arrays import NEVER, Integers, groups, without_overlap
from pynvmlx._model.batches import Window
from pynvmlx._model.samples import metrics_of
from pynvmlx._model.tables import Table, Tables

_NO_WORK = np.zeros(0, np.int64)


@dataclass
class _Calls:
    """One process's calls, each edge delayed until one GPU had finished the work before it.

    That work may start batches later, so a call waits until only later launches are seen.
    """

    #: A column for each call: its name, its start and end on the host, and those two delayed.
    waiting: Integers = field(default_factory=lambda: np.zeros((5, 0), np.int64))
    #: For each batch: names, the time of each, and the columns of their resolvable `Runs`.
    settled: tuple[tuple[Integers, ...], ...] = ()
    #: The last run of each name, which later calls may continue.
    latest: Runs = field(default_factory=lambda: Runs(*[_NO_WORK] * 4))
    drained_ns: int = 0

    def add(self, calls: Integers, launches: Integers, ends: Integers, window: Window) -> None:
        calls = np.concatenate([calls, np.maximum(calls[1:], self.drained_ns)])
        calls = np.concatenate([self.waiting, calls], axis=1)
        order = np.argsort(launches, kind="stable")
        launches, drained = launches[order], np.append(0, np.maximum.accumulate(ends[order]))
        calls[3:] = np.maximum(calls[3:], drained[np.searchsorted(launches, calls[1:3])])
        if window[1] == NEVER:
            horizon_ns = NEVER
        elif len(launches):
            horizon_ns = launches[0]
        else:  # Work may be queued behind a kernel that lasts all through the batch.
            horizon_ns = window[0] if self.drained_ns < window[0] else -NEVER
        self.drained_ns = max(self.drained_ns, int(drained[-1]))
        is_settled = calls[2] <= horizon_ns
        self.waiting = calls[:, ~is_settled]
        new = metering.runs_of(*(calls[row, is_settled] for row in (0, 3, 4)))
        self._settle(new, is_last=window[1] == NEVER)

    def _settle(self, new: Runs, *, is_last: bool) -> None:
        runs = Runs(*map(np.append, self.latest, new))
        runs = metering.joined(runs.take(np.argsort(runs.keys, kind="stable")))
        may_go_on = (np.diff(runs.keys, append=-1) != 0) & (not is_last)
        self.latest, runs = runs.take(may_go_on), runs.take(~may_go_on)
        if len(runs.keys):
            names, at = np.unique(runs.keys, return_inverse=True)
            times = np.bincount(at, runs.covered).astype(np.int64)
            self.settled += ((names, times, *runs.take(runs.can_be_resolved)),)


class _Process:
    def __init__(self, names: int) -> None:
        self.by_device: dict[int, _Calls] = {}
        self._on_unused_gpu = _Calls()
        self._reach_ns = np.zeros(names, np.int64)

    def _new_calls(self, ranges: Table) -> Integers:
        """Calls are settled at different times, so those of one name must not overlap."""
        names, ends = ranges["name_id"], ranges["end_ns"]
        starts = np.maximum(ranges["start_ns"], self._reach_ns[names])
        np.maximum.at(self._reach_ns, names, ends)
        return without_overlap(*np.array([names, starts, ends])[:, ends >= starts])

    def add(self, batch: Batch) -> None:
        work, calls = batch.work, self._new_calls(batch.tables.rows["ranges"])
        members = {device: own for device, own in groups(work.device) if device >= 0}
        for device in members.keys() - self.by_device.keys():
            self.by_device[device] = dataclasses.replace(self._on_unused_gpu)
        for device, on_gpu in self.by_device.items():
            own = members.get(device, _NO_WORK)
            on_gpu.add(calls, work.launch_ns[own], work.end_ns[own], batch.window)
        if batch.window[1] != NEVER:
            self._on_unused_gpu.add(calls, _NO_WORK, _NO_WORK, batch.window)


#: The names that have energy on a GPU, and for each its joules and their error.
_OfGpu = tuple[Integers, Floats]


class RangeEnergy:
    """A call counts as if the GPU were synchronized at both of its ends, as `measure` does."""

    def __init__(self, metadata: Tables) -> None:
        self._size = size = len(metadata.names)
        self.is_sampled = COUNTER in metrics_of(metadata.rows["samples"])
        self._processes: dict[int, _Process] = collections.defaultdict(lambda: _Process(size))
        self._users: dict[int, list[_Calls]] = collections.defaultdict(list)

    def gathers(self) -> list[Slot]:
        return slots(self, _users=ior)

    def add(self, batch: Batch) -> None:
        if not self.is_sampled:
            return
        self._processes[batch.process].add(batch)
        if batch.window[1] == NEVER:
            for device, calls in self._processes.pop(batch.process).by_device.items():
                self._users[device].append(calls)

    def of_gpu(self, device: int, samples: Table) -> _OfGpu:
        users = self._users.pop(device, [])
        if not (settled := [each for user in users for each in user.settled]):
            return _NO_WORK, np.empty((2, 0))
        names, times, *runs = map(np.concatenate, zip(*settled, strict=True))
        covered_ns = np.bincount(names, times, self._size).astype(np.int64)
        # Each process that shares a GPU would claim all of its energy.
        usable = samples if len(users) == 1 else samples[:0]
        seen = np.flatnonzero(covered_ns > 0)
        return seen, np.asarray(metering.metered(usable, Runs(*runs), covered_ns))[:, seen]

    def columns(self, of_gpus: list[_OfGpu]) -> dict[str, Floats]:
        sums, is_seen = np.zeros((2, self._size)), np.zeros(self._size, bool)
        for names, figures in of_gpus:
            sums[:, names] += figures
            is_seen[names] = True
        joules, error = np.where(is_seen, sums, np.nan)
        return {"energy_j": joules, "energy_error_j": error}
