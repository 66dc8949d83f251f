"""Gaps in which the CPU did other work. This check takes the gaps that no other check explains."""

from pynvmlx._analysis.findings.check import Explanation, LostTimeCheck
from pynvmlx._analysis.findings.evidence import Evidence
from pynvmlx._analysis.findings.finding import Finding
from pynvmlx._analysis.findings.frameworks import Advice
from pynvmlx._analysis.findings.gaps import Gaps
from pynvmlx._analysis.findings.host_activity import HostActivity
from pynvmlx._base.formatting import duration

_MIN_GAP_NS = 50_000
_ELSEWHERE = "Move this CPU work to another thread or onto the GPU"
_ADVICE: Advice = {
    "PyTorch": f"{_ELSEWHERE}, or do it before waiting for results with .item() or .cpu().",
    "JAX": f"{_ELSEWHERE}, or dispatch the next step before reading the last one's results.",
    "CuPy": f"{_ELSEWHERE}, or do it before waiting for results with .get().",
    "CUDA": f"{_ELSEWHERE}, or launch the next GPU work before it.",
}
_MAX_OVERHEAD_NS = 1_000_000
_IF_SHORT = (
    "Gaps this short are often the overhead of Python or a framework. Give the GPU more work in "
    "each step, or move CPU work out of the loop."
)


class Idle(LostTimeCheck):
    kind, label = "idle", "GPU idle during CPU work"

    def explain_gaps(self, gaps: Gaps, host: HostActivity) -> Explanation:
        return Explanation(
            gaps.end_ns - gaps.start_ns >= _MIN_GAP_NS,
            gaps.after.stack_id,
            sampled_during=(gaps.start_ns, gaps.end_ns),
        )

    def judge(self, evidence: Evidence) -> Finding:
        gaps = evidence.total
        finding = Finding(
            self.kind,
            "Idle GPU: it waits while the CPU does other work",
            f"GPU {evidence.device} was idle {gaps.count:,} times, for "
            f"{duration(gaps.ns // gaps.count)} on average: {evidence.share()}.",
            _IF_SHORT if gaps.ns < _MAX_OVERHEAD_NS * gaps.count else self._advice(),
            gaps.ns,
        )
        doubt = "Stack samples are too few, so the line is only that of the next launch."
        return evidence.locate(finding, margin=1, unless_sampled=doubt)

    def _advice(self) -> str:
        advice, has_frame = self.framework.choose(_ADVICE), self.framework.has_frame
        # A loader that has workers fetches in other processes, which do not use the GPU.
        if has_frame("/torch/utils/data/_utils/fetch", "fetch"):
            return f"{advice} If it loads data, use DataLoader(num_workers=...)."
        if has_frame("/chainer/iterators/serial_iterator", "__next__"):
            return f"{advice} If it loads data, use chainer.iterators.MultiprocessIterator."
        return advice
