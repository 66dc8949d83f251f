"""CUDA calls whose failure means that work was not done.

Libraries probe with other calls and expect them to fail, and a memory pool retries an allocation.
"""

import collections
import re
from dataclasses import dataclass, field, replace
from operator import ior

import numpy as np

from pynvmlx._analysis.calltree.user_lines import NO_LINE
from pynvmlx._analysis.findings.check import Check
from pynvmlx._analysis.findings.evidence import with_line
from pynvmlx._analysis.findings.finding import Finding
from pynvmlx._analysis.findings.frameworks import Advice
from pynvmlx._analysis.findings.host_activity import HostActivity
from pynvmlx._analysis.summary.scan import Batch
from pynvmlx._analysis.summary.workers import Slot, slots
from pynvmlx._analysis.views.api import error_text
from pynvmlx._base.formatting import counted
from pynvmlx._model.tables import Table

_DOES_WORK = re.compile(r"cu(da)?(Launch|GraphLaunch|Memcpy|Memset)")
#: A kernel crashed or timed out. Whichever call comes next reports that, and so do all later ones.
_CRASHES = [700, 702, 710, *range(714, 720)]
#: The runtime is shutting down, as when a destructor runs at exit.
_UNLOADING = 4

_FOR_CALLS: Advice = {
    "CUDA": "Check what each call returns, and cudaGetLastError() after each launch. Then check "
    "the arguments: a block has at most 1,024 threads.",
    "CuPy": "Look for an `except` that hides the error. Then check the arguments: a block has at "
    "most 1,024 threads.",
    "PyTorch": "Look for an `except` that hides the error, or an extension that lacks "
    "C10_CUDA_KERNEL_LAUNCH_CHECK().",
}
_FOR_CRASHES = "Find the kernel that crashed with CUDA_LAUNCH_BLOCKING=1, or compute-sanitizer."


@dataclass
class _Process:
    #: The failed calls, by `name_id` and status.
    counts: collections.Counter[tuple[int, int]] = field(default_factory=collections.Counter)
    first: np.void | None = None
    #: The line of a call that failed like the first, from its own stack or else from a sample.
    line: int = NO_LINE
    #: The correlation and the stack of the last kernel that was launched before the first failure.
    previous: tuple[int, int] = -1, -1


class Errors(Check):
    kind, label = "errors", "Failed CUDA calls"
    needs_kernels = False

    def start(self) -> None:
        self._processes: dict[int, _Process] = collections.defaultdict(_Process)

    def _failures(self, calls: Table, host: HostActivity) -> Table:
        calls = calls[(calls["status"] > 0) & (calls["name_id"] >= 0)]
        name_ids, names = np.unique(calls["name_id"]).tolist(), self.metadata.names
        is_lost = np.isin(calls["name_id"], [n for n in name_ids if _DOES_WORK.match(names[n])])
        is_lost &= calls["status"] != _UNLOADING
        # An autotuner tries configurations that do not fit.
        is_lost &= host.compiling.covered_ns(calls["start_ns"], calls["start_ns"] + 1) == 0
        failures: Table = calls[is_lost | np.isin(calls["status"], _CRASHES)]
        return failures

    def gathers(self, *, is_again: bool) -> list[Slot] | None:
        return [] if is_again else slots(self, _processes=ior)

    def survey(self, batch: Batch, host: HostActivity) -> None:
        state, kernels = self._processes[batch.process], batch.tables.rows["kernels"]
        if len(calls := self._failures(batch.tables.rows["api"], host)):
            state.first = first = calls[0].copy() if state.first is None else state.first
            state.counts.update(calls[["name_id", "status"]].tolist())
            alike = calls[calls["name_id"] == first["name_id"]]
            lines = host.sampled_lines(alike["start_ns"], alike["end_ns"], alike["thread"])
            lines = np.append(self.lines.of_stacks(alike["stack_id"]), lines)
            if state.line == NO_LINE:
                state.line = next(iter(lines[lines != NO_LINE].tolist()), NO_LINE)
        if state.first is not None:
            kernels = kernels[kernels["correlation"] < state.first["correlation"]]
        if len(kernels):
            last = kernels[["correlation", "stack_id"]][kernels["correlation"].argmax()].tolist()
            state.previous = max(state.previous, last)

    def finish(self) -> None:
        failed = [
            (n, s, s.first) for n, s in sorted(self._processes.items()) if s.first is not None
        ]
        if not failed:
            return
        process, state, first = failed[0]
        name_id, status, start, end = first[["name_id", "status", "start_ns", "end_ns"]].tolist()
        calls = counted(state.counts[name_id, status], "call")
        others = f" Calls also failed in {len(failed) - 1:,} more of the processes."
        is_crash = status in _CRASHES
        finding = Finding(
            self.kind,
            "Errors: a kernel crashed" if is_crash else "Errors: work was launched, but never ran",
            f"{calls} of {self.metadata.names[name_id]} failed ({error_text(status)})."
            + others * (len(failed) > 1),
            _FOR_CRASHES if is_crash else self.framework.choose(_FOR_CALLS),
        )
        finding = replace(finding, process=process, start_ns=start, end_ns=end)
        (previous,) = self.lines.of_stacks(np.array(state.previous[1:])).tolist()
        if state.line != NO_LINE:
            finding = with_line(finding, self.lines.frames[state.line])
        elif previous != NO_LINE:
            doubt = "The line is only that of the last launch before the first failure."
            finding = with_line(finding, self.lines.frames[previous], doubt)
        self.found.append(finding)

    def why_unchecked(self) -> str | None:
        return self.why_calls_are_missing()
