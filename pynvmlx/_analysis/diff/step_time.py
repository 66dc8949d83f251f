"""Compare the elapsed time of a steady step, allowing for how much the steps vary."""

import math
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.steps.finder import Steps
from pynvmlx._model.tables import Table

#: Neighbouring steps are alike, and some slowness comes only every few steps. So the steps are
#: averaged in this many blocks, and it is the blocks' means that count as independent.
_BLOCKS = 10
#: Student's t for a two-sided 95% interval, by degrees of freedom from 1.
_T = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26)
#: With a limit of nearly 0, a pass still has to rule out only this many percent more.
_LEAST_MARGIN = 2
#: Amounts of work within this factor count as equal.
_SAME_FACTOR = 1.2
#: Time that has no spread to judge it by may well differ by this factor, or this much, by chance.
_CHANCE_FACTOR, _CHANCE_NS = 1.5, 50_000_000


class StepChange(NamedTuple):
    before_ns: float
    after_ns: float
    #: Half the width of the 95% interval of `percent`. It is infinite if a side has one step.
    error_percent: float
    #: The rank whose step this is, if it has changed more than that of the busiest process.
    rank: int | None = None

    @property
    def percent(self) -> float:
        return 100 * (self.after_ns / self.before_ns - 1)

    @property
    def interval(self) -> tuple[float, float]:
        return self.percent - self.error_percent, self.percent + self.error_percent

    def verdict(self, limit: float) -> Literal["passed", "failed", "not_judged"]:
        """Fail only if no small change fits the steps, and pass only if no large one does."""
        low, high = self.interval
        if round(self.percent, 9) > limit:
            return "failed" if low > limit / 2 else "not_judged"
        return "passed" if high <= limit + max(limit, _LEAST_MARGIN) else "not_judged"


class Unjudged(NamedTuple):
    """Elapsed time that neither the steady step nor any row accounts for."""

    before_ns: int
    after_ns: int
    #: The earlier time at the later run's length, and all of that run that a limit refers to.
    expected_ns: float
    whole_ns: float

    def exceeds(self, limit: float) -> bool:
        least_ns = max(limit / 100 * self.whole_ns, _CHANCE_NS)
        gained_ns = self.after_ns - self.expected_ns
        return self.after_ns > _CHANCE_FACTOR * self.expected_ns and gained_ns > least_ns


def unjudged(before: Steps, after: Steps, step: StepChange | None, ratio: float) -> Unjudged:
    if step:
        old, new = (max(own.rest_ns for own in side.judged.values()) for side in (before, after))
    else:
        old, new = before.elapsed_ns, after.elapsed_ns
    expected_ns = old * max(ratio, 1)
    steady_ns = step.before_ns * after.steady_count if step else 0
    return Unjudged(old, new, expected_ns, expected_ns + steady_ns)


def _growth(before: Steps, after: Steps) -> tuple[float, float, float]:
    """The logarithms of how the count of steps grew, and a step's launches and GPU time."""
    launches, gpu_ns = (
        math.log(max(after.usual(name), 1) / max(before.usual(name), 1))
        for name in ("launches", "total_ns")
    )
    return math.log(after.count / before.count), launches, gpu_ns


def _are_single_launches(*sides: Steps) -> bool:
    return all(
        own.source == "period" and own.steady_count and own.usual("launches") <= 1 for own in sides
    )


def may_be_batched(before: Steps, after: Steps) -> bool:
    """Whether one run calls its only kernel far less often, for far longer."""
    if not _are_single_launches(before, after):
        return False
    count, _, gpu_ns = _growth(before, after)
    return count * gpu_ns < 0 and min(abs(count), abs(gpu_ns)) > math.log(2)


def are_comparable(before: Steps, after: Steps) -> bool:
    """Whether a step is surely the same part of the program in both runs."""
    is_alike = (before.source, before.range_name) == (after.source, after.range_name)
    if after.is_named_by_hand or (is_alike and after.source != "period"):
        return True
    (count, launches, gpu_ns), same = _growth(before, after), math.log(_SAME_FACTOR)
    if _are_single_launches(before, after):  # More calls of it may be the regression itself.
        return count <= same and not may_be_batched(before, after)
    # One run's period may be several steps of the other, if it does something every few steps.
    is_one_for_one = abs(count) <= same or abs(launches) < math.log(2) - same
    return is_one_for_one or (is_alike and abs(launches - gpu_ns) > same)


def step_change(before: Steps, after: Steps) -> StepChange:
    """Compare the busiest process, unless a rank has clearly lost more. Ranks may be uncoupled."""

    def change(old: int, new: int) -> StepChange:
        return _change(before.judged[old].timed, after.judged[new].timed)

    busiest = change(before.rows["process"][0], after.rows["process"][0])
    ranks = [
        change(old, after.of_rank[rank])._replace(rank=rank)
        for rank, old in before.of_rank.items()
        if rank >= 0 and rank in after.of_rank
    ]
    worst = max(ranks, key=lambda own: own.interval[0], default=busiest)
    return worst if worst.interval[0] > max(busiest.interval[1], 0) else busiest


def _block_means(steps: Table, blocks: int) -> NDArray[np.float64]:
    counts, times = (np.append(0, np.cumsum(steps[name])) for name in ("count", "wall_ns"))
    cuts = np.arange(blocks + 1) * counts[-1] // blocks
    return np.asarray(np.maximum(np.diff(np.interp(cuts, counts, times)) / np.diff(cuts), 1))


def _change(before: Table, after: Table) -> StepChange:
    """Compare the steady steps of two runs, block by block.

    A program's steps may differ by design, as when its sequences grow. That is no noise, since it
    is alike in both runs. The two extreme blocks are left out, so that a lone pause does not count.
    """
    count = min(_BLOCKS, len(before), len(after))
    old, new = _block_means(before, count), _block_means(after, count)
    trim = int(count == _BLOCKS)
    ratios = np.log(new / old)
    kept = np.argsort(ratios, kind="stable")[trim : count - trim]
    before_ns, after_ns, error = float(old[kept].mean()), float(new[kept].mean()), math.inf
    if count > 1:
        # The error of a trimmed mean comes from the values with their extremes pulled in (Yuen).
        squares = np.clip(ratios, *ratios[kept[[0, -1]]]).var() * count
        error = _T[len(kept) - 2] * math.sqrt(squares / (len(kept) * (len(kept) - 1)))
    return StepChange(before_ns, after_ns, 100 * error * after_ns / before_ns)
