"""Match each launch with those of the other ranks, by communicator and sequence.

The rank that arrives last waits for nobody, so the shortest of the matched kernels is the transfer.
That fails where NCCL buffers what a rank sends, so that its kernel can end before a peer's begins.
"""

import collections
import functools
from operator import add, iadd, ior

import numpy as np

from pynvmlx._analysis.collectives.launches import (
    COLLECTIVE,
    KEY,
    LAUNCH,
    SYNCHRONIZING,
    Kinds,
    LaunchJoiner,
    ranks_of,
    varies_in_runs,
)
from pynvmlx._analysis.summary.scan import Accumulator, Batch, Scan
from pynvmlx._analysis.summary.workers import Slot, by_key, slots
from pynvmlx._model.arrays import NEVER, Integers, run_starts
from pynvmlx._model.tables import Table

#: The launches with one key: how many, the sum of their times, and the shortest one.
_OF_SHORTEST = "kind", "bytes", "start_ns", "end_ns", "total_ns"
#: The least of these among the launches. `hops` is how many buffers in a row a call far exceeds.
_LEAST = "sources", "hops"
_ADDED = "ranks", "sum_ns", "disagrees"
MATCH = np.dtype([(name, "i8") for name in (*KEY, *_ADDED, *_LEAST, "process", *_OF_SHORTEST)])
#: Each block of a kernel drives one channel, whose buffer holds 4 MiB unless NCCL_BUFFSIZE is set.
#: Of a call that is four times as large, a sender is ahead by a quarter at most.
_LARGE_BYTES_PER_BLOCK = 4 * 4 * 2**20
_MOST_BLOCKS = 64
SUMMED = "calls", "bytes", "total_ns", "exposed_ns"
_LATEST = 128
#: A process whose recording begins this long after CUDA's start may lack its first replays.
_LATE_START_NS = 10**8


def count_ranks(ranks: Integers) -> int:
    """Processes that have one rank count once, and each that has none counts by itself."""
    return len(set(ranks[ranks >= 0])) + int((ranks < 0).sum())


def _merged(rows: Table) -> Table:
    if not len(rows):
        return rows
    rows = rows[np.lexsort([rows[name] for name in ("process", "total_ns", *KEY[::-1])])]
    firsts = run_starts(*(rows[name] for name in KEY))
    merged = rows[firsts]
    for name in _ADDED:
        merged[name] = np.add.reduceat(rows[name], firsts)
    for name in _LEAST:
        merged[name] = np.minimum.reduceat(rows[name], firsts)
    for name in "kind", "bytes":
        merged["disagrees"] += varies_in_runs(rows[name], firsts) & (merged["lane"] == COLLECTIVE)
    return merged


