"""The part of a process that is judged, and the time that this leaves out."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.steps import kinds
from pynvmlx._analysis.steps.markers import Marker
from pynvmlx._model.arrays import NEVER, Integers
from pynvmlx._model.batches import Window
from pynvmlx._model.tables import Table

#: What comes before or after the steps is a phase of its own with these shares of all launches.
#: Programs often warm up with a few steps outside their loop.
_MIN_PHASE_BEFORE, _MIN_PHASE_AFTER = 0.5, 0.15
#: So many slow steps may be the machine's fault, and so many that compile a late part of warm-up.
_LONE_PAUSES, _LATE_COMPILES = 2, 4
_TIMED = np.dtype([("count", "i8"), ("start_ns", "i8"), ("wall_ns", "i8")])


class Judged(NamedTuple):
    """Its steady steps, or what cudaProfilerStart has marked."""

    #: Times on the host. What is launched from edge `n` to the next is judged if `is_judged[n]`.
    edges: Integers
    is_judged: NDArray[np.bool_]
    #: From the beginning of the first such part until its last work has finished.
    span: Window
    #: The span, and any large phase before or after it. Findings cover this.
    window: Window
    steady_steps: int = 0
    #: The steady steps that were seen whole.
    timed: Table = np.empty(0, _TIMED)
    #: The time after warm-up that the steps' usual time does not explain.
    rest_ns: int = 0
    #: How many steps precede each edge.
    numbers: Integers = np.empty(0, np.int64)

    @classmethod
    def between(cls, edges: Integers, span: Window) -> "Judged":
        """`edges` are starts and ends in turn."""
        return cls(edges, np.arange(len(edges) - 1) % 2 == 0, span, span)


def _rest_ns(steps: Table, own: NDArray[np.object_], tail: Table) -> int:
    is_steady = own == kinds.STEADY
    is_later = (np.arange(len(own)) >= is_steady.argmax()) & ~np.isin(
        own, [kinds.SKIPPED, kinds.CUT]
    )
    each_ns = steps["wall_ns"] / steps["count"]
    excess = steps["wall_ns"] - steps["count"] * np.median(each_ns[is_steady])
    if np.count_nonzero(own[is_later] == kinds.COMPILING) <= _LATE_COMPILES:
        excess[own == kinds.COMPILING] = 0
    pauses = np.sort(excess[is_steady & kinds.are_slow(each_ns)])[:-_LONE_PAUSES]
    after = (tail["wall_ns"] - tail["compile_ns"]).clip(0).sum()
    return int(excess[is_later & ~is_steady].clip(0).sum() + pauses.sum() + after)


def of_steps(marker: Marker, parts: Table, own: NDArray[np.object_], *, is_chosen: bool) -> Judged:
    """`own` are the kinds of the steps. If they were chosen, nothing around them counts."""
    steps, is_steady = parts[1:-1], own == kinds.STEADY
    at = np.flatnonzero(is_steady)
    start, end = int(steps["start_ns"][at[0]]), int(parts["start_ns"][at[-1] + 2])
    usual = np.median(steps["launches"][at] / steps["count"][at])
    launches = parts["launches"] - parts["compiler_launches"]
    unusual = launches - usual * parts["count"]
    shares = unusual / (NEVER if is_chosen else max(launches.sum(), 1))
    first = 0 if shares[: at[0] + 1].sum() >= _MIN_PHASE_BEFORE else start
    last = NEVER if shares[at[-1] + 2 :].sum() >= _MIN_PHASE_AFTER else end
    # Nothing shows when another step would have begun, so the last lacks the host's part.
    is_open = marker.source != "optimizer" and is_steady[-1] and len(at) > 2
    timed = steps[at[: len(at) - is_open]]
    return Judged(
        np.append(marker.starts, marker.end_ns),
        is_steady,
        (start, end),
        (first, last),
        int(steps["count"][at].sum()),
        timed[["count", "start_ns", "wall_ns"]].astype(_TIMED),
        _rest_ns(steps, own, parts[:0] if is_chosen or kinds.CUT in own else parts[-1:]),
        np.append(marker.numbers, marker.count),
    )
