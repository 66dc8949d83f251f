"""Gaps in which the CPU did other work. This check takes the gaps that no other check explains."""

from pynvmlx._analysis.findings.check import Explanation, LostTimeCheck
from pynvmlx._analysis.findings.evidence import Evidence
from pynvmlx._analysis.findings.finding import Finding
from pynvmlx._analysis.findings.gaps import Gaps
from pynvmlx._analysis.findings.host_activity import HostActivity
from pynvmlx._base.formatting import duration

_MIN_GAP_NS = 50_000


class Idle(LostTimeCheck):
    kind, label = "idle", "GPU idle during CPU work"

    def explain_gaps(self, gaps: Gaps, host: HostActivity) -> Explanation:
        return Explanation(
            gaps.end_ns - gaps.start_ns >= _MIN_GAP_NS,
            gaps.after.stack_id,
            detail=gaps.after.what,
            sampled_during=(gaps.start_ns, gaps.end_ns),
        )

    def judge(self, evidence: Evidence) -> Finding:
        gaps, what = evidence.total, evidence.top_detail()
        following = evidence.kernel(what) if what >= 0 else "a copy or memset"
        finding = Finding(
            self.kind,
            "Idle GPU: it waits while the CPU does other work",
            f"GPU {evidence.device} was idle {gaps.count:,} times, for "
            f"{duration(gaps.ns // gaps.count)} on average. That is {evidence.cost()}. "
            f"The largest part of it came before {following}.",
            "Launch the next GPU work first, then do the CPU work, and only then wait for results. "
            "Move data loading, preprocessing and saving to other threads or processes, or onto "
            "the GPU.",
            gaps.ns,
        )
        return evidence.locate(
            finding,
            "There are too few stack samples to show what the CPU did in the gaps, so the line is "
            "only that of the next launch: {}.",
            "Stack samples show that during the gaps the CPU was mostly at {}.",
            margin=1,
        )
