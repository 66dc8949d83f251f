"""Busy time, memory and energy by GPU, over all the processes that share one."""

import collections

import numpy as np

from pynvmlx._analysis.busy import Coverage, host_spans, unrecorded_ns
from pynvmlx._analysis.summary.energy import Energy, energy
from pynvmlx._analysis.work import Work
from pynvmlx._model import samples
from pynvmlx._model.arrays import NEVER, Integers, groups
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


class GpuTotals:
    """Give it one host's pieces after another's, so that it can let go of a host's spans."""

    def __init__(self, metadata: Tables) -> None:
        self._devices, processes = metadata.rows["devices"], metadata.rows["processes"]
        self._spans, self._window = host_spans(processes), metadata.window
        self._unrecorded = unrecorded_ns(processes)
        self._open: dict[tuple[int, bool], Coverage] = collections.defaultdict(Coverage)
        self._unfinished: dict[int, _Unfinished] = {}
        #: Kernels, copies and memsets, finished or not.
        self.launches = np.zeros(len(self._devices), np.int64)
        #: Busy, communicating and unfinished.
        self._times = np.zeros((len(self._devices), 3), np.int64)
        self._sampled = np.array([(-1, *Energy())] * len(self._devices), _FROM_SAMPLES)
        self._statistics: list[tuple[int, str, int, float, float, float]] = []

    def count(self, batch: Tables, work: Work) -> None:
        for places in work.device, batch.rows["unfinished"]["device"]:
            for device, members in groups(places):
                if device >= 0:
                    self.launches[device] += len(places[members])

    def _cover_unfinished(self, batch: Tables) -> None:
        """Each may have run from its launch until its process ended."""
        rows = batch.rows["unfinished"]
        starts = np.maximum(rows["start_ns"], rows["launch_ns"]).clip(batch.start_ns, batch.end_ns)
        for device, members in groups(rows["device"]):
            if device < 0:
                continue
            if (own := self._unfinished.get(device)) is None:
                own = self._unfinished[device] = _Unfinished()
                for communicates in False, True:
                    for spans in self._open[device, communicates].unsettled():
                        own.add(*spans, -NEVER, is_finished=True)
            span = np.array([starts[members].min(), batch.end_ns]).clip(*self._window)
            own.add(span[:1], span[1:], -NEVER, is_finished=False)

    def cover(self, batch: Tables, work: Work, next_ns: int) -> None:
        """The host's later pieces hold nothing that starts before `next_ns`."""
        self._cover_unfinished(batch)
        for device, members in groups(work.device[work.kernels]):
            if device < 0:
                continue
            starts, ends = (
                times[work.kernels][members].clip(*self._window)
                for times in (work.start_ns, work.end_ns)
            )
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
        if next_ns == NEVER:  # The last of its host.
            for (device, communicates), coverage in self._open.items():
                coverage.settle()
                self._times[device, int(communicates)] += coverage.settled_ns
            for device, unfinished in self._unfinished.items():
                self._times[device, 2] = unfinished.ns()
            self._open.clear()
            self._unfinished.clear()

    def add_samples(self, device: int, rows: Table) -> None:
        statistics = list(samples.statistics(device, rows))
        self._statistics += statistics
        peaks = [
            most for _, metric, count, *_, most in statistics if metric == "memory_used" and count
        ]
        self._sampled[device] = int(max(peaks, default=-1)), *energy(rows)

    def sample_table(self) -> Table:
        return np.array(self._statistics, samples.STATISTICS)

    def table(self) -> Table:
        """A row for every GPU, in their order."""
        devices = self._devices
        spans = [self._spans.get(host, (0, -1)) for host in devices["host"]]
        covered = np.array([last - first for first, last in spans], np.int64)
        covered -= np.array([self._unrecorded.get(host, 0) for host in devices["host"]], np.int64)
        # If nothing was traced on its host, a GPU was not seen to be idle either.
        busy, communication, unfinished = np.where(covered < 0, -1, self._times.T)
        # A share of the few seconds before a hang would read as an idle GPU.
        is_known = (covered > 0) & (2 * unfinished <= covered)
        percent = 100 / np.where(is_known, covered - unfinished, np.nan)
        return from_columns(
            name=devices["name"],
            device=np.arange(len(devices), dtype=np.int32),
            host=devices["host"],
            nvml_index=devices["nvml_index"],
            uuid=devices["uuid"],
            count=self.launches,
            covered_ns=covered,
            busy_ns=busy,
            busy_percent=busy * percent,
            communication_ns=communication,
            communication_percent=communication * percent,
            unfinished_ns=unfinished,
            **{name: self._sampled[name] for name in _FROM_SAMPLES.names or ()},
        )
