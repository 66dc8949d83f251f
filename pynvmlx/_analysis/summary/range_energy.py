"""The energy that a process's GPUs used during its ranges."""

import collections

import numpy as np

from pynvmlx._analysis.summary import metering
from pynvmlx._analysis.summary.energy import COUNTER
from pynvmlx._analysis.summary.metering import Floats, Runs
from pynvmlx._analysis.summary.scan import Batch
from pynvmlx._model.arrays import Integers, groups
from pynvmlx._model.samples import metrics_of
from pynvmlx._model.tables import Table, Tables

#: The names of a batch's ranges, the time of each, and the columns of their resolvable `Runs`.
_Calls = tuple[Integers, ...]


def _calls(ranges: Table, starts: Integers, ends: Integers) -> _Calls:
    runs = metering.runs_of(ranges["name_id"].astype(np.int64), starts, ends)
    names, at = np.unique(runs.keys, return_inverse=True)
    return names, np.bincount(at, runs.covered).astype(np.int64), *runs.take(runs.can_be_resolved)


class RangeEnergy:
    """A call counts as if the GPU were synchronized at both of its ends, as `measure` does."""

    def __init__(self, metadata: Tables) -> None:
        self._size = size = len(metadata.names)
        self.is_sampled = COUNTER in metrics_of(metadata.rows["samples"])
        self._calls: dict[int, list[_Calls]] = collections.defaultdict(list)
        #: By process, each batch's calls on the host, which count for the GPUs that had no work.
        self._host_calls: dict[int, list[tuple[set[int], _Calls]]] = collections.defaultdict(list)
        self._users: dict[int, set[int]] = collections.defaultdict(set)
        self._sums, self._is_seen = np.zeros((2, size)), np.zeros(size, bool)

    def add(self, batch: Batch) -> None:
        if not self.is_sampled:
            return
        work, ranges = batch.work, batch.tables.rows["ranges"]
        ranges, busy = ranges[ranges["end_ns"] >= 0], set()
        for device, members in groups(work.device):
            self._users[device].add(batch.process)
            busy.add(device)
            if len(ranges) == 0 or device < 0:
                continue
            order = np.argsort(work.launch_ns[members], kind="stable")
            launched = work.launch_ns[members][order]
            drained = np.append(0, np.maximum.accumulate(work.end_ns[members][order]))
            starts, ends = (
                np.maximum(ranges[edge], drained[np.searchsorted(launched, ranges[edge])])
                for edge in ("start_ns", "end_ns")
            )
            self._calls[device].append(_calls(ranges, starts, ends))
        if len(ranges):
            on_host = _calls(ranges, ranges["start_ns"], ranges["end_ns"])
            self._host_calls[batch.process].append((busy, on_host))

    def add_samples(self, device: int, samples: Table) -> None:
        users, calls = self._users[device], self._calls.pop(device, [])
        calls += [c for user in users for busy, c in self._host_calls[user] if device not in busy]
        if not calls:
            return
        names, times, *runs = map(np.concatenate, zip(*calls, strict=True))
        covered_ns = np.bincount(names, times, self._size).astype(np.int64)
        # Each process that shares a GPU would claim all of its energy.
        usable = samples if len(users) == 1 else samples[:0]
        self._sums += np.where(covered_ns > 0, metering.metered(usable, Runs(*runs), covered_ns), 0)
        self._is_seen |= covered_ns > 0

    def columns(self) -> dict[str, Floats]:
        joules, error = np.where(self._is_seen, self._sums, np.nan)
        return {"energy_j": joules, "energy_error_j": error}
