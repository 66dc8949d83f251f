"""Gaps that calls leave which block the host: synchronising, allocating and freeing."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.findings.cases import Case
from pynvmlx._analysis.findings.charges import LEAST_REPEATS
from pynvmlx._analysis.findings.gaps import LATENCY_NS, PAGEABLE_DOWNLOAD, SMALL_DOWNLOAD, Gaps
from pynvmlx._analysis.findings.host import Host
from pynvmlx._analysis.findings.results import Finding
from pynvmlx._base.formatting import duration
from pynvmlx._model.arrays import Integers, groups

#: After a longer gap the host has done more than take its result and launch again.
_LONGEST_REFILL_NS = 1_000_000
_LEAST_SYNCS = 20
#: Where only its moment is known, an allocation or a free explains no longer a gap than this.
_LONGEST_ALLOCATION_NS = 2_000_000

#: The detail of a wait that is no call with a name, and that of a gap with no timed call in it.
DOWNLOAD = UNTIMED = -1
_TIMED = 0


class Waits(NamedTuple):
    """For each gap, the wait of the host that let the GPU run dry."""

    is_found: NDArray[np.bool_]
    #: A call's `name_id`, or `DOWNLOAD`.
    detail: Integers
    start_ns: Integers
    end_ns: Integers


def waits(gaps: Gaps, host: Host) -> Waits:
    """A wait costs nothing while the GPU has work. It costs the gap that follows it."""
    before, launched = gaps.before, gaps.after.launch_ns
    is_short = gaps.end_ns - gaps.start_ns < _LONGEST_REFILL_NS
    was_awaited = (before.what == SMALL_DOWNLOAD) & (launched >= gaps.start_ns)
    is_download = (was_awaited | (before.what == PAGEABLE_DOWNLOAD)) & is_short
    is_download &= before.end_ns == gaps.start_ns
    found = Waits(
        is_download, np.full(len(launched), DOWNLOAD), *np.zeros((2, len(launched)), "i8")
    )
    rest = np.flatnonzero(is_short & ~is_download)
    for thread, members in groups(gaps.after.thread[rest]) if len(host.syncs.rows) else ():
        if len(calls := host.syncs.outermost(thread)) == 0:
            continue
        at = rest[members]
        begins, previous = gaps.start_ns[at], before.launch_ns[at]
        earliest = np.where(previous < 0, begins, np.maximum(begins - LATENCY_NS, previous))
        latest = np.minimum(
            np.where(launched[at] < 0, gaps.end_ns[at], launched[at]), gaps.end_ns[at]
        )
        call = calls[np.minimum(np.searchsorted(calls["end_ns"], earliest), len(calls) - 1)]
        fits = (
            (earliest <= call["end_ns"]) & (call["end_ns"] <= latest) & (call["start_ns"] < begins)
        )
        at, call = at[fits], call[fits]
        found.is_found[at], found.detail[at] = True, call["value"]
        found.start_ns[at], found.end_ns[at] = call["start_ns"], call["end_ns"]
    return found


def allocations(gaps: Gaps, host: Host) -> tuple[NDArray[np.bool_], Integers, NDArray[np.bool_]]:
    """Whether allocating and freeing explain each gap, its detail, and whether it has a free."""
    span, lengths = (gaps.start_ns, gaps.end_ns), gaps.end_ns - gaps.start_ns
    in_calls = host.memory_calls.covered(*span)
    is_timed = in_calls > 0
    is_likely = lengths <= _LONGEST_ALLOCATION_NS * host.memory_events.ended(*span)
    frees = host.memory_calls.ended(*span, value=1) + host.memory_events.ended(*span, value=1)
    is_found = np.where(is_timed, 2 * in_calls >= lengths, is_likely)
    return is_found, np.where(is_timed, _TIMED, UNTIMED), frees > 0


def synchronising(case: Case) -> Finding | None:
    gaps = case.sum
    if gaps.count < _LEAST_SYNCS:
        return None
    detail = case.costliest_detail()
    usual = case.only(lambda key: key.detail == detail)
    how = "for a copy to the host" if detail == DOWNLOAD else f"in {case.name(detail)}"
    which = "Every wait was" if usual.sum.count == gaps.count else f"{usual.sum.count:,} waits were"
    finding = Finding(
        "sync",
        "Frequent synchronisation lets the GPU run dry",
        f"The host waited for GPU {case.device} {gaps.count:,} times, and each time the GPU then "
        f"had nothing to run for {duration(gaps.ns // gaps.count)} on average. "
        f"That is {case.cost()}. {which} {how}.",
        "Keep results on the GPU, and fetch or test them only every so many steps: .item(), "
        ".get(), float(), print() and `if` on a GPU array all wait. Order streams with events.",
        gaps.ns,
    )
    if detail == DOWNLOAD:
        return usual.locate(finding, "The copies were made at {}.", context=10)
    return usual.locate(
        finding,
        "Calls have no stacks, so the line is that of the launch before: {}.",
        "Calls have no stacks, but stack samples in them found the host at {}.",
        context=10,
    )


def allocating(case: Case) -> Finding | None:
    gaps = case.sum
    if gaps.amount < LEAST_REPEATS:  # A pool that is still growing frees nothing.
        return None
    if case.costliest_detail() == UNTIMED:
        doubt = " The calls were not timed, so other work of the host may be in those gaps."
    else:
        doubt = ""
    finding = Finding(
        "allocation",
        "Memory is allocated and freed in the loop",
        f"GPU {case.device} had nothing to run {gaps.count:,} times while the host allocated or "
        f"freed memory, for {duration(gaps.ns // gaps.count)} on average. "
        f"That is {case.cost()}.{doubt}",
        "Allocate before the loop and reuse the memory, or take it from a pool: the framework's "
        "own, or cudaMallocAsync. Do not empty the pool in the loop.",
        gaps.ns,
    )
    return case.locate(
        finding,
        "Allocations have no stacks, so the line is that of the next launch: {}.",
        "Allocations have no stacks, but stack samples in the gaps found the host at {}.",
        context=3,
    )
