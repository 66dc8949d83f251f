"""Made-up ranks that call NCCL, on hosts whose clocks are hours apart."""

import collections

from pynvmlx._model.tables import Job
from support import loops
from support.loops import LATENCY, MIB, MS, Program, S
from support.made_up import EPOCH, HOUR, NCCL

KINDS = ["AllReduce", "AllGather", "Broadcast", "Send", "Recv", "Reduce", "Gather", "Scatter"]
#: The least send that NCCL's buffers cannot hide, with the two blocks of a made-up kernel.
LARGE = 32 * MIB
NAMES = [*loops.NAMES, *KINDS, "ncclAllReduce", "ncclCommInitRankConfig", "ncclCommAbort"]


class Rank(Program):
    def __init__(self, rank, size, **about):
        super().__init__(rank, rank, S + rank * HOUR, rank=rank, host=f"node{rank}", **about)
        self.size, self.counts = size, collections.Counter()

    @property
    def elapsed(self):
        return self.now - self.process * HOUR

    def calls(self, kind="AllReduce", size=MIB, *, communicator=7, peer=-1, **more):
        """Several calls at one time are a group."""
        lane = communicator, peer if kind in ("Send", "Recv") else None
        row = {"time_ns": EPOCH + self.now - LATENCY, "range_id": self.now, "bytes": size}
        row |= {"communicator": communicator, "sequence": self.counts[lane], "peer": peer}
        row |= {"comm_size": self.size, "comm_rank": self.process, "replayed": 0}
        self.rows["collectives"].append(row | {"name_id": NAMES.index(kind)} | self._ids | more)
        self.counts[lane] += 1

    def communicates(self, ns, line=16):
        self.kernel(ns, line, blocks=2, name_id=NCCL, range_id=self.now, stream=9)

    def waits(self, ns, *call, line=16, **more):
        """Its collective never ends."""
        self.calls(*call, **more)
        self.stuck_in_kernel(ns, line, name_id=NCCL, range_id=self.now)

    def stuck_in_kernel(self, ns, line, **more):
        self.kernel(0, line, **more)
        self.rows["unfinished"].append(self.rows["kernels"].pop() | {"start_ns": -1, "end_ns": -1})
        self.pause(ns, seen_in="main:18")


def meet(ranks, *call, transfer=MS, **more):
    end = max(rank.elapsed for rank in ranks) + transfer
    for rank in ranks:
        rank.calls(*call, **more)
        rank.communicates(end - rank.elapsed)


def training(size=2, steps=20, extra=lambda rank, step: None):
    ranks = [Rank(number, size) for number in range(size)]
    for step in range(steps):
        for rank in ranks:
            rank.kernel(MS)
            extra(rank, step)
            rank.kernel(9 * MS, line=15, name_id=1)
        meet(ranks)
    return ranks


def job(ranks, status=-15, **options):
    tables = loops.job(*ranks, **{"names": NAMES} | options)
    tables.job, tables.world_size = Job(status=status), ranks[0].size
    return tables
