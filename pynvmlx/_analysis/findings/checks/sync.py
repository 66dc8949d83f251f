"""Gaps that follow a wait of the CPU for the GPU.

The wait itself costs nothing, because the GPU is still busy. The cost is the gap that follows,
since no work is queued when the wait ends.
"""

import numpy as np

from pynvmlx._analysis.findings.check import Explanation, LostTimeCheck
from pynvmlx._analysis.findings.evidence import Evidence
from pynvmlx._analysis.findings.finding import Finding
from pynvmlx._analysis.findings.frameworks import Advice
from pynvmlx._analysis.findings.gaps import LATENCY_NS, PAGEABLE_DOWNLOAD, SMALL_DOWNLOAD, Gaps
from pynvmlx._analysis.findings.host_activity import HostActivity, NamedRows
from pynvmlx._base.formatting import duration
from pynvmlx._model.arrays import groups
from pynvmlx._model.tables import Tables

_CALLS = r"cu(da)?(Device|Ctx|Stream|Event|Thread)Synchronize"
#: A longer gap is not caused by the wait alone: the CPU also did other work in it.
_MAX_GAP_NS = 1_000_000
_MIN_SYNCS = 20
#: The `detail` of a gap is the `name_id` of the call, or this for a device-to-host copy.
_COPY = -1

_READING = "Keep results on the GPU, and read them less often"
_FOR_COPIES: Advice = {
    "PyTorch": f"{_READING}: .item(), .cpu(), print() and `if` on a tensor all wait.",
    "JAX": f"{_READING}: float(), np.asarray(), print() and `if` on an array all wait.",
    "CuPy": f"{_READING}: .get(), float(), print() and `if` on an array all wait.",
    "CUDA": f"{_READING}, with cudaMemcpyAsync to pinned memory.",
}
_WAITING = "only where the CPU needs a result"
_FOR_CALLS: Advice = {
    "PyTorch": f"Call torch.cuda.synchronize() {_WAITING}. Order streams with Stream.wait_stream.",
    "JAX": f"Call block_until_ready() {_WAITING}.",
    "CuPy": f"Call synchronize() {_WAITING}. Order streams with Stream.wait_event.",
    "CUDA": f"Synchronize {_WAITING}. Order streams with cudaStreamWaitEvent.",
}


class Synchronization(LostTimeCheck):
    kind, label = "sync", "Frequent synchronization"

    def watch_host(self, batch: Tables, calls: NamedRows, host: HostActivity) -> None:
        syncs = calls.matching(_CALLS)
        host.recent["syncs"].add_rows(syncs, syncs["name_id"])

    def explain_gaps(self, gaps: Gaps, host: HostActivity) -> Explanation:
        before, launched, syncs = gaps.before, gaps.after.launch_ns, host.recent["syncs"]
        is_short = gaps.end_ns - gaps.start_ns < _MAX_GAP_NS
        was_awaited = (before.what == SMALL_DOWNLOAD) & (launched >= gaps.start_ns)
        is_sync = (was_awaited | (before.what == PAGEABLE_DOWNLOAD)) & is_short
        is_sync &= before.end_ns == gaps.start_ns
        detail = np.full(len(launched), _COPY)
        call_starts, call_ends = np.zeros((2, len(launched)), np.int64)
        rest = np.flatnonzero(is_short & ~is_sync)
        for thread, members in groups(gaps.after.thread[rest]) if len(syncs.rows) else ():
            if len(calls := syncs.outermost(thread)) == 0:
                continue
            # Look for a call that began before the gap and returned before the next launch.
            at = rest[members]
            starts, ends, previous = gaps.start_ns[at], gaps.end_ns[at], before.launch_ns[at]
            earliest = np.where(previous < 0, starts, np.maximum(starts - LATENCY_NS, previous))
            latest = np.where(launched[at] < 0, ends, np.minimum(launched[at], ends))
            call = calls[np.minimum(np.searchsorted(calls["end_ns"], earliest), len(calls) - 1)]
            fits = (earliest <= call["end_ns"]) & (call["end_ns"] <= latest)
            fits &= call["start_ns"] < starts
            at, call = at[fits], call[fits]
            is_sync[at], detail[at] = True, call["value"]
            call_starts[at], call_ends[at] = call["start_ns"], call["end_ns"]
        return Explanation(
            is_sync, before.stack_id, detail, sampled_during=(call_starts, call_ends)
        )

    def judge(self, evidence: Evidence) -> Finding | None:
        gaps = evidence.total
        if gaps.count < _MIN_SYNCS:
            return None
        detail = evidence.top_detail()
        top = evidence.only(lambda key: key.detail == detail)
        how = "for a copy to the host" if detail == _COPY else f"in {evidence.name(detail)}"
        finding = Finding(
            self.kind,
            "Frequent synchronization: the GPU runs out of work whenever the CPU waits",
            f"The CPU waited {gaps.count:,} times, {'mostly ' * (top.total.count < gaps.count)}"
            f"{how}. GPU {evidence.device} was then idle for {duration(gaps.ns // gaps.count)} on "
            f"average: {evidence.share()}.",
            self.framework.choose(_FOR_COPIES if detail == _COPY else _FOR_CALLS),
            gaps.ns,
        )
        doubt = "Stack samples are too few, so the line is only that of the previous launch."
        return top.locate(finding, margin=10, unless_sampled=None if detail == _COPY else doubt)

    def why_unchecked(self) -> str | None:
        return self.why_calls_are_missing()
