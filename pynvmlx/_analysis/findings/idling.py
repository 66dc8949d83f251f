"""Gaps in which the host was at work on something else, or on launching tiny kernels."""

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.findings.cases import Case
from pynvmlx._analysis.findings.gaps import Gaps
from pynvmlx._analysis.findings.results import Finding
from pynvmlx._base.formatting import duration

TINY_KERNEL_NS = 25_000
#: Even a framework that is slow to dispatch needs less than this for a launch.
_LONGEST_DISPATCH_NS = 250_000
_LEAST_IDLE_NS = 50_000
_LEAST_LAUNCHES = 100


def is_launch_bound(gaps: Gaps) -> NDArray[np.bool_]:
    before = gaps.before
    is_tiny = (before.what >= 0) & (before.end_ns - before.start_ns <= TINY_KERNEL_NS)
    is_short = gaps.end_ns - gaps.start_ns <= _LONGEST_DISPATCH_NS
    follows = (before.end_ns == gaps.start_ns) & (gaps.after.what >= 0)
    found: NDArray[np.bool_] = is_tiny & (before.graph < 0) & follows & is_short
    return found


def is_idle(gaps: Gaps) -> NDArray[np.bool_]:
    return gaps.end_ns - gaps.start_ns >= _LEAST_IDLE_NS


def idle(case: Case) -> Finding | None:
    gaps, what = case.sum, case.costliest_detail()
    following = case.name(what) if what >= 0 else "a copy or memset"
    finding = Finding(
        "idle",
        "The GPU is idle while the host works",
        f"GPU {case.device} had nothing to run {gaps.count:,} times, for "
        f"{duration(gaps.ns // gaps.count)} on average. That is {case.cost()}. "
        f"It waited most before {following}.",
        "Launch the next work before the host does its own, and wait for results only afterwards. "
        "Move loading, preparing and saving to other threads or processes, or onto the GPU.",
        gaps.ns,
    )
    return case.locate(
        finding,
        "Too few stack samples fell in the gaps, so the line is that of the next launch: {}.",
        "Stack samples in the gaps found the host mostly at {}.",
        context=1,
    )


def queued(case: Case) -> str:
    """A remark rather than a finding, since the cause is not in the recording."""
    return (
        f"GPU {case.device} shows nothing running for {duration(case.sum.ns)} of "
        f"{duration(case.known_ns)}, although work was queued. That work may have waited for an "
        "event, a host function or another program on the GPU, or the profiler missed some kernels."
    )


def launch_bound(case: Case) -> Finding | None:
    gaps = case.sum
    if gaps.count < _LEAST_LAUNCHES:
        return None
    finding = Finding(
        "launch",
        "Tiny kernels end faster than the host launches them",
        f"After each of {gaps.count:,} kernels that ran for {duration(gaps.amount // gaps.count)} "
        f"on average, GPU {case.device} waited {duration(gaps.ns // gaps.count)} for the next. "
        f"That is {case.cost()}. It waited most after {case.name(case.costliest_detail())}.",
        "Do more in each launch: work on whole arrays or larger batches, fuse the kernels "
        "(cupy.fuse, torch.compile, jax.jit), or replay them as a CUDA graph.",
        gaps.ns,
    )
    return case.locate(finding, "They were launched at {}.", context=15)
