"""Gaps that follow a wait of the CPU for the GPU.

The wait itself costs nothing, because the GPU is still busy. The cost is the gap that follows,
since no work is queued when the wait ends.
"""

import numpy as np

from pynvmlx._analysis.findings.check import Explanation, LostTimeCheck
from pynvmlx._analysis.findings.evidence import Evidence
from pynvmlx._analysis.findings.finding import Finding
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
        how = "for a device-to-host copy" if detail == _COPY else f"in {evidence.name(detail)}"
        count = top.total.count
        which = "Every wait was" if count == gaps.count else f"{count:,} of the waits were"
        finding = Finding(
            self.kind,
            "Frequent synchronization: the GPU runs out of work each time the CPU waits for it",
            f"The CPU waited for GPU {evidence.device} {gaps.count:,} times. After each wait the "
            f"GPU was idle for {duration(gaps.ns // gaps.count)} on average. "
            f"That is {evidence.cost()}. {which} {how}.",
            "Keep results on the GPU, and read them less often than every step. On a GPU array, "
            ".item(), .get(), float(), print() and `if` all synchronize. To make one stream wait "
            "for another, use CUDA events.",
            gaps.ns,
        )
        if detail == _COPY:
            return top.locate(finding, "The copies were made at {}.", margin=10)
        return top.locate(
            finding,
            "The line of these calls is not known. The last launch before them was at {}.",
            "Stack samples show that these calls were made at {}.",
            margin=10,
        )

    def why_unchecked(self) -> str | None:
        if self.rows["api"]:
            return None
        return (
            "CUDA API calls were not recorded, so only waits for copies were checked. Record with "
            "`--api` or api=True."
        )
