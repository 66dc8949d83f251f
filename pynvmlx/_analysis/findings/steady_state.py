"""Separate the steady state from warm-up and from rare pauses."""

import collections
from collections.abc import Iterator, Mapping, Sequence

from pynvmlx._analysis.findings.check import LostTimeCheck
from pynvmlx._analysis.findings.classify import QUEUED, WARM_UP
from pynvmlx._analysis.findings.gpu_totals import GpuTotal
from pynvmlx._analysis.findings.lost_time import MIN_REPEATS, LostTime, total

#: Three pauses of over a second, such as a checkpoint after each epoch, already count as a loop.
_LONG_MAGNITUDE, _MIN_LONG_REPEATS = 31, 3
#: Lengths count as similar within this many magnitudes, which is a factor of four to eight.
_SIMILAR_MAGNITUDES = 3


def _repeating(lost: LostTime) -> LostTime:
    """Drop the few intervals that are far longer than the rest, such as one wait for a download."""
    counts: collections.Counter[int] = collections.Counter()
    for key, part in lost.items():
        counts[key.magnitude] += part.count
    for top in sorted(counts, reverse=True):
        similar = range(top + 1 - _SIMILAR_MAGNITUDES, top + 1)
        long = sum(counts[each] for each in similar if each >= _LONG_MAGNITUDE)
        if long >= _MIN_LONG_REPEATS or sum(counts[each] for each in similar) >= MIN_REPEATS:
            return {key: part for key, part in lost.items() if key.magnitude <= top}
    return {}


def _split(gpu: GpuTotal, checks: Mapping[str, LostTimeCheck]) -> tuple[GpuTotal, dict[str, int]]:
    """Return the steady-state totals, and by cause the time that was left out of them."""
    steady, left_out_ns = {}, {}
    for cause, lost in gpu.by_cause.items():
        kept = {} if cause == WARM_UP else lost
        if cause not in (WARM_UP, QUEUED) and checks[cause].must_repeat:
            kept = _repeating(lost)
        left_out_ns[cause] = total(lost.values()).ns - total(kept.values()).ns
        if kept:
            steady[cause] = kept
    return gpu._replace(by_cause=steady), left_out_ns


def steady_states(
    gpus: Sequence[GpuTotal], checks: Mapping[str, LostTimeCheck]
) -> Iterator[tuple[GpuTotal, int]]:
    """For each GPU of one host, yield its steady-state totals and the length of that state."""
    splits = [_split(gpu, checks) for gpu in gpus]
    of_work = {kind for kind, check in checks.items() if check.has_slow_work}
    for gpu, left_out_ns in splits:
        steady_ns = gpu.known_ns - sum(left_out_ns.values())
        # A gap of a process affects all its GPUs, but is attributed only to the GPU that ends it.
        for other, theirs in splits:
            if other is not gpu and other.processes == gpu.processes and len(gpu.processes) == 1:
                steady_ns -= sum(ns for cause, ns in theirs.items() if cause not in of_work)
        yield gpu, max(steady_ns, 0)
