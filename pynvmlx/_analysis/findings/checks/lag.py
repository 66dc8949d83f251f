"""A straggler: a rank that the other ranks wait for.

The clocks of different hosts are not aligned, so only durations are compared.
"""

import collections
import statistics
from dataclasses import dataclass, field, replace
from operator import ior

import numpy as np

from pynvmlx._analysis.busy import Coverage
from pynvmlx._analysis.collectives.launches import SYNCHRONIZING
from pynvmlx._analysis.collectives.matching import Collectives
from pynvmlx._analysis.findings.check import Check
from pynvmlx._analysis.findings.evidence import line_label, with_line
from pynvmlx._analysis.findings.finding import Finding
from pynvmlx._analysis.findings.lost_time import MIN_REPEATS
from pynvmlx._analysis.summary.scan import Batch, Scan
from pynvmlx._analysis.summary.workers import Slot, slots
from pynvmlx._base.formatting import briefly_numbered, duration
from pynvmlx._model.arrays import NEVER, Integers, groups
from pynvmlx._model.tables import Table

_ByLine = collections.Counter[int]

_MIN_COLLECTIVES = 10
#: Ranks that differ by less than this fraction count as equal.
_TOLERANCE = 0.1

_ONE_RANK = "Fewer than two ranks ran kernels."
_MISSING_RANKS = "Only some of the job's ranks were compared. A straggler may be among the others."
_DIFFERENT_LENGTHS = (
    "The ranks were recorded for different lengths of time. Record the job until it ends."
)
_DIFFERENT_WORK = (
    "The ranks ran different numbers of communication kernels, so their waiting times cannot be "
    "compared. Select ranks that do the same work with `--ranks` or ranks=."
)
_NO_WAITS = (
    "There are too few communication kernels, so only compute time was compared. A rank that is "
    "slow on the CPU would be missed."
)


@dataclass
class _Rank:
    process: int
    computing: Coverage = field(default_factory=Coverage)
    waiting: Coverage = field(default_factory=Coverage)
    collectives: int = 0
    longest_waits: list[int] = field(default_factory=list)
    by_line: _ByLine = field(default_factory=collections.Counter)
    wall_by_line: _ByLine = field(default_factory=collections.Counter)
    first_ns: int = NEVER
    last_ns: int = -1
    #: The longest compute kernel, as its negated duration, its start and its GPU.
    example: tuple[int, int, int] = (1, -1, -1)

    @property
    def usual_wait_ns(self) -> int:
        """The waiting time, with the few longest waits (as for a late start) capped."""
        rare_ns = sum(ns - self.longest_waits[0] for ns in self.longest_waits)
        return max(self.waiting.settled_ns - rare_ns, 0)


def _differ(figures: list[int]) -> bool:
    return min(figures) < (1 - _TOLERANCE) * max(figures)


