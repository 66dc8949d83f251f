"""Busy time, memory and energy by GPU, over all the processes that share one."""

import collections
from operator import iadd, ior

import numpy as np

from pynvmlx._analysis.busy import (
    Coverage,
    host_spans,
    processes_by_host,
    unfinished_spans,
    unrecorded_ns,
)
from pynvmlx._analysis.summary.energy import energy
from pynvmlx._analysis.summary.launches import LaunchCounts
from pynvmlx._analysis.summary.scan import Accumulator, Batch, Scan
from pynvmlx._analysis.summary.workers import Slot, by_key, slots
from pynvmlx._model.arrays import NEVER, Integers, groups, longest_first
from pynvmlx._model.intervals import intervals_of, length_ns, seen
from pynvmlx._model.samples import metrics_of
from pynvmlx._model.tables import Table, Tables, from_columns

_FROM_SAMPLES = np.dtype(
    [
        ("peak_memory_bytes", "i8"),
        ("energy_j", "f8"),
        ("energy_source", "O"),
        ("energy_is_estimate", "?"),
        ("energy_covered_ns", "i8"),
    ]
)


class _Unfinished:
    """The time in which none of a GPU's finished kernels ran, but an unfinished one may have."""

    def __init__(self) -> None:
        self._finished, self._all = Coverage(), Coverage()

    def add(self, starts: Integers, ends: Integers, next_ns: int, *, is_finished: bool) -> None:
        for coverage in (self._all, self._finished) if is_finished else (self._all,):
            coverage.add(starts, ends, next_ns=next_ns)

    def ns(self) -> int:
        self._all.settle()
        self._finished.settle()
        return self._all.settled_ns - self._finished.settled_ns


class GpuTotals(Accumulator):
    needs_samples = True

    def __init__(self, scan: Scan) -> None:
        super().__init__(scan)
        metadata = self.metadata
        self._devices, processes = metadata.rows["devices"], metadata.rows["processes"]
        self._spans, self._window = host_spans(processes), metadata.window
        self._users: dict[int, set[int]] = collections.defaultdict(set)
        self._open: dict[tuple[int, bool], Coverage] = collections.defaultdict(Coverage)
        self._unfinished: dict[int, _Unfinished] = {}
        self._launches = scan.accumulator(LaunchCounts)
        #: For each GPU: busy time, communication time and unfinished time.
        self._times = np.zeros((len(self._devices), 3), np.int64)

    def gathers(self, *, is_again: bool) -> list[Slot] | None:
        spans = by_key(lambda ours, theirs: (min(ours[0], theirs[0]), max(ours[1], theirs[1])))
        return slots(self, _users=ior, _times=iadd, _spans=spans)

    def _cover_unfinished(self, batch: Tables) -> None:
        for device, span in unfinished_spans(batch, self._window):
            if (own := self._unfinished.get(device)) is None:
                own = self._unfinished[device] = _Unfinished()
                for communicates in False, True:
                    for spans in self._open[device, communicates].unsettled():
                        own.add(*spans, -NEVER, is_finished=True)
            own.add(span[:1], span[1:], -NEVER, is_finished=False)

    def add(self, batch: Batch) -> None:
        work, next_ns = batch.work, batch.next_ns
        self._cover_unfinished(batch.tables)
        for device, members in groups(work.device[work.kernels]):
            if device < 0:
                continue
            self._users[device].add(batch.process)
            starts, ends = (
                times[work.kernels][members].clip(*self._window)
                for times in (work.start_ns, work.end_ns)
            )
            if len(own := intervals_of(self.metadata, batch.process)):
                # A long kernel may outlast its interval.
                at = np.searchsorted(own["start_ns"], starts, "right") - 1
                ends = ends.clip(starts, np.maximum(starts, own["end_ns"][at]))
            host = self._devices["host"][device]
            first, last = self._spans.get(host, (NEVER, 0))
            self._spans[host] = min(first, int(starts.min())), max(last, int(ends.max()))
            if unfinished := self._unfinished.get(device):
                unfinished.add(starts, ends, next_ns, is_finished=True)
            is_comm = work.communicates[members]
            if is_comm.any():
                self._open[device, True].add(starts[is_comm], ends[is_comm], next_ns=next_ns)
                starts, ends = starts[~is_comm], ends[~is_comm]
            self._open[device, False].add(starts, ends, next_ns=next_ns)
        if next_ns == NEVER:  # This is the host's last batch.
            for (device, communicates), coverage in self._open.items():
                coverage.settle()
                self._times[device, int(communicates)] += coverage.settled_ns
            for device, unfinished in self._unfinished.items():
                self._times[device, 2] = unfinished.ns()
            self._open.clear()
            self._unfinished.clear()

    def summarize_samples(self, device: int, samples: Table) -> tuple[object, ...]:
        used = samples["memory_used"] if "memory_used" in metrics_of(samples) else np.empty(0)
        return int(used[np.isfinite(used)].max(initial=-1)), *energy(samples)

    def _unrecorded_ns(self) -> list[int]:
        metadata, found = self.metadata, []
        on_host = processes_by_host(metadata.rows["processes"])
        of_host = {host: unrecorded_ns(metadata, own) for host, own in on_host.items()}
        for device, host in enumerate(self._devices["host"].tolist()):
            # The ranks of a host take their windows at different times.
            if len(metadata.rows["intervals"]) and (users := self._users.get(device)):
                first, last = self._spans[host]
                found.append(last - first - length_ns(seen(metadata, users)))
            else:
                found.append(of_host.get(host, 0))
        return found

    def table(self) -> Table:
        devices, sampled = self._devices, np.array(self.sampled, _FROM_SAMPLES)
        spans = [self._spans.get(host, (0, -1)) for host in devices["host"]]
        covered = np.array([last - first for first, last in spans], np.int64)
        covered -= np.array(self._unrecorded_ns(), np.int64)
        # If nothing was traced on its host, a GPU's times are unknown rather than 0.
        busy, communication, unfinished = np.where(covered < 0, -1, self._times.T)
        # After a long hang, a share of only the few seconds before it would mislead.
        is_known = (covered > 0) & (2 * unfinished <= covered)
        percent = 100 / np.where(is_known, covered - unfinished, np.nan)
        rows = from_columns(
            name=devices["name"],
            device=np.arange(len(devices), dtype=np.int32),
            host=devices["host"],
            nvml_index=devices["nvml_index"],
            uuid=devices["uuid"],
            count=self._launches.by_gpu,
            covered_ns=covered,
            busy_ns=busy,
            busy_percent=busy * percent,
            communication_ns=communication,
            communication_percent=communication * percent,
            unfinished_ns=unfinished,
            **{name: sampled[name] for name in _FROM_SAMPLES.names or ()},
        )
        return longest_first(rows, "busy_ns")
