"""One host's charges, from its pieces to a ledger for each of its GPUs."""

import collections
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pynvmlx._analysis.findings import filling, pageable
from pynvmlx._analysis.findings.blame import blame
from pynvmlx._analysis.findings.charges import Cause, Charges, Ledger, enter, merge
from pynvmlx._analysis.findings.gaps import GapFinder
from pynvmlx._analysis.findings.host import Host, Roles
from pynvmlx._analysis.findings.places import Places
from pynvmlx._analysis.findings.sharing import SharedGpu
from pynvmlx._analysis.work import Work
from pynvmlx._model.arrays import NEVER, groups, union
from pynvmlx._model.batches import ALL_TIME, Window
from pynvmlx._model.tables import Tables


class Account(NamedTuple):
    """One GPU's."""

    device: int
    users: list[int]
    #: From the first kernel of its processes to the last.
    window: Window
    #: How long any of them was between its own first and last kernel.
    used_ns: int
    #: The part of that before a kernel that never finished may have begun.
    known_ns: int
    ledger: Ledger


class _Running(NamedTuple):
    """What is needed of a process only until it ends."""

    host: Host
    gaps: GapFinder


@dataclass(slots=True)
class _Process:
    devices: set[int] = field(default_factory=set)
    #: Before its first kernel it starts up, and after its last it shuts down.
    first_ns: int = NEVER
    last_ns: int = -1
    #: By GPU, what it was charged since its last kernel. That counts only if another follows.
    pending: dict[int, Ledger] = field(default_factory=dict)


class Accounts:
    """Give it the pieces of one stretch as their processes began, then those of the next."""

    def __init__(self, roles: Roles, places: Places, fill: filling.Filling) -> None:
        self._roles, self._places, self._filling = roles, places, fill
        self._processes: dict[int, _Process] = {}
        self._running: dict[int, _Running] = {}
        self._gpus: dict[int, SharedGpu] = collections.defaultdict(SharedGpu)
        self._ledgers: dict[int, Ledger] = collections.defaultdict(dict)
        self._window = ALL_TIME
        #: When the last of the work so far ends.
        self._reach_ns = -1

    def add(self, process: int, batch: Tables, work: Work, window: Window) -> None:
        if window != self._window:
            self._settle(self._window[1])
            self._window = window
        elif window[0] <= self._reach_ns <= batch.start_ns < window[1]:
            self._settle(batch.start_ns)  # Those before it have done, so their rows can go.
        running = self._running.pop(process, None)
        running = running or _Running(Host(self._roles, self._places), GapFinder(self._places))
        if not 0 <= batch.end_ns < window[1]:
            self._running[process] = running
        running.host.add(batch, window[0])
        self._note_unfinished(batch)
        if len(work.start_ns):
            self._reach_ns = max(self._reach_ns, int(work.end_ns.max()))
            self._charge(process, batch, work, running)

    def _charge(self, process: int, batch: Tables, work: Work, running: _Running) -> None:
        own, host = self._processes.setdefault(process, _Process()), running.host
        for device, members in groups(work.device):
            self._gpus[device].add_work(process, work.start_ns[members], work.end_ns[members])
            own.devices.add(device)
        suspects = [pageable.suspects(batch.rows["memcpys"], self._places)]
        if len(work.name_id):
            own.first_ns = min(own.first_ns, int(work.start_ns[work.kernels].min()))
            own.last_ns = max(own.last_ns, int(work.end_ns[work.kernels].max()))
            while own.pending:
                device, ledger = own.pending.popitem()
                merge(self._ledgers[device], ledger)
            suspects.append(self._filling.suspects(batch.rows["kernels"], work, self._places))
        for device, part in _by_device(blame(running.gaps.find(batch), host, self._places), own):
            self._gpus[device].add_gaps(process, part)
        for found in suspects:
            is_steady = host.compiling.covered(found.start_ns, found.start_ns + 1) == 0
            for device, part in _by_device(found.take(is_steady), own):
                self._gpus[device].add_suspects(process, part)

    def _note_unfinished(self, batch: Tables) -> None:
        for device, start, launch in batch.rows["unfinished"][
            ["device", "start_ns", "launch_ns"]
        ].tolist():
            gpu = self._gpus[device]
            gpu.known_until_ns = min(gpu.known_until_ns, max(start, launch, batch.start_ns))

    def _settle(self, until_ns: int) -> None:
        for device, gpu in self._gpus.items():
            for process, charges, costs in gpu.settle(until_ns):
                # A kernel's cost is the part of the GPU that it leaves unused.
                if len(costs) and charges.cause[0] == Cause.UNDERFILL:
                    costs = np.ceil(costs * (1 - charges.amount / filling.WHOLE)).astype(np.int64)
                own = self._processes[process]
                if (is_late := charges.start_ns >= own.last_ns).any():
                    pending = own.pending.setdefault(device, {})
                    enter(pending, process, charges.take(is_late), costs[is_late])
                    charges, costs = charges.take(~is_late), costs[~is_late]
                enter(self._ledgers[device], process, charges, costs)

    def close(self) -> Iterator[Account]:
        self._settle(self._window[1])
        users = collections.defaultdict(list)
        for process, own in self._processes.items():
            for device in own.devices - {-1} if own.last_ns >= 0 else ():
                users[device].append(process)
        for device in sorted(users):
            members = [self._processes[process] for process in users[device]]
            spans = [(own.first_ns, own.last_ns) for own in members]
            starts, ends = union(*np.array(spans, np.int64).T)
            known = np.clip(self._gpus[device].known_until_ns, starts, ends)
            used_ns, known_ns = (int((until - starts).sum()) for until in (ends, known))
            window = int(starts[0]), int(ends[-1])
            yield Account(device, users[device], window, used_ns, known_ns, self._ledgers[device])


def _by_device(charges: Charges, own: _Process) -> Iterator[tuple[int, Charges]]:
    if (is_early := charges.start_ns < own.first_ns).any():
        charges = charges.take(~is_early)
    for device, members in groups(charges.device):
        yield device, charges.take(members)
