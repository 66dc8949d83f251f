"""Gaps in which the CPU allocated or freed memory through CUDA."""

import numpy as np

from pynvmlx._analysis.findings.check import Explanation, LostTimeCheck
from pynvmlx._analysis.findings.evidence import Evidence
from pynvmlx._analysis.findings.finding import Finding
from pynvmlx._analysis.findings.frameworks import Advice
from pynvmlx._analysis.findings.gaps import Gaps
from pynvmlx._analysis.findings.host_activity import HostActivity, NamedRows
from pynvmlx._analysis.findings.lost_time import MIN_REPEATS
from pynvmlx._base.formatting import duration
from pynvmlx._model.arrays import Integers
from pynvmlx._model.tables import LABELS, Table, Tables

# Stream-ordered calls take memory from a pool and do not block, so they are left out.
_ALLOCATING = (
    r"(?!.*Async)cu(da(Malloc|HostAlloc|HostRegister)"
    r"|Mem(Alloc|HostAlloc|HostRegister|Create|Map|SetAccess))"
)
_FREEING = r"(?!.*Async)cu(da(Free|HostUnregister)|Mem(Free|HostUnregister|Release|Unmap))"
#: Static variables, and the blocks that a framework's pool gives out, take no call to the driver.
_NOT_CALLED = [
    n for n, name in enumerate(LABELS["memory_kind"], 1) if name.endswith(("static", "pooled"))
]
#: A row of `allocations` has no duration. It is taken to explain at most this much of a gap.
_MAX_EVENT_NS = 2_000_000

_ADVICE: Advice = {
    "PyTorch": "Do not call torch.cuda.empty_cache() in the loop. If memory is nearly full, set "
    "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.",
    "JAX": "Keep XLA's memory pool: leave XLA_PYTHON_CLIENT_ALLOCATOR unset.",
    "CuPy": "Keep CuPy's memory pool: do not call free_all_blocks() in the loop, or "
    "set_allocator(None).",
    "CUDA": "Allocate before the loop and reuse the memory, or use cudaMallocAsync.",
}


def _while_freeing(frees: Table, starts: Integers, ends: Integers) -> Integers:
    """Return from when to when calls freed memory in each gap, and the first one's stack.

    The line that frees is the one to change. Those that allocate only refill the pool.
    """
    frees = frees[np.argsort(frees["end_ns"], kind="stable")]
    first, end = np.searchsorted(frees["end_ns"], [starts, ends])
    spans, at = np.tile(np.array([[0], [0], [-1]]), len(starts)), first < end
    firsts = frees[first[at]]
    spans[:, at] = firsts["start_ns"], frees["end_ns"][end[at] - 1], firsts["value"]
    return spans


class Allocation(LostTimeCheck):
    """The `detail` of a gap is 1 if its calls were timed, and its `amount` is 1 if one frees."""

    kind, label = "allocation", "Allocation in the loop"

    def watch_host(self, batch: Tables, calls: NamedRows, host: HostActivity) -> None:
        frees = calls.matching(_FREEING)
        host.recent["memory calls"].add_rows(np.concatenate([calls.matching(_ALLOCATING), frees]))
        host.recent["frees"].add_rows(frees, frees["stack_id"])
        events = batch.rows["allocations"]
        events = events[(events["stream"] < 0) & ~np.isin(events["memory_kind"], _NOT_CALLED)]
        times = events["time_ns"]
        host.recent["memory events"].add(times, times, events["thread"], events["freed"] == 1)

    def explain_gaps(self, gaps: Gaps, host: HostActivity) -> Explanation | None:
        calls, events = host.recent["memory calls"], host.recent["memory events"]
        if len(calls.rows) + len(events.rows) == 0:
            return None
        span, lengths = (gaps.start_ns, gaps.end_ns), gaps.end_ns - gaps.start_ns
        in_calls_ns = calls.covered_ns(*span)
        is_timed = in_calls_ns > 0
        is_likely = lengths <= _MAX_EVENT_NS * events.count_ends(*span)
        freeing = _while_freeing(host.recent["frees"].rows, *span)
        since, until = np.where(is_timed, freeing[:2], span)
        return Explanation(
            np.where(is_timed, 2 * in_calls_ns >= lengths, is_likely),
            gaps.after.stack_id,
            detail=is_timed,
            amount=host.recent["frees"].count_ends(*span) + events.count_ends(*span, value=1) > 0,
            sampled_during=(since, until),
            call_stack_id=freeing[2],
        )

    def judge(self, evidence: Evidence) -> Finding | None:
        gaps = evidence.total
        if gaps.amount < MIN_REPEATS:  # A memory pool that is still growing frees nothing.
            return None
        untimed = " The calls were not timed, so that may include other CPU work."
        finding = Finding(
            self.kind,
            "Allocation in the loop: the GPU waits while memory is allocated and freed",
            f"GPU {evidence.device} was idle {gaps.count:,} times, for "
            f"{duration(gaps.ns // gaps.count)} on average: {evidence.share()}."
            f"{'' if evidence.top_detail() else untimed}",
            self.framework.choose(_ADVICE),
            gaps.ns,
        )
        doubt = "Stack samples are too few, so the line is only that of the next launch."
        # One sample inside a freeing call is enough to show its line.
        return evidence.locate(finding, margin=3, unless_sampled=doubt, min_samples=1)

    def why_unchecked(self) -> str | None:
        return None if self.rows["allocations"] else self.why_calls_are_missing()
