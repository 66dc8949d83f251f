"""Compare the elapsed time of a steady step, allowing for how much the steps vary."""

import math
from typing import Literal, NamedTuple

import numpy as np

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


class StepChange(NamedTuple):
    before_ns: float
    after_ns: float
    #: Half the width of the 95% interval of `percent`. It is infinite if a side has one step.
    error_percent: float

    @property
    def percent(self) -> float:
        return 100 * (self.after_ns / self.before_ns - 1)

    def verdict(self, limit: float) -> Literal["passed", "failed", "not_judged"]:
        """Fail only if no small change fits the steps, and pass only if no large one does."""
        low, high = self.percent - self.error_percent, self.percent + self.error_percent
        if round(self.percent, 9) > limit:
            return "failed" if low > limit / 2 else "not_judged"
        return "passed" if high <= limit + max(limit, _LEAST_MARGIN) else "not_judged"


def are_comparable(before: Steps, after: Steps) -> bool:
    """Whether a step is surely the same part of the program in both runs. A period may not be."""
    if "period" not in (before.source, after.source):
        return True
    launches, gpu_ns = (
        [max(float(np.median(own.steady[name])), 1) for own in (before, after)]
        for name in ("launches", "total_ns")
    )
    if max(launches) == 1:  # More calls of one kernel may be the regression itself.
        return len(after.rows) <= _SAME_FACTOR * len(before.rows)
    # One run's period may be several steps of the other, if it does something every few steps.
    more_launches, more_time = math.log(launches[1] / launches[0]), math.log(gpu_ns[1] / gpu_ns[0])
    return abs(more_launches) < math.log(2 / _SAME_FACTOR) or abs(
        more_launches - more_time
    ) > math.log(_SAME_FACTOR)


def step_change(before: Table, after: Table) -> StepChange:
    """Compare the steady steps of two runs, block by block.

    A program's steps may differ by design, as when its sequences grow. That is no noise, since it
    is alike in both runs. The two extreme blocks are left out, so that a lone pause does not count.
    """
    count = min(_BLOCKS, len(before), len(after))
    old, new = (
        np.array([max(block.mean(), 1) for block in np.array_split(steps["wall_ns"], count)])
        for steps in (before, after)
    )
    trim = int(count == _BLOCKS)
    ratios = np.log(new / old)
    kept = np.argsort(ratios, kind="stable")[trim : count - trim]
    before_ns, after_ns, error = float(old[kept].mean()), float(new[kept].mean()), math.inf
    if count > 1:
        # The error of a trimmed mean comes from the values with their extremes pulled in (Yuen).
        squares = np.clip(ratios, *ratios[kept[[0, -1]]]).var() * count
        error = _T[len(kept) - 2] * math.sqrt(squares / (len(kept) * (len(kept) - 1)))
    return StepChange(before_ns, after_ns, 100 * error * after_ns / before_ns)
