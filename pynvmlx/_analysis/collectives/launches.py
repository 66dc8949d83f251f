"""Join one process's NCCL calls with their kernels. A group of calls is one launch."""

import collections
import functools
import re

import numpy as np

from pynvmlx._analysis.busy import overlap_ns
from pynvmlx._analysis.summary.scan import Batch
from pynvmlx._model.arrays import NEVER, Integers, groups, positions, run_starts, union
from pynvmlx._model.intervals import NO_SPANS, Spans
from pynvmlx._model.tables import Names, Table, empty

#: These identify a launch on every rank. `lane` tells the pairs of ranks that send and receive from
#: the whole communicator, and `replay` counts a graph's replays from 1.
KEY = ["communicator", "lane", "sequence", "replay"]
COLLECTIVE, MANY_PEERS = -1, -2
#: A lane of two ranks has the lower one above these bits.
_LANE_SHIFT = 24
_OF_KERNELS = "start_ns", "end_ns", "total_ns", "exposed_ns", "stack_id", "device", "blocks"
_OF_CALLS = *KEY, "time_ns", "kind", "calls", "bytes", "comm_size", "comm_rank"
#: `sources` counts the other ranks whose data a launch needs, and `least_bytes` is its least call.
_OF_GROUP = "sources", "least_bytes"
LAUNCH = np.dtype([(name, "i8") for name in ("range_id", *_OF_CALLS, *_OF_GROUP, *_OF_KERNELS)])

#: No rank can finish one of these before all have begun it.
SYNCHRONIZING = "AllReduce", "AllGather", "ReduceScatter", "AlltoAll"
#: The kinds of a group whose calls differ.
_ONLY_TRANSFERS, _MIXED = "SendRecv", "Group"
_IN_KERNEL_NAME = re.compile(
    r"nccl\w*?Kernel_?(AllReduce|AllGather|ReduceScatter|Reduce|Broadcast|SendRecv)"
)
#: More calls than this that wait for their kernels have none.
_MOST_PENDING = 2**16


class Kinds:
    """Numbers the kinds of launch. A kernel with no call has the kind that its name shows."""

    def __init__(self, names: Names) -> None:
        self._names = names
        self.numbers: dict[str, int] = {}

    def number(self, kind: str) -> int:
        return self.numbers.setdefault(kind, len(self.numbers))

    def number_all(self) -> None:
        """After this, forked processes agree on the numbers."""
        self.of(np.arange(len(self._names)))
        for kind in _ONLY_TRANSFERS, _MIXED:
            self.number(kind)

    def of(self, name_ids: Integers) -> Integers:
        distinct, which = np.unique(name_ids, return_inverse=True)
        matches = [(name, _IN_KERNEL_NAME.match(name)) for name in self._names[distinct]]
        return np.array([self.number(m[1] if m else name) for name, m in matches], np.int64)[which]

    def among(self, kinds: Integers, *names: str) -> np.ndarray:
        return np.isin(kinds, [self.numbers.get(name, -1) for name in names])


def ranks_of(lane: int) -> tuple[int, int]:
    return divmod(lane, 1 << _LANE_SHIFT)


def varies_in_runs(values: Integers, firsts: Integers) -> np.ndarray:
    return np.asarray(np.minimum.reduceat(values, firsts) != np.maximum.reduceat(values, firsts))


def _sources(calls: Table, own: Integers, kinds: Kinds, firsts: Integers) -> Integers:
    is_source = kinds.among(own, "Recv") & (calls["peer"] != calls["comm_rank"])
    sources = calls[is_source & (calls["bytes"] != 0)]
    sources = sources[np.lexsort((sources["peer"], sources["range_id"]))]
    distinct = sources["range_id"][run_starts(sources["range_id"], sources["peer"])]
    counts = np.bincount(positions(calls["range_id"][firsts], distinct), minlength=len(firsts))
    return np.where(np.logical_or.reduceat(kinds.among(own, *SYNCHRONIZING), firsts), NEVER, counts)


def _of_calls(calls: Table, kinds: Kinds, job_rank: int) -> Table:
    calls = calls[np.lexsort((calls["sequence"], calls["communicator"], calls["range_id"]))]
    firsts, own = run_starts(calls["range_id"]), kinds.of(calls["name_id"])

    varies = functools.partial(varies_in_runs, firsts=firsts)
    rows, first = np.full(len(firsts), -1, LAUNCH), calls[firsts]
    for name in "range_id", "time_ns", "communicator", "sequence", "comm_size", "comm_rank":
        rows[name] = first[name]
    rows["calls"], rows["replay"] = np.diff(firsts, append=len(calls)), first["replayed"] > 0
    is_received, is_transfer = kinds.among(own, "Recv"), kinds.among(own, "Send", "Recv")
    only_transfers = np.logical_and.reduceat(is_transfer, firsts)
    mixed = np.where(only_transfers, kinds.number(_ONLY_TRANSFERS), kinds.number(_MIXED))
    rows["kind"] = np.where(varies(own), mixed, own[firsts])
    sides = (np.add.reduceat(calls["bytes"] * side, firsts) for side in (is_received, ~is_received))
    rows["least_bytes"] = np.minimum.reduceat(calls["bytes"], firsts)
    rows["bytes"] = np.where(rows["least_bytes"] >= 0, np.maximum(*sides), -1)
    rows["sources"] = _sources(calls, own, kinds, firsts)
    # A communicator that was split off does not state its ranks. Those of two are plain even so.
    rank, peer = first["comm_rank"].astype(np.int64), first["peer"].astype(np.int64)
    rank = np.where(rank >= 0, rank, np.where(peer < 2, 1 - peer, job_rank))
    pair = (np.minimum(rank, peer) << _LANE_SHIFT) + np.maximum(rank, peer)
    lanes = np.where(varies(calls["peer"]), MANY_PEERS, pair)
    rows["lane"] = np.where(only_transfers, lanes, COLLECTIVE)
    rows["sequence"][varies(is_transfer) | varies(calls["communicator"])] = -1
    return rows