class Straggler(Check):
    kind, label = "lag", "Straggler ranks"

    def start(self) -> None:
        self._processes = self.metadata.rows["processes"]
        self._why_unchecked: str | None = None
        self._has_ranks = len(set(self._processes["rank"].tolist()) - {-1}) > 1
        self._ranks: dict[int, _Rank] = {}

    def connect(self, scan: Scan) -> None:
        self._collectives = scan.accumulator(Collectives)

    def _by_line(self, stack_ids: Integers, times: Integers) -> dict[int, int]:
        lines = self.lines.of_stacks(stack_ids)
        sums = np.zeros(len(self.lines.frames) + 1, np.int64)
        np.add.at(sums, lines, times)
        return {at: int(sums[at]) for at in np.flatnonzero(sums[:-1]).tolist()}

    def gathers(self, *, is_again: bool) -> list[Slot] | None:
        return slots(self, _ranks=ior)

    def add(self, batch: Batch) -> None:
        process, work = batch.process, batch.work
        if not (self._has_ranks and self._processes["rank"][process] >= 0 and len(work.name_id)):
            return
        rank = self._ranks.setdefault(process, _Rank(process))
        starts, ends = work.start_ns[work.kernels], work.end_ns[work.kernels]
        durations, is_comm = ends - starts, work.communicates
        rank.first_ns = min(rank.first_ns, int(starts.min()))
        rank.last_ns = max(rank.last_ns, int(ends.max()))
        for coverage, chosen in (rank.computing, ~is_comm), (rank.waiting, is_comm):
            coverage.add(starts[chosen], ends[chosen], next_ns=batch.window[1])
        rank.collectives += int(np.count_nonzero(is_comm))
        longest = np.sort(np.append(durations[is_comm], np.array(rank.longest_waits, np.int64)))
        rank.longest_waits = longest[-MIN_REPEATS:].tolist()
        if len(own := np.flatnonzero(~is_comm)):
            at = own[np.argmax(durations[own])]
            example = -int(durations[at]), int(starts[at]), int(work.device[at])
            rank.example = min(rank.example, example)
            stack_ids = batch.tables.rows["kernels"]["stack_id"][own]
            rank.by_line.update(self._by_line(stack_ids, durations[own]))
        samples = batch.tables.rows["stack_samples"]
        lengths = samples["end_ns"] - samples["start_ns"].clip(rank.first_ns)
        rank.wall_by_line.update(self._by_line(samples["stack_id"], lengths.clip(0)))

    def _compared(self) -> list[_Rank]:
        """Return the busiest process of each rank."""
        busiest: dict[int, _Rank] = {}
        for rank in self._ranks.values():
            rank.computing.settle()
            rank.waiting.settle()
        for rank in sorted(self._ranks.values(), key=lambda r: (r.computing.settled_ns, r.process)):
            busiest[int(self._processes["rank"][rank.process])] = rank
        return [busiest[number] for number in sorted(busiest)]

    def finish(self) -> None:
        ranks, job = self._compared(), self.metadata.job
        is_whole = self._processes["ended_cleanly"][[rank.process for rank in ranks]].all()
        is_cut = not is_whole or (job is not None and job.is_partial)
        counts = [rank.collectives for rank in ranks]
        if len(ranks) < 2:
            self._why_unchecked = _ONE_RANK if self._has_ranks else None
        elif len(matches := self._matches_of(ranks)) >= _MIN_COLLECTIVES:
            self.found.append(self._by_arrival(ranks, matches))
        elif is_cut and _differ([rank.last_ns - rank.first_ns for rank in ranks]):
            self._why_unchecked = _DIFFERENT_LENGTHS
        elif max(counts) < _MIN_COLLECTIVES:
            self._why_unchecked = _NO_WAITS
            self.found.append(self._by_computing(ranks))
        elif _differ(counts):
            self._why_unchecked = _DIFFERENT_WORK
        else:
            self.found.append(self._by_waiting(ranks))

    def why_unchecked(self) -> str | None:
        recorded = len(set(self._processes["rank"].tolist()) - {-1})
        is_partial = self._has_ranks and recorded < self.metadata.world_size
        return self._why_unchecked or (_MISSING_RANKS if is_partial else None)

    def _matches_of(self, ranks: list[_Rank]) -> Table:
        """The collectives of the steady state that no rank can leave before all have entered."""
        found, spans = self._collectives, np.zeros((len(self._processes), 2), np.int64)
        for rank in ranks:
            spans[rank.process] = rank.first_ns, rank.last_ns
        rows = found.matches[found.kinds.among(found.matches["kind"], *SYNCHRONIZING)]
        first, last = spans[rows["process"]].T
        steady: Table = rows[(first <= rows["start_ns"]) & (rows["end_ns"] <= last)]
        return steady

    def _by_arrival(self, ranks: list[_Rank], matches: Table) -> Finding | None:
        waits = (matches["sum_ns"] - matches["ranks"] * matches["total_ns"]) // (
            matches["ranks"] - 1
        )
        caused = collections.Counter[int]()
        for process, own in groups(matches["process"]):
            caused[process] = int(waits[own].clip(max=np.sort(waits[own])[-MIN_REPEATS:][0]).sum())
        slow = max(ranks, key=lambda rank: caused[rank.process])
        usual_ns = _median([caused[rank.process] for rank in ranks if rank is not slow])
        times_last = np.bincount(matches["process"], minlength=len(self._processes))
        # The ranks of one slow host take turns at being last, and so share the delay.
        late = {
            rank.process
            for rank in ranks
            if caused[rank.process] > max(2 * usual_ns, caused[slow.process] // 4)
            and times_last[rank.process] >= MIN_REPEATS
        }
        if slow.process not in late:
            return None
        members = self._collectives.members
        joined = np.isin(matches["communicator"], [c for c in members if late & members[c].keys()])
        waited_ns = sum(caused[process] for process in late)
        who, its, it = ("One of them", "their", "them") if len(late) > 1 else ("It", "its", "it")
        said = (
            f"{who} arrived last at {times_last[list(late)].sum():,} of {its} {joined.sum():,} "
            f"collectives, and the other ranks waited {duration(waited_ns)} each for {it}. "
        )
        others = [rank for rank in ranks if rank.process not in late]
        finding = self._finding(slow, others, waited_ns - len(late) * usual_ns, said)
        return replace(finding, title=_title(self._processes["rank"][list(late)].tolist()))

    def _by_computing(self, ranks: list[_Rank]) -> Finding | None:
        slow = max(ranks, key=lambda rank: rank.computing.settled_ns)
        others = [rank for rank in ranks if rank is not slow]
        own, usual = slow.computing.settled_ns, _median([r.computing.settled_ns for r in others])
        if own <= (1 + _TOLERANCE) * usual:
            return None
        return self._finding(slow, others, own - usual, "")

    def _by_waiting(self, ranks: list[_Rank]) -> Finding | None:
        """The rank that reaches a collective last spends the least time waiting in it."""
        slow = min(ranks, key=lambda rank: rank.usual_wait_ns)
        others = [rank for rank in ranks if rank is not slow]
        own, usual = slow.usual_wait_ns, _median([rank.usual_wait_ns for rank in others])
        if usual - own <= _TOLERANCE * max(slow.computing.settled_ns, own):
            return None
        waits = (
            f"The other ranks waited {duration(usual)} in communication kernels, and this one "
            f"{duration(own)}. "
        )
        return self._finding(slow, others, usual - own, waits)

    def _finding(self, slow: _Rank, others: list[_Rank], stake_ns: int, waits: str) -> Finding:
        number, host = self._processes[["rank", "host"]][slow.process].tolist()
        own, usual = slow.computing.settled_ns, _median([r.computing.settled_ns for r in others])
        evidence = (
            f"{waits}Rank {number}{f' on {host}' if host else ''} computed for {duration(own)}, "
            f"and the others for a median of {duration(usual)}."
        )
        finding = Finding(self.kind, _title([number]), evidence, "", stake_ns)
        negative_ns, start, device = slow.example
        finding = replace(finding, process=slow.process, device=device)
        if 2 * (own - usual) < stake_ns:
            finding = replace(
                finding,
                evidence=f"{evidence} So the delay is not in its kernels.",
                advice="Look for CPU work that only this rank does, such as logging or saving, and "
                "check that it has CPU cores of its own.",
            )
            said = "Its host spent {1} longer at {0} than those of the other ranks."
            theirs = [rank.wall_by_line for rank in others]
            return self._locate(finding, slow.wall_by_line, theirs, said, stake_ns // 4)
        finding = replace(
            finding,
            advice="Balance the work across the ranks, or check whether this rank's GPU is "
            "throttled, shared or a slower model.",
            start_ns=start,
            end_ns=start - negative_ns,
        )
        said = "Its kernels from {0} took {1} longer than on the other ranks."
        return self._locate(finding, slow.by_line, [rank.by_line for rank in others], said, 0)

    def _locate(
        self, finding: Finding, own: _ByLine, others: list[_ByLine], said: str, least_ns: int
    ) -> Finding:
        """Add the line at which the straggler exceeds the others most."""
        excess = {
            line: extra_ns
            for line, ns in own.items()
            if (extra_ns := ns - _median([theirs[line] for theirs in others])) > least_ns
        }
        if not excess:
            return finding
        line = self.lines.longest_first(excess)[0]
        frame = self.lines.frames[line]
        return with_line(finding, frame, said.format(line_label(frame), duration(excess[line])))


def _title(numbers: list[int]) -> str:
    are = "are" if len(numbers) > 1 else "is"
    return f"Straggler: {briefly_numbered('rank', numbers)} {are} slower than the other ranks"


def _median(figures: list[int]) -> int:
    return int(statistics.median(figures))
