"""A rank that the others wait for. Hosts' clocks differ, so only durations are compared."""

import collections
import statistics
from dataclasses import dataclass, field, replace

import numpy as np

from pynvmlx._analysis.busy import Coverage
from pynvmlx._analysis.findings.cases import at_line, label
from pynvmlx._analysis.findings.charges import LEAST_REPEATS
from pynvmlx._analysis.findings.places import NOWHERE, Places
from pynvmlx._analysis.findings.results import Finding
from pynvmlx._analysis.work import Work
from pynvmlx._base.formatting import duration
from pynvmlx._model.arrays import NEVER
from pynvmlx._model.tables import Tables

_LEAST_COLLECTIVES = 10
#: By how much ranks may differ and still count as alike.
_TOLERANCE = 0.1

_ONE_RANK = "Fewer than two ranks ran kernels."
_CUT = "The ranks were recorded for different lengths of time. Record them to their end."
_UNLIKE = (
    "The ranks ran different numbers of communication kernels, so their waits do not compare. "
    "Choose ranks that do the same, with `--ranks` or ranks=."
)
_NO_WAITS = (
    "Without communication kernels only computing is compared, and a rank's slow host is not seen."
)


@dataclass
class _Rank:
    process: int
    computing: Coverage = field(default_factory=Coverage)
    waiting: Coverage = field(default_factory=Coverage)
    collectives: int = 0
    longest_waits: list[int] = field(default_factory=list)
    by_place: collections.Counter[int] = field(default_factory=collections.Counter)
    first_ns: int = NEVER
    last_ns: int = -1
    #: Its longest compute kernel: the negative of its duration, its start, and its GPU.
    example: tuple[int, int, int] = (1, -1, -1)

    @property
    def usual_wait_ns(self) -> int:
        """The few longest, such as that for a rank which was slow to start, count as the next."""
        rare_ns = sum(ns - self.longest_waits[0] for ns in self.longest_waits)
        return max(self.waiting.settled_ns - rare_ns, 0)


def _differ(figures: list[int]) -> bool:
    return min(figures) < (1 - _TOLERANCE) * max(figures)


