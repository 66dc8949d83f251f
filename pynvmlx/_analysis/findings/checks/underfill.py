"""Kernels that leave most of the SMs (streaming multiprocessors) without work."""

from operator import add

import numpy as np

from pynvmlx._analysis.findings.check import SlowKernelCheck
from pynvmlx._analysis.findings.evidence import Evidence
from pynvmlx._analysis.findings.finding import Finding
from pynvmlx._analysis.findings.frameworks import Advice
from pynvmlx._analysis.findings.gaps import SHORT_KERNEL_NS
from pynvmlx._analysis.findings.gpu_models import sm_counts
from pynvmlx._analysis.findings.kernels import WHOLE, Counter, block_counts, slow_kernels
from pynvmlx._analysis.findings.lost_time import Intervals
from pynvmlx._analysis.summary.workers import Slot, slots
from pynvmlx._analysis.work import Work
from pynvmlx._base.formatting import counted, percent
from pynvmlx._model.tables import Tables

_MAX_SHARE = 0.25
_ADVICE: Advice = {
    "PyTorch": "Use larger batches, or batch small problems into one call (torch.bmm, torch.vmap).",
    "JAX": "Use larger batches, or batch small problems with jax.vmap.",
    "Triton": "Launch at least as many programs as there are SMs: use a smaller block size, or "
    "batch small problems into one grid.",
    "CUDA": "Launch at least as many blocks as there are SMs, batch small problems into one "
    "launch, or run them on several streams.",
}


class SmUnderutilization(SlowKernelCheck):
    kind, label = "underfill", "SM underutilization"

    def start(self) -> None:
        self._sm_counts = sm_counts(self.metadata.rows["devices"])
        self._sm_active = Counter(self.batches, "sm_active")
        #: The time of all long kernels, and of the long kernels whose use of SMs is not known.
        self._long_ns = self._unknown_ns = 0

    def gathers(self, *, is_again: bool) -> list[Slot] | None:
        return slots(self, _long_ns=add, _unknown_ns=add)

    def end_host(self) -> None:
        self._sm_active.clear()

    def slow_work(self, batch: Tables, work: Work) -> Intervals:
        # NCCL uses few SMs on purpose.
        durations = work.duration_ns[work.kernels]
        long = np.flatnonzero((durations > SHORT_KERNEL_NS) & ~work.communicates)
        sms = np.array([*self._sm_counts, None], float)  # The last is for a `device` of -1.
        blocks = block_counts(batch.rows["kernels"])[long]
        measured = self._sm_active.during(work, long) / 100
        shares = np.where(np.isnan(measured + blocks), blocks / sms[work.device[long]], measured)
        self._long_ns += int(durations[long].sum())
        self._unknown_ns += int(durations[long[np.isnan(shares)]].sum())
        is_small = shares <= _MAX_SHARE
        return slow_kernels(batch, work, self.lines, long[is_small], shares[is_small])

    def why_unchecked(self) -> str | None:
        if 2 * self._unknown_ns <= self._long_ns:
            return None
        if all(self._sm_counts):
            return (
                "The recording lacks the grid size of most kernels. For CUDA graphs, record with "
                '`--graphs nodes` or graphs="nodes".'
            )
        return (
            "The number of SMs of this GPU is not known. Sample the counter sm_active "
            "with `--metrics sm_active --hz 10000`."
        )

    def judge(self, evidence: Evidence) -> Finding:
        name_id, kernels = evidence.top_detail(), evidence.total
        worst = evidence.only(lambda key: key.detail == name_id)
        share = worst.total.amount / worst.total.count / WHOLE
        if (sms := self._sm_counts[evidence.device]) and not self._sm_active.is_sampled:
            blocks = f"{share * sms:.3g}"
            used = f"had {blocks} block{'s' * (blocks != '1')} for {sms} SMs"
        else:
            used = f"kept {percent(100 * share)} of the SMs active"
        finding = Finding(
            self.kind,
            "SM underutilization: kernels run on only a few of the GPU's SMs",
            f"{counted(kernels.count, 'kernel')} left most SMs of GPU {evidence.device} unused, "
            f"which costs {evidence.share()}. The costliest, {evidence.top_kernel()}, {used}.",
            self.framework.choose(_ADVICE),
            kernels.ns,
        )
        return worst.locate(finding, margin=1)
