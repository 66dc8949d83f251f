"""Kernels that only rearrange memory: cuDNN's conversions from and to NCHW, and strided copies."""

import re

import numpy as np

from pynvmlx._analysis.findings.check import SlowKernelCheck
from pynvmlx._analysis.findings.evidence import Evidence
from pynvmlx._analysis.findings.finding import Finding
from pynvmlx._analysis.findings.frameworks import Advice
from pynvmlx._analysis.findings.gaps import SHORT_KERNEL_NS
from pynvmlx._analysis.findings.kernels import slow_kernels
from pynvmlx._analysis.findings.lost_time import MIN_REPEATS, Intervals
from pynvmlx._analysis.work import KernelKinds, Work
from pynvmlx._base.formatting import duration
from pynvmlx._model.tables import Tables

_OTHER, _CONVERSION, _STRIDED_COPY, _IN_NCHW = range(4)
# A program's own `transpose` may be what it is for, and XLA's transposing fusions also compute.
_PATTERNS = {
    _CONVERSION: re.compile(r"nc(d?)hwToN\1hwc|n(d?)hwcToNc\2hw", re.IGNORECASE),
    _STRIDED_COPY: re.compile(
        r"gpu_kernel_impl_nocast<at::native::direct_copy_kernel|transpose_readWrite"
        r"|^wrapped_transpose"
    ),
    _IN_NCHW: re.compile(
        r"batch_norm_(backward|collect_statistics|transform_input)_kernel|bn_[fb]w_\w*1C11"
        r"|pool_\w+_nchw"
    ),
}

_FOR_CONVERSIONS: Advice = {
    "PyTorch": "Convert the model and its inputs with .to(memory_format=torch.channels_last).",
    "JAX": 'Use the dimension numbers ("NHWC", "HWIO", "NHWC").',
    "CUDA": "Store images and filters as NHWC (CUDNN_TENSOR_NHWC).",
}
_IF_CHANNELS_LAST = (
    "Only a part of the model gets channels_last tensors. Look for a .contiguous(), a reshape or "
    "a layer that converts them back."
)
_FOR_COPIES: Advice = {
    "PyTorch": "Avoid .contiguous() and .reshape() after a transpose or permute: keep the data in "
    "the order in which it is used.",
    "CUDA": "Keep the data in the order in which it is used.",
}


def _kind_of(name: str) -> int:
    return next((kind for kind, pattern in _PATTERNS.items() if pattern.search(name)), _OTHER)


class Layout(SlowKernelCheck):
    kind, label = "layout", "Layout conversions"

    def start(self) -> None:
        self._kinds = KernelKinds(self.metadata.names, _kind_of)

    def slow_work(self, batch: Tables, work: Work) -> Intervals:
        kinds = self._kinds.of(work.name_id)
        at = np.flatnonzero(kinds)
        # A short copy costs its launch, whatever its strides.
        at = at[(kinds[at] != _STRIDED_COPY) | (work.duration_ns[at] > SHORT_KERNEL_NS)]
        return slow_kernels(batch, work, self.lines, at)

    def _only(self, evidence: Evidence, kind: int) -> Evidence:
        return evidence.only(lambda key: self._kinds[key.detail] == kind)

    def judge(self, evidence: Evidence) -> Finding | None:
        conversions, copies = (self._only(evidence, kind) for kind in (_CONVERSION, _STRIDED_COPY))
        worst = max(conversions, copies, key=lambda part: part.total.ns)
        if worst.total.count < MIN_REPEATS:
            return None
        if worst is copies:
            title = "Layout: the GPU spends its time on transposing copies"
            text = f"strided copies took {worst.share()}. A fix saves at most that."
            advice = self.framework.choose(_FOR_COPIES)
        else:
            title = "Layout: cuDNN converts between NCHW and NHWC around each convolution"
            text = f"conversions took {worst.share()}. NHWC saves at least that"
            ns = self._only(evidence, _IN_NCHW).total.ns
            text += (
                f", and may speed up {duration(ns)} of normalization and pooling." if ns else "."
            )
            is_mixed = self.framework.has_name("_channels_last_kernel")
            advice = _IF_CHANNELS_LAST if is_mixed else self.framework.choose(_FOR_CONVERSIONS)
        finding = Finding(self.kind, title, f"{worst.total.count:,} {text}", advice, worst.total.ns)
        return worst.locate(finding, margin=3)
