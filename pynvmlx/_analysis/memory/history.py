"""Replay the changes of each process's memory, and keep a bounded number of its snapshots."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pynvmlx._analysis.summary.scan import Accumulator, Batch, Scan
from pynvmlx._analysis.summary.workers import Slot, slots
from pynvmlx._model.arrays import NEVER, Integers, groups
from pynvmlx._model.memory import OUT_OF_MEMORY
from pynvmlx._model.tables import Table

_MAX_SNAPSHOTS = 512


class Snapshot(NamedTuple):
    """A row of `memory_totals`, and what each stack held then."""

    time_ns: int
    live_bytes: int
    cached_bytes: int
    requested_bytes: int
    process_bytes: int
    used_bytes: int
    capacity_bytes: int
    moment: int
    stack_id: int
    #: For the first of its history's `stack_ids`. The later ones had not allocated yet.
    held: Integers

    @property
    def earlier_bytes(self) -> int:
        """What was allocated before the recording began, or is known only from a pool's totals."""
        return max(self.live_bytes - int(self.held.sum()), 0)


class History:
    """One process's memory on one GPU. Its arrays have a value for each of `stack_ids`."""

    def __init__(self, process: int, device: int) -> None:
        self.process, self.device = process, device
        self.stack_ids, self.allocated, self.counts, self._held = np.zeros((4, 0), np.int64)
        #: In order of time. In a long run, each is the highest of an equal stretch of time.
        self.snapshots: list[Snapshot] = []
        self._stretch_ns = 1
        #: The latest, which thinning may have taken out of `snapshots`. `add` sets it.
        self.end: Snapshot
        #: The last request that failed, how many were recorded, and the launches after it.
        self.failure: Snapshot | None = None
        self.failures = self.later_launches = 0

    @property
    def peak(self) -> Snapshot:
        return max(self.snapshots, key=lambda snapshot: snapshot.live_bytes)

    def held(self, snapshot: Snapshot) -> Integers:
        return np.pad(snapshot.held, (0, len(self.stack_ids) - len(snapshot.held)))

    def add(self, totals: Table, changes: Table, is_ignored: Callable[[int], bool]) -> None:
        """A failed request does not count if `is_ignored` is true of its stack."""
        new = np.setdiff1d(changes["stack_id"], self.stack_ids)
        self.stack_ids = np.append(self.stack_ids, new)
        self.allocated, self.counts, self._held = (
            np.pad(own, (0, len(new))) for own in (self.allocated, self.counts, self._held)
        )
        order = np.argsort(self.stack_ids)
        places = order[np.searchsorted(self.stack_ids, changes["stack_id"], sorter=order)]
        np.add.at(self.allocated, places, changes["allocated_bytes"])
        np.add.at(self.counts, places, changes["count"])
        live, done = changes["live_bytes"], 0
        ends = np.searchsorted(changes["time_ns"], totals["time_ns"], "right").tolist()
        for row, end in zip(totals[list(Snapshot._fields[:-1])].tolist(), ends, strict=True):
            self._held[places[done:end]] = live[done:end]
            self.end, done = Snapshot._make((*row, self._held.copy())), end
            if self.end.moment == OUT_OF_MEMORY and not is_ignored(self.end.stack_id):
                self.failure, self.failures, self.later_launches = self.end, self.failures + 1, 0
            self._keep(self.end)
            while len(self.snapshots) > _MAX_SNAPSHOTS:
                self._thin_out()
        self._held[places[done:]] = live[done:]

    def _keep(self, snapshot: Snapshot) -> None:
        stretch = snapshot.time_ns // self._stretch_ns
        if not self.snapshots or self.snapshots[-1].time_ns // self._stretch_ns != stretch:
            self.snapshots.append(snapshot)
        elif snapshot.live_bytes > self.snapshots[-1].live_bytes:
            self.snapshots[-1] = snapshot

    def _thin_out(self) -> None:
        self._stretch_ns *= 2
        earlier, self.snapshots = self.snapshots, []
        for snapshot in earlier:
            self._keep(snapshot)


class MemoryReplay(Accumulator):
    """It keeps the histories of one process only, so its size does not grow with the ranks."""

    def __init__(self, scan: Scan) -> None:
        super().__init__(scan)
        #: Those of the process with the highest peak, for each of its GPUs.
        self.fullest: list[History] = []
        #: Each is called with every history, once it is complete.
        self.listeners: list[Callable[[History], None]] = []
        self.is_ignored: Callable[[int], bool] = lambda stack_id: False
        self._open: dict[int, dict[int, History]] = {}

    def gathers(self, *, is_again: bool) -> list[Slot] | None:
        return slots(self, fullest=_fuller)

    def add(self, batch: Batch) -> None:
        rows, own = batch.tables.rows, self._open.setdefault(batch.process, {})
        totals, changes = rows["memory_totals"], rows["memory_by_stack"]
        for device, members in groups(totals["device"]):
            history = own.setdefault(device, History(batch.process, device))
            history.add(totals[members], changes[changes["device"] == device], self.is_ignored)
        for history in own.values():
            if history.failure:
                is_later = rows["kernels"]["launch_ns"] > history.failure.time_ns
                history.later_launches += int(np.count_nonzero(is_later))
        if batch.window[1] == NEVER:
            histories = sorted(self._open.pop(batch.process).values(), key=lambda own: own.device)
            for history in histories:
                for listener in self.listeners:
                    listener(history)
            self.fullest = _fuller(self.fullest, histories)


def _fuller(first: list[History], second: list[History]) -> list[History]:
    return max(first, second, key=lambda own: (peak_bytes(own), len(own)))


def peak_bytes(histories: list[History]) -> int:
    """Each GPU counts with its own peak."""
    return sum(history.peak.live_bytes for history in histories)