def _of_kernels(kernels: Table, exposed_ns: Integers, kinds: Kinds) -> Table:
    rows = np.full(len(kernels), -1, LAUNCH)
    for name in "range_id", "start_ns", "end_ns", "stack_id", "device":
        rows[name] = kernels[name]
    rows["time_ns"], rows["kind"], rows["calls"] = (
        kernels["launch_ns"],
        kinds.of(kernels["name_id"]),
        1,
    )
    rows["total_ns"], rows["exposed_ns"] = kernels["end_ns"] - kernels["start_ns"], exposed_ns
    rows["blocks"] = kernels["grid_x"]
    return rows


class LaunchJoiner:
    def __init__(self, kinds: Kinds, job_rank: int) -> None:
        self._kinds, self._job_rank = kinds, job_rank
        #: The launches whose kernels have not finished, by range.
        self.pending = np.empty(0, LAUNCH)
        #: The communication kernels that run on into the next batch, and the computing beside them.
        self._running = empty("kernels")
        self._computing: dict[int, Spans] = collections.defaultdict(lambda: NO_SPANS)
        self._replays = collections.Counter[tuple[int, int, int]]()

    def _take_calls(self, calls: Table) -> None:
        rows = _of_calls(calls[calls["range_id"] >= 0], self._kinds, self._job_rank)
        for index in np.flatnonzero(rows["replay"]).tolist():
            self._replays[key := rows[KEY[:3]][index].tolist()] += 1
            rows["replay"][index] = self._replays[key]
        pending = np.concatenate([self.pending[-_MOST_PENDING:], rows])
        self.pending = pending[np.argsort(pending["range_id"], kind="stable")]

    def _finished_kernels(self, batch: Batch) -> Table:
        work, until_ns = batch.work, batch.window[1]
        kernels = np.concatenate([self._running, batch.tables.rows["kernels"][work.communicates]])
        is_running = kernels["end_ns"] > until_ns
        kernels, self._running = kernels[~is_running], kernels[is_running]
        kept_from = self._running["start_ns"].min(initial=until_ns)
        needed_from = kernels["start_ns"].min(initial=kept_from)
        is_needed = ~work.communicates & (work.end_ns[work.kernels] > needed_from)
        starts, ends, devices = (
            column[work.kernels][is_needed] for column in (work.start_ns, work.end_ns, work.device)
        )
        for device, own in groups(devices):
            both = np.concatenate([self._computing[device], [starts[own], ends[own]]], axis=1)
            self._computing[device] = union(*both)
        exposed_ns = kernels["end_ns"] - kernels["start_ns"]
        for device, (starts, ends) in self._computing.items():
            own = kernels["device"] == device
            exposed_ns[own] -= overlap_ns(
                (starts, ends), kernels["start_ns"][own], kernels["end_ns"][own]
            )
            self._computing[device] = starts[ends > kept_from], ends[ends > kept_from]
        return _of_kernels(kernels, exposed_ns, self._kinds)

    def add(self, batch: Batch) -> Table:
        """Return the launches that finished in the batch."""
        if (batch.tables.rows["collectives"]["range_id"] >= 0).any():
            self._take_calls(batch.tables.rows["collectives"])
        kernels = self._finished_kernels(batch)
        at = positions(self.pending["range_id"], kernels["range_id"])
        order = np.flatnonzero(at >= 0)[np.argsort(at[at >= 0], kind="stable")]
        tied, firsts = kernels[order], run_starts(at[order])
        rows = self.pending[at[order][firsts]]
        self.pending = np.delete(self.pending, at[order][firsts])
        for name in _OF_KERNELS:
            rows[name] = tied[name][firsts]
        if len(tied):
            rows["end_ns"] = np.maximum.reduceat(tied["end_ns"], firsts)
            for name in "total_ns", "exposed_ns":
                rows[name] = np.add.reduceat(tied[name], firsts)
            # One call for each of the process's GPUs is not one rank's launch.
            rows["device"][varies_in_runs(tied["device"], firsts)] = -1
        return np.concatenate([rows, kernels[at < 0]])
