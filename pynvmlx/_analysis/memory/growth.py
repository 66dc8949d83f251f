"""Find the line whose live bytes keep growing, up to the end of a stretch of time."""

import collections
from typing import NamedTuple

import numpy as np

from pynvmlx._analysis.calltree.user_lines import UserLines
from pynvmlx._analysis.memory.history import History, Snapshot
from pynvmlx._analysis.memory.holders import by_line
from pynvmlx._analysis.steps.judged import Judged
from pynvmlx._base.formatting import size
from pynvmlx._model.batches import Window

#: The time is cut into this many parts. A line must hold more in each than in the one before,
#: except in the first two, where a job may still warm up.
PARTS = 6


class Growth(NamedTuple):
    line: int
    first: Snapshot
    last: Snapshot
    #: What the line held at those two.
    first_bytes: int
    last_bytes: int

    @property
    def gained_bytes(self) -> int:
        return self.last_bytes - self.first_bytes

    @property
    def elapsed_ns(self) -> int:
        return self.last.time_ns - self.first.time_ns

    def steps(self, judged: Judged | None) -> int:
        """How many steps passed meanwhile, or 0."""
        if judged is None or not judged.steady_steps:
            return 0
        times = np.array([self.first.time_ns, self.last.time_ns]) - judged.edges[0]
        first, last = np.interp(times, judged.edges - judged.edges[0], judged.numbers).astype(int)
        return int(last - first)

    def rate_text(self, judged: Judged | None) -> str:
        if steps := self.steps(judged):
            return f"{size(self.gained_bytes / steps)} a step"
        return f"{size(10**9 * self.gained_bytes / self.elapsed_ns)} a second"


def fastest(history: History, lines: UserLines, window: Window) -> Growth | None:
    parts = collections.defaultdict(list)
    for snapshot in history.snapshots:
        if window[0] <= snapshot.time_ns <= window[1]:
            part = PARTS * (snapshot.time_ns - window[0]) // (window[1] + 1 - window[0])
            parts[part].append(snapshot)
    # There is no snapshot while nothing changes.
    if not all(part in parts for part in range(1, PARTS)):
        return None
    # The highest of an early part may be a spike, such as an evaluation.
    ranked = [sorted(parts[part], key=lambda s: s.live_bytes) for part in range(1, PARTS)]
    chosen = [*(own[len(own) // 2] for own in ranked[:-1]), ranked[-1][-1]]
    held = by_line(history, lines, chosen)
    gained = {line: int(own[-1] - own[0]) for line, own in held.items() if (np.diff(own) > 0).all()}
    if not gained:
        return None
    line = lines.longest_first(gained)[0]
    # Results that take the place of their inputs are no leak.
    if 2 * (chosen[-1].live_bytes - chosen[0].live_bytes) < gained[line]:
        return None
    return Growth(line, chosen[0], chosen[-1], int(held[line][0]), int(held[line][-1]))