class Collectives(Accumulator):
    def __init__(self, scan: Scan) -> None:
        super().__init__(scan)
        self.kinds = Kinds(self.metadata.names)
        self._joiners: dict[int, LaunchJoiner] = {}
        self._parts, self._held, self._allowed = [np.empty(0, MATCH)], 0, 2**14
        #: For each kind and communicator, the sums of `SUMMED`.
        self.sums: dict[tuple[int, int], Integers] = collections.defaultdict(
            lambda: np.zeros(len(SUMMED), np.int64)
        )
        #: Each communicator's stated size, and the GPUs with which each process takes part.
        self._sizes: dict[int, int] = {}
        self.members: dict[int, dict[int, set[int]]] = collections.defaultdict(dict)
        #: By communicator and process, the rank that NCCL states, or -1.
        self._comm_ranks: dict[tuple[int, int], int] = {}
        #: Each process's latest launches in order. Those that did not finish have no times.
        self.latest: dict[int, Table] = {}
        #: For accumulators that come later: the launches that finished in the batch just added,
        #: and after a process's last batch those that never did.
        self.finished = self.pending = np.empty(0, LAUNCH)

    def gathers(self, *, is_again: bool) -> list[Slot] | None:
        self.kinds.number_all()
        by_communicator = slots(self, sums=by_key(add), _sizes=by_key(max), members=by_key(ior))
        return by_communicator + slots(self, _comm_ranks=ior, latest=ior, _parts=iadd)

    def _has_every_replay(self, process: int) -> bool:
        row, metadata = self.metadata.rows["processes"][process], self.metadata
        # On a busy host, attaching alone can take that long, but the program waits meanwhile.
        may_be_late = metadata.job is None or metadata.job.is_partial
        is_late = may_be_late and 0 <= row["cuda_ns"] < row["start_ns"] - _LATE_START_NS
        return not (is_late or len(metadata.rows["intervals"]) or metadata.window[0] > 0)

    def add(self, batch: Batch) -> None:
        process, calls = batch.process, batch.tables.rows["collectives"]
        self.finished = self.pending = np.empty(0, LAUNCH)
        if process not in self._joiners:
            if not (len(calls) or batch.work.communicates.any() or batch.window[1] < NEVER):
                return
            rank = int(self.metadata.rows["processes"]["rank"][process])
            self._joiners[process] = LaunchJoiner(self.kinds, rank)
        self.finished = launches = self._joiners[process].add(batch)
        self._add_sums(launches)
        if batch.window[1] == NEVER:
            self.pending = self._joiners.pop(process).pending
        earlier = self.latest.get(process, np.empty(0, LAUNCH))
        every = np.concatenate([earlier, launches, self.pending[:_LATEST]])
        every = every[every["communicator"] >= 0]
        for communicator, size, rank, device in set(
            every[["communicator", "comm_size", "comm_rank", "device"]].tolist()
        ):
            key = communicator, process
            self._comm_ranks[key] = max(self._comm_ranks.get(key, -1), rank)
            self._sizes[communicator] = max(self._sizes.get(communicator, -1), size)
            self.members[communicator].setdefault(process, set()).update({device} - {-1})
        every = every[every["sequence"] >= 0]
        kept = _LATEST + int((every["end_ns"] < 0).sum())
        self.latest[process] = every[np.argsort(every["time_ns"], kind="stable")[-kept:]]
        has_key = (launches["sequence"] >= 0) & (launches["device"] >= 0)
        self._add_to_matches(
            process,
            launches[has_key & ((launches["replay"] == 0) | self._has_every_replay(process))],
        )

    def _add_sums(self, launches: Table) -> None:
        if not len(launches):
            return
        launches = launches[np.lexsort((launches["communicator"], launches["kind"]))]
        firsts = run_starts(launches["kind"], launches["communicator"])
        sums = np.add.reduceat([launches[name].clip(0) for name in SUMMED], firsts, axis=1)
        for key, own in zip(
            launches[["kind", "communicator"]][firsts].tolist(), sums.T, strict=True
        ):
            self.sums[key] += own

    def _add_to_matches(self, process: int, launches: Table) -> None:
        rows = np.zeros(len(launches), MATCH)
        for name in (*KEY, *_OF_SHORTEST, "sources"):
            rows[name] = launches[name]
        blocks = np.where(launches["blocks"] > 0, launches["blocks"], _MOST_BLOCKS)
        rows["hops"] = launches["least_bytes"] // (blocks * _LARGE_BYTES_PER_BLOCK)
        rows["ranks"], rows["sum_ns"], rows["process"] = 1, launches["total_ns"], process
        self._parts.append(rows)
        self._held += len(rows)
        if self._held > self._allowed:
            self._parts = [_merged(np.concatenate(self._parts))]
            self._held = len(self._parts[0])
            self._allowed = max(self._allowed, 2 * self._held)

    def size(self, communicator: int) -> int:
        """Where NCCL does not state it, the number of ranks that used it. -1 if unknown."""
        stated = self._sizes.get(communicator, -1)
        return stated if stated > 0 else self.recorded(communicator)

    def recorded(self, communicator: int) -> int:
        """How many of its ranks the recording has, or -1. A rank may have several files."""
        processes = list(self.members.get(communicator, ()))
        ranks = self.metadata.rows["processes"]["rank"][processes]
        return count_ranks(ranks) or -1

    def awaits(self, key: tuple[int, ...], process: int) -> bool:
        """Whether the launch with this key may need that process, which has not finished it."""
        communicator, lane, *_ = key
        if process not in self.members[communicator]:
            return not 0 < self._sizes[communicator] <= len(self.members[communicator])
        rank = self._comm_ranks[communicator, process]
        if lane >= 0 and rank >= 0 and rank not in ranks_of(lane):
            return False
        latest = self.latest[process]
        return key not in latest[KEY][latest["end_ns"] >= 0].tolist()

    def is_matchable(self, communicator: int) -> bool:
        """NCCL does not say which of a process's GPUs a call is for."""
        return all(len(devices) <= 1 for devices in self.members[communicator].values())

    @functools.cached_property
    def matches(self) -> Table:
        """The launches that every recorded rank finished, and agreed on."""
        rows, self._parts = _merged(np.concatenate(self._parts)), []
        rows = rows[np.isin(rows["communicator"], list(filter(self.is_matchable, self.members)))]
        communicators, which = np.unique(rows["communicator"], return_inverse=True)
        recorded = np.array([self.recorded(each) for each in communicators.tolist()], int)[which]
        is_whole = rows["ranks"] == np.where(rows["lane"] >= 0, 2, np.maximum(recorded, 2))
        whole: Table = rows[is_whole & (rows["disagrees"] == 0)]
        return whole

    def are_buffered(self, matches: Table) -> np.ndarray:
        """Where a kernel may have ended early, so that its time tells neither wait nor transfer."""
        communicators, which = np.unique(matches["communicator"], return_inverse=True)
        sizes = np.array([self.size(each) for each in communicators.tolist()], int)[which]
        peers = np.where(matches["lane"] >= 0, 1, sizes - 1)
        # A broadcast or a reduction passes through the buffer of every rank of a ring.
        is_large = matches["hops"] >= np.where(matches["lane"] == COLLECTIVE, peers, 1)
        # A rank leaves these when its own part is done, however large that is.
        is_large &= ~self.kinds.among(matches["kind"], "Gather", "Scatter") | (peers == 1)
        return np.asarray((matches["sources"] < peers) & ~is_large)

    def clock_offsets(self) -> dict[str, int]:
        """What to add to each host's times, so that the latest collectives end together."""
        hosts = self.metadata.rows["processes"]["host"]
        ends: dict[str, dict[tuple[int, ...], int]] = collections.defaultdict(dict)
        for process, rows in sorted(self.latest.items()):
            rows = rows[self.kinds.among(rows["kind"], *SYNCHRONIZING) & (rows["end_ns"] >= 0)]
            rows = rows[(rows["replay"] == 0) | self._has_every_replay(process)]
            if len(rows):
                ends[hosts[process]] |= zip(
                    rows[KEY].tolist(), rows["end_ns"].tolist(), strict=True
                )
        offsets: dict[str, int] = {}
        aligned: dict[tuple[int, ...], int] = {}
        while ends:
            # The next host is one that shares a collective with those that are aligned already.
            shares = (host for host in ends if not aligned or ends[host].keys() & aligned.keys())
            if (host := next(shares, None)) is None:
                break
            own = ends.pop(host)
            differences = sorted(aligned[key] - own[key] for key in own.keys() & aligned.keys())
            offsets[host] = differences[len(differences) // 2] if differences else 0
            aligned = {key: end + offsets[host] for key, end in own.items()} | aligned
        return offsets if len(offsets) > 1 else {}