class Lagging:
    def __init__(self, metadata: Tables, places: Places) -> None:
        self._processes, self._places = metadata.rows["processes"], places
        self._is_partial = metadata.job is not None and metadata.job.is_partial
        self._has_ranks = len(set(self._processes["rank"].tolist()) - {-1}) > 1
        self._ranks: dict[int, _Rank] = {}

    def add(self, process: int, batch: Tables, work: Work, until_ns: int) -> None:
        if not (self._has_ranks and self._processes["rank"][process] >= 0 and len(work.name_id)):
            return
        rank = self._ranks.setdefault(process, _Rank(process))
        starts, ends = work.start_ns[work.kernels], work.end_ns[work.kernels]
        durations, is_comm = ends - starts, work.communicates
        rank.first_ns = min(rank.first_ns, int(starts.min()))
        rank.last_ns = max(rank.last_ns, int(ends.max()))
        for coverage, chosen in (rank.computing, ~is_comm), (rank.waiting, is_comm):
            coverage.add(starts[chosen], ends[chosen], next_ns=until_ns)
        rank.collectives += int(np.count_nonzero(is_comm))
        longest = np.sort(np.append(durations[is_comm], np.array(rank.longest_waits, np.int64)))
        rank.longest_waits = longest[-LEAST_REPEATS:].tolist()
        if len(own := np.flatnonzero(~is_comm)):
            at = own[np.argmax(durations[own])]
            example = -int(durations[at]), int(starts[at]), int(work.device[at])
            rank.example = min(rank.example, example)
            places = self._places.of(batch.rows["kernels"]["stack_id"][own])
            sums = np.zeros(len(self._places.frames) + 1, np.int64)
            np.add.at(sums, places, durations[own])
            rank.by_place.update({at: int(sums[at]) for at in np.flatnonzero(sums[:-1]).tolist()})

    def _compared(self) -> list[_Rank]:
        """The busiest process of each rank."""
        busiest: dict[int, _Rank] = {}
        for rank in self._ranks.values():
            rank.computing.settle()
            rank.waiting.settle()
        for rank in sorted(self._ranks.values(), key=lambda r: (r.computing.settled_ns, r.process)):
            busiest[int(self._processes["rank"][rank.process])] = rank
        return [busiest[number] for number in sorted(busiest)]

    def conclude(self) -> tuple[Finding | None, str | None]:
        """What was found, and why a rank may lag even if none was."""
        ranks = self._compared()
        if len(ranks) < 2:
            return None, _ONE_RANK
        is_whole = self._processes["ended_cleanly"][[rank.process for rank in ranks]].all()
        spans = [rank.last_ns - rank.first_ns for rank in ranks]
        if (self._is_partial or not is_whole) and _differ(spans):
            return None, _CUT
        counts = [rank.collectives for rank in ranks]
        if max(counts) < _LEAST_COLLECTIVES:
            return self._by_computing(ranks), _NO_WAITS
        if _differ(counts):
            return None, _UNLIKE
        return self._by_waiting(ranks), None

    def _by_computing(self, ranks: list[_Rank]) -> Finding | None:
        slow = max(ranks, key=lambda rank: rank.computing.settled_ns)
        others = [rank for rank in ranks if rank is not slow]
        own, usual = slow.computing.settled_ns, _median([r.computing.settled_ns for r in others])
        if own <= (1 + _TOLERANCE) * usual:
            return None
        return self._finding(slow, others, own - usual, "")

    def _by_waiting(self, ranks: list[_Rank]) -> Finding | None:
        """The last to arrive at a collective is the one that does not wait in it."""
        slow = min(ranks, key=lambda rank: rank.usual_wait_ns)
        others = [rank for rank in ranks if rank is not slow]
        own, usual = slow.usual_wait_ns, _median([rank.usual_wait_ns for rank in others])
        if usual - own <= _TOLERANCE * max(slow.computing.settled_ns, own):
            return None
        waits = (
            f"Rare long waits aside, the other ranks spent {duration(usual)} in communication "
            f"kernels at the median, and this one only {duration(own)}, so they wait for it. "
        )
        return self._finding(slow, others, usual - own, waits)

    def _finding(self, slow: _Rank, others: list[_Rank], stake_ns: int, waits: str) -> Finding:
        number, host = self._processes[["rank", "host"]][slow.process].tolist()
        own, usual = slow.computing.settled_ns, _median([r.computing.settled_ns for r in others])
        evidence = (
            f"{waits}Rank {number}{f' on {host}' if host else ''} computed for {duration(own)}, "
            f"and the others for {duration(usual)} at the median."
        )
        finding = Finding("lag", f"Rank {number} lags behind the others", evidence, "", stake_ns)
        negative_ns, start, device = slow.example
        finding = replace(finding, process=slow.process, device=device)
        if 2 * (own - usual) < stake_ns:
            return replace(
                finding,
                evidence=f"{evidence} So most of the delay is not in its kernels.",
                advice="See what its host does that the others do not, such as logging, saving or "
                "reading slower input, and whether it has CPU cores of its own.",
            )
        finding = replace(
            finding,
            advice="Share the work out evenly. If it is even already, see whether that rank's GPU "
            "is throttled, shared with another process, or of a slower model.",
            start_ns=start,
            end_ns=start - negative_ns,
        )
        frames = self._places.frames
        excess = {
            place: ns - _median([rank.by_place[place] for rank in others])
            for place, ns in slow.by_place.items()
        }
        order = sorted(excess, key=lambda at: (-excess[at], frames[at].file, frames[at].line))
        if (place := next((at for at in order if excess[at] > 0), NOWHERE)) == NOWHERE:
            return finding
        more = f"Its kernels from {label(frames[place])} took {duration(excess[place])} longer."
        return at_line(replace(finding, evidence=f"{evidence} {more}"), frames[place])


def _median(figures: list[int]) -> int:
    return int(statistics.median(figures))
