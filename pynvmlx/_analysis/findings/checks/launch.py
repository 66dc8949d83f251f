"""Short kernels that finish before the CPU has launched the next one."""

from pynvmlx._analysis.findings.check import Explanation, LostTimeCheck
from pynvmlx._analysis.findings.evidence import Evidence
from pynvmlx._analysis.findings.finding import Finding
from pynvmlx._analysis.findings.gaps import SHORT_KERNEL_NS, Gaps
from pynvmlx._analysis.findings.host_activity import HostActivity
from pynvmlx._base.formatting import duration

#: Even a framework with slow dispatch needs less time than this for one launch.
_MAX_DISPATCH_NS = 250_000
_MIN_LAUNCHES = 100


class LaunchBound(LostTimeCheck):
    kind, label = "launch", "Launch-bound kernels"

    def explain_gaps(self, gaps: Gaps, host: HostActivity) -> Explanation:
        before = gaps.before
        kernel_ns = before.end_ns - before.start_ns
        is_short_kernel = (before.what >= 0) & (before.graph < 0) & (kernel_ns <= SHORT_KERNEL_NS)
        is_between_kernels = (before.end_ns == gaps.start_ns) & (gaps.after.what >= 0)
        is_short_gap = gaps.end_ns - gaps.start_ns <= _MAX_DISPATCH_NS
        return Explanation(
            is_short_kernel & is_between_kernels & is_short_gap,
            before.stack_id,
            detail=before.what,
            amount=kernel_ns,
        )

    def judge(self, evidence: Evidence) -> Finding | None:
        gaps = evidence.total
        if gaps.count < _MIN_LAUNCHES:
            return None
        finding = Finding(
            self.kind,
            "Launch-bound: the CPU cannot launch kernels fast enough",
            f"{gaps.count:,} kernels ran for only {duration(gaps.amount // gaps.count)} on "
            f"average, and after each one GPU {evidence.device} waited "
            f"{duration(gaps.ns // gaps.count)} on average for the next launch. "
            f"That adds up to {evidence.cost()}. "
            f"The largest part of it came after {evidence.kernel(evidence.top_detail())}.",
            "Do more work in each launch: operate on whole arrays or larger batches, fuse the "
            "kernels (cupy.fuse, torch.compile, jax.jit), or replay them as a CUDA graph.",
            gaps.ns,
        )
        return evidence.locate(finding, "The short kernels were launched at {}.", margin=15)
