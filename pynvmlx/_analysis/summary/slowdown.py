"""Find when a long job's steps became slower, and the line that took the time."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pynvmlx._analysis.calltree.user_lines import NO_LINE
from pynvmlx._analysis.summary.intervals import Seen

#: The steps of the later windows must be slower by this share, and by this many standard errors.
_MIN_SHARE, _MIN_ERRORS = 0.1, 5
_MIN_WINDOWS = 2


class Slowdown(NamedTuple):
    #: The last interval before it, and the first after it.
    before: Seen
    after: Seen
    before_ns: int
    after_ns: int
    #: The line that gained most, and how much in a step.
    line: int
    gained_ns: int
    is_on_gpu: bool


def _gains(before: Sequence[Seen], after: Sequence[Seen], field: str) -> dict[int, float]:
    gains: dict[int, float] = collections.defaultdict(float)
    for sign, side in (-1, before), (1, after):
        steps = sum(seen.steps for seen in side)
        for seen in side:
            for line, ns in getattr(seen, field).items():
                gains[line] += sign * ns / steps
    return gains


def find_slowdown(intervals: Sequence[Seen]) -> Slowdown | None:
    """Split the intervals where the logarithms of their step times differ most."""
    timed = [seen for seen in intervals if seen.step_ns > 0]
    if (count := len(timed)) < 2 * _MIN_WINDOWS:
        return None
    logs = np.log([seen.step_ns for seen in timed])
    sizes = np.arange(_MIN_WINDOWS, count - _MIN_WINDOWS + 1)
    sums = np.cumsum(logs)[sizes - 1]
    weights = np.sqrt(sizes * (count - sizes) / count)
    scores = ((logs.sum() - sums) / (count - sizes) - sums / sizes) * weights
    split = int(sizes[scores.argmax()])
    spread = np.sqrt(
        (logs[:split].var() * split + logs[split:].var() * (count - split)) / (count - 2)
    )
    old, new = (round(np.exp(np.median(side))) for side in (logs[:split], logs[split:]))
    if new < (1 + _MIN_SHARE) * old or scores.max() < _MIN_ERRORS * spread:
        return None
    before, after = timed[:split], timed[split:]
    gains = _gains(before, after, "gpu_by_line")
    # If the GPU has not much more to do, the host takes the time.
    if not (is_on_gpu := 2 * sum(gains.values()) >= new - old):
        gains = _gains(before, after, "wall_by_line")
    line = max(gains, key=gains.__getitem__, default=NO_LINE)
    return Slowdown(before[-1], after[0], old, new, line, round(gains.get(line, 0)), is_on_gpu)
