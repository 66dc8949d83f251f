"""Estimate how much more work one run did than another, and the time to expect of each row."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from pynvmlx._analysis.calltree.plugin import COMPILING
from pynvmlx._analysis.diff.matching import Measured, Pair

#: The range or kernels that measure a run's length must hold this share of its time.
_MIN_SHARE = 0.8
#: Warming up adds a few calls to some kernels, so their ratios are never quite equal.
_TOLERANCE = 0.05


class Length(NamedTuple):
    #: The later run's amount of work divided by the earlier run's.
    ratio: float
    source: Literal["steps", "range", "kernels", "processes"]
    #: The range that was counted.
    name: str | None
    #: The ratio of the numbers of processes with work. Each process does its set-up once.
    process_ratio: float
    #: The earlier run's GPU time outside what was counted, which need not grow with the run.
    outside_ns: int

    @property
    def is_same(self) -> bool:
        return self.ratio == self.process_ratio == 1

    @property
    def _bounds(self) -> tuple[float, float]:
        low, _, high = sorted([1, self.ratio, self.process_ratio])
        return low, high

    def expected_ns(self, before: Measured, after: Measured, *, on_gpu: bool) -> float:
        """What `before` would have taken in a run of the later one's length."""
        if self.source == "steps":  # Nothing in them is done only once.
            return before.total_ns * self.ratio
        low, high = self._bounds
        if before.calls > 0 and after.calls > 0 and before.calls != after.calls:
            return before.total_ns * min(max(after.calls / before.calls, low), high)
        if before.launches == after.launches and (before.launches or before.calls > 0):
            return before.total_ns
        return self.expected_of_mixed_ns(before, after, on_gpu=on_gpu)

    def expected_of_mixed_ns(self, before: Measured, after: Measured, *, on_gpu: bool) -> float:
        """The same for a row that mixes one-time work with steps, as `main` does."""
        if self.source == "steps":
            return before.total_ns * self.ratio
        low, high = self._bounds
        unsure = min(before.total_ns, self.outside_ns) if on_gpu else before.total_ns
        repeated = (before.total_ns - unsure) * self.ratio
        return min(max(after.total_ns, repeated + unsure * low), repeated + unsure * high)


def _shared(pairs: Sequence[Pair]) -> list[tuple[Measured, Measured]]:
    return [(old, new) for old, new in pairs if old and new and old.calls > 0 and new.calls > 0]


def _step(
    ranges: Sequence[Pair], gpu_ns: Sequence[int], processes: Sequence[int]
) -> tuple[Measured, Measured] | None:
    """Find the outermost range that repeats and holds most of the work."""
    steps = [
        pair
        for pair in _shared(ranges)
        if all(
            row.total_ns >= _MIN_SHARE * whole > 0 for row, whole in zip(pair, gpu_ns, strict=True)
        )
        and any(row.calls > count for row, count in zip(pair, processes, strict=True))
    ]
    return min(steps, key=lambda pair: (pair[0].calls, pair[1].calls), default=None)


def _common_ratio(kernels: Sequence[Pair]) -> tuple[float, int] | None:
    """If most kernels' call counts changed by one ratio, return it and their earlier time."""
    shared = [pair for pair in _shared(kernels) if pair[0].name != COMPILING.function]
    if not shared:
        return None
    old, new = max(shared, key=lambda pair: pair[0].total_ns)
    ratio = new.calls / old.calls
    if abs(ratio - 1) <= _TOLERANCE and any(a.calls == b.calls > 1 for a, b in shared):
        ratio = 1
    alike = [a for a, b in shared if abs(b.calls / a.calls / ratio - 1) <= _TOLERANCE]
    inside_ns = sum(row.total_ns for row in alike)
    holds_time = inside_ns >= _MIN_SHARE * sum(row.total_ns for row, _ in shared)
    holds_calls = sum(a.calls for a in alike) >= _MIN_SHARE * sum(a.calls for a, _ in shared)
    # More calls of a single kernel may be the regression itself, not a longer run.
    is_sure = holds_time and holds_calls and (len(alike) > 1 or ratio <= 1)
    return (ratio, inside_ns) if is_sure else None


def length(
    kernels: Sequence[Pair], ranges: Sequence[Pair], gpu_ns: Sequence[int], processes: Sequence[int]
) -> Length:
    """`gpu_ns` and `processes` each hold the earlier run's value and then the later run's."""
    process_ratio = processes[1] / processes[0] if all(processes) else 1.0
    if step := _step(ranges, gpu_ns, processes):
        old, new = step
        outside_ns = max(gpu_ns[0] - old.total_ns, 0)
        return Length(new.calls / old.calls, "range", old.name, process_ratio, outside_ns)
    if found := _common_ratio(kernels):
        ratio, inside_ns = found
        return Length(ratio, "kernels", None, process_ratio, gpu_ns[0] - inside_ns)
    return Length(process_ratio, "processes", None, process_ratio, gpu_ns[0])
