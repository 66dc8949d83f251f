"""Short kernels that finish before the CPU has launched the next one."""

from pynvmlx._analysis.findings.check import Explanation, LostTimeCheck
from pynvmlx._analysis.findings.evidence import Evidence
from pynvmlx._analysis.findings.finding import Finding
from pynvmlx._analysis.findings.frameworks import Advice
from pynvmlx._analysis.findings.gaps import SHORT_KERNEL_NS, Gaps
from pynvmlx._analysis.findings.host_activity import HostActivity, NamedRows
from pynvmlx._base.formatting import duration
from pynvmlx._model.arrays import groups
from pynvmlx._model.tables import Tables

#: Even a framework with slow dispatch needs less time than this for one launch.
_MAX_DISPATCH_NS = 250_000
_MIN_LAUNCHES = 100

_ADVICE: Advice = {
    "PyTorch": 'Use torch.compile(model, mode="reduce-overhead"), which fuses kernels and replays '
    "them as a CUDA graph, or use larger batches.",
    "JAX": "Put more work into each jitted call: move Python loops into it with jax.lax.scan, or "
    "batch with jax.vmap.",
    "Triton": "Do more work in each launch, or replay the launches with torch.cuda.graph.",
    "Chainer": "Use larger batches, or fuse elementwise operations with cupy.fuse.",
    "CuPy": "Operate on whole arrays, fuse the kernels with cupy.fuse, or replay them as a CUDA "
    "graph (Stream.begin_capture).",
    "CUDA": "Do more work in each kernel, or replay the kernels as a CUDA graph "
    "(cudaStreamBeginCapture).",
}
_IF_COMPILED = (
    'Pass mode="reduce-overhead" to torch.compile, which replays the kernels as a CUDA graph, or '
    "use larger batches."
)
_IF_SCANNED = "Give each iteration of the compiled loop more work, with unroll= or jax.vmap."
_IF_GRAPHED = (
    "These kernels run outside the job's CUDA graphs. Move them into the captured code, or give "
    "each more work."
)


class LaunchBound(LostTimeCheck):
    kind, label = "launch", "Launch-bound kernels"

    def start(self) -> None:
        self._gpus_with_graphs: set[int] = set()

    def watch_host(self, batch: Tables, calls: NamedRows, host: HostActivity) -> None:
        kernels = batch.rows["kernels"]
        self._gpus_with_graphs.update(
            gpu for gpu, _ in groups(kernels["device"][kernels["graph"] >= 0])
        )

    def explain_gaps(self, gaps: Gaps, host: HostActivity) -> Explanation:
        before = gaps.before
        kernel_ns = before.end_ns - before.start_ns
        is_short_kernel = (before.what >= 0) & (before.graph < 0) & (kernel_ns <= SHORT_KERNEL_NS)
        is_between_kernels = (before.end_ns == gaps.start_ns) & (gaps.after.what >= 0)
        is_short_gap = gaps.end_ns - gaps.start_ns <= _MAX_DISPATCH_NS
        return Explanation(
            is_short_kernel & is_between_kernels & is_short_gap,
            before.stack_id,
            amount=kernel_ns,
        )

    def judge(self, evidence: Evidence) -> Finding | None:
        gaps = evidence.total
        if gaps.count < _MIN_LAUNCHES:
            return None
        finding = Finding(
            self.kind,
            "Launch-bound: the CPU cannot launch kernels fast enough",
            f"{gaps.count:,} kernels ran for {duration(gaps.amount // gaps.count)} on average, and "
            f"GPU {evidence.device} then waited {duration(gaps.ns // gaps.count)} for the next: "
            f"{evidence.share()}.",
            self._advice(evidence.device),
            gaps.ns,
        )
        return evidence.locate(finding, margin=15)

    def _advice(self, device: int) -> str:
        if self.framework.name == "JAX":  # XLA makes its graphs by itself.
            return _IF_SCANNED if self.framework.has_name("Thunk:#.*while") else _ADVICE["JAX"]
        if device in self._gpus_with_graphs:
            return _IF_GRAPHED
        return _IF_COMPILED if self.framework.is_compiled else self.framework.choose(_ADVICE)
