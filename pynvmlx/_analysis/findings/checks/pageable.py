"""Large copies from or to pageable memory, which the driver stages through a pinned buffer."""

import numpy as np

from pynvmlx._analysis.findings.check import Explanation, LostTimeCheck
from pynvmlx._analysis.findings.evidence import Evidence
from pynvmlx._analysis.findings.finding import Finding
from pynvmlx._analysis.findings.frameworks import Advice
from pynvmlx._analysis.findings.gaps import (
    DOWNLOADS,
    LARGE_BYTES,
    PAGEABLE,
    PAGEABLE_UPLOAD,
    UPLOADS,
    Gaps,
)
from pynvmlx._analysis.findings.host_activity import HostActivity
from pynvmlx._analysis.findings.lost_time import MIN_REPEATS, Intervals, make_intervals
from pynvmlx._analysis.summary.workers import Slot, slots
from pynvmlx._analysis.work import Work
from pynvmlx._base.formatting import size
from pynvmlx._model.tables import Tables

#: The `detail` of a gap, and those of a copy. The `amount` of a copy is its size in bytes.
_STAGING, _UPLOAD, _DOWNLOAD = -1, 0, 1

_ADVICE: Advice = {
    "PyTorch": "Pin these tensors once, with pin_memory=True in the DataLoader or torch.empty, and "
    "copy with non_blocking=True.",
    "JAX": "Keep the arrays on the GPU, or call jax.device_put for the next batch while this one "
    "computes.",
    "CuPy": "Allocate these host arrays once with cupyx.empty_pinned, and copy with set() or "
    "get(out=) on another stream.",
    "CUDA": "Allocate these buffers once with cudaMallocHost, and use cudaMemcpyAsync on another "
    "stream.",
}


class PageableCopies(LostTimeCheck):
    kind, label = "pageable", "Pageable memory copies"
    has_slow_work = True

    def start(self) -> None:
        self._knows_memory_kinds = True

    def gathers(self, *, is_again: bool) -> list[Slot] | None:
        return slots(self, _knows_memory_kinds=min)

    def explain_gaps(self, gaps: Gaps, host: HostActivity) -> Explanation:
        """Explain the gaps that were mostly spent inside the call of the upload that ends them."""
        launched = gaps.after.launch_ns
        is_in_call = (launched >= 0) & (gaps.end_ns - launched >= launched - gaps.start_ns)
        is_upload = gaps.after.what == PAGEABLE_UPLOAD
        return Explanation(is_in_call & is_upload, gaps.after.stack_id, _STAGING)

    def slow_work(self, batch: Tables, work: Work) -> Intervals:
        copies = batch.rows["memcpys"]
        is_between_host_and_device = np.isin(copies["direction"], UPLOADS + DOWNLOADS)
        copies = copies[is_between_host_and_device & (copies["bytes"] >= LARGE_BYTES)]
        is_download = np.isin(copies["direction"], DOWNLOADS)
        host_memory = np.where(is_download, copies["dst_kind"], copies["src_kind"])
        self._knows_memory_kinds &= bool((host_memory > 0).all())
        return make_intervals(
            *(copies[name] for name in ("start_ns", "end_ns", "device")),
            launch_line=self.lines.of_stacks(copies["stack_id"]),
            detail=np.where(is_download, _DOWNLOAD, _UPLOAD),
            amount=copies["bytes"],
        ).take((host_memory == PAGEABLE) & ~self.lines.is_compiling(copies["stack_id"]))

    def judge(self, evidence: Evidence) -> Finding | None:
        copies = evidence.only(lambda key: key.detail != _STAGING)
        moved = copies.total
        if moved.count < MIN_REPEATS:
            return None
        details = sorted({key.detail for key in copies.lost})
        direction = " and ".join("from" if detail == _UPLOAD else "to" for detail in details)
        finding = Finding(
            self.kind,
            f"Pageable memory: the GPU waits for copies {direction} memory that is not pinned",
            f"{moved.count:,} copies moved {size(moved.amount)} while GPU {evidence.device} had no "
            f"other work: {evidence.share()}.",
            self.framework.choose(_ADVICE),
            evidence.total.ns,
        )
        return evidence.locate(finding, margin=2)

    def why_unchecked(self) -> str | None:
        if self._knows_memory_kinds:
            return None
        return (
            "The file does not say whether host memory was pageable or pinned. Record with "
            "`pynvmlx record`."
        )
