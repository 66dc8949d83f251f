"""A request for GPU memory that failed."""

import numpy as np

from pynvmlx._analysis.calltree.user_lines import NO_LINE
from pynvmlx._analysis.findings.evidence import line_label, with_line
from pynvmlx._analysis.findings.finding import Finding
from pynvmlx._analysis.findings.frameworks import Advice
from pynvmlx._analysis.findings.memory_check import MemoryCheck
from pynvmlx._analysis.memory import growth, holders
from pynvmlx._analysis.memory.history import History, MemoryReplay, Snapshot
from pynvmlx._analysis.summary.scan import Scan
from pynvmlx._base.formatting import size

#: A program that launches this many kernels after a failure has caught it. Fewer may be clean-up.
_MIN_LATER_LAUNCHES = 20
_MAX_HOLDERS = 3
#: With less than this to spare, rounding and the reading's age may explain a failure.
_MIN_ROOM_BYTES = 2**30

_FOR_SIZE: Advice = {
    "PyTorch": "Use a smaller batch with gradient accumulation, torch.autocast, or "
    "torch.utils.checkpoint, and evaluate under torch.no_grad().",
    "JAX": "Use a smaller batch, bfloat16 or jax.checkpoint, and donate buffers to jax.jit.",
    "CuPy": "Work on smaller pieces, update arrays in place with out=, and del the finished ones.",
    "CUDA": "Work on smaller pieces, and free each buffer once it is done.",
}
FOR_GROWTH: Advice = {
    "PyTorch": "Find what keeps these tensors. Store loss.item() or x.detach().cpu(), since a "
    "tensor keeps its autograd graph.",
    "JAX": "Find what keeps these arrays, and store jax.device_get(x) instead.",
    "CuPy": "Find what keeps these arrays, and store x.get() instead. A view keeps its base.",
    "CUDA": "Free this memory in each step, or allocate it once before the loop.",
}
_FOR_LIMIT: Advice = {
    "PyTorch": "Raise the limit of torch.cuda.set_per_process_memory_fraction.",
    "JAX": "Raise XLA_PYTHON_CLIENT_MEM_FRACTION, which is 0.75 by default.",
    "CuPy": "Raise the limit of MemoryPool.set_limit or CUPY_GPU_MEMORY_LIMIT.",
    "CUDA": "Raise the pool's limit.",
}
_FOR_OTHERS = "See with nvidia-smi who else uses this GPU, and give each rank a GPU of its own."


class OutOfMemory(MemoryCheck):
    kind, label = "oom", "Out of memory"

    def connect(self, scan: Scan) -> None:
        super().connect(scan)
        # An autotuner tries configurations that do not fit.
        is_compiling = self.lines.is_compiling
        scan.accumulator(MemoryReplay).is_ignored = lambda s: bool(is_compiling(np.array([s]))[0])

    def _cause(self, history: History, failure: Snapshot, asker: int) -> tuple[str, int, str, str]:
        """Return what follows the title's colon, its line, the advice, and the other holders."""
        frames, judged = self.lines.frames, self.counted_steps(history.process)
        by_line = holders.by_line(history, self.lines, [failure])
        held = {line: int(own[0]) for line, own in by_line.items() if own[0]}
        ranked = self.lines.longest_first(held)[:_MAX_HOLDERS]
        listed = ", ".join(f"{line_label(frames[line])} ({size(held[line])})" for line in ranked)
        listed = f" Most was held by {listed}." * bool(ranked)
        advice, others = self.framework.choose(_FOR_SIZE), holders.uses(failure)
        theirs = others.get("other_processes_bytes", 0)
        if is_limited := others.get("free_bytes", 0) > failure.requested_bytes + _MIN_ROOM_BYTES:
            listed += " The GPU had room, so the pool was at its own limit."
            advice = f"{self.framework.choose(_FOR_LIMIT)} {advice}"
        if not is_limited and theirs > max(failure.live_bytes, failure.requested_bytes):
            return f"other processes hold {size(theirs)}", asker, _FOR_OTHERS, listed
        if not ranked or failure.requested_bytes >= failure.live_bytes:
            who = "a request was" if asker == NO_LINE else f"{line_label(frames[asker])} asked"
            return f"{who} for {size(failure.requested_bytes)}", asker, advice, listed
        # An allocator may wait for seconds before it gives up, as XLA's does.
        start, end = judged.span if judged else (history.snapshots[0].time_ns, failure.time_ns)
        grown = growth.fastest(history, self.lines, (start, min(end, failure.time_ns)))
        line, more = ranked[0], ""
        if grown and grown.line in ranked:
            line, more = grown.line, f", and grows {grown.rate_text(judged)}"
            advice = self.framework.choose(FOR_GROWTH)
        return f"{line_label(frames[line])} holds {size(held[line])}{more}", line, advice, listed

    def judge(self, history: History) -> tuple[Finding, Snapshot] | None:
        if not (failure := history.failure):
            return None
        (asker,) = self.lines.of_stacks(np.array([failure.stack_id])).tolist()
        cause, line, advice, listed = self._cause(history, failure, asker)
        job = self.metadata.job
        is_caught = history.later_launches >= _MIN_LATER_LAUNCHES or (job and job.status == 0)
        where = "" if asker == NO_LINE else f" at {line_label(self.lines.frames[asker])}"
        again = f" At least {history.failures - 1:,} more failed before it." * (
            history.failures > 1
        )
        finding = Finding(
            self.kind,
            f"Out of memory{', which the program caught' * bool(is_caught)}: {cause}",
            f"A request for {size(failure.requested_bytes)}{where} failed on GPU {history.device}, "
            f"with {holders.uses_text(failure)}.{listed}{again}",
            advice,
        )
        return finding if line == NO_LINE else with_line(finding, self.lines.frames[line]), failure
