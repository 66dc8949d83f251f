"""A line that compiles all through the job, and not only while it warms up."""

import collections
from dataclasses import dataclass, field
from operator import ior
from typing import NamedTuple

import numpy as np

from pynvmlx._analysis.busy import overlap_ns
from pynvmlx._analysis.calltree.user_lines import NO_LINE
from pynvmlx._analysis.findings.check import Check
from pynvmlx._analysis.findings.evidence import with_line
from pynvmlx._analysis.findings.finding import Finding
from pynvmlx._analysis.findings.frameworks import Advice
from pynvmlx._analysis.findings.host_activity import HostActivity
from pynvmlx._analysis.findings.lost_time import MIN_REPEATS
from pynvmlx._analysis.summary.scan import Batch
from pynvmlx._analysis.summary.workers import Slot, slots
from pynvmlx._base.formatting import duration
from pynvmlx._model.intervals import unseen

#: A line must compile in `MIN_REPEATS` of this many equal parts of its process's kernels. Time is
#: no measure of progress here, since compiling at the start may take most of it.
_PARTS = 10
_MIN_PAUSE_NS = 1_000_000

_ADVICE: Advice = {
    "PyTorch": "See why with TORCH_LOGS=recompiles. Pad inputs to a few shapes, or mark those that "
    "vary with torch._dynamo.mark_dynamic.",
    "JAX": "See why with JAX_EXPLAIN_CACHE_MISSES=1. Pad inputs to a few shapes, and call jax.jit "
    "once, outside the loop.",
    "Triton": "Pass values that vary as plain arguments: not as tl.constexpr, and not in the key "
    "of triton.autotune.",
    "CUDA": "Build each kernel once, and pass values that vary as arguments, not in its source.",
}


class _Pause(NamedTuple):
    """The time between two kernels of the job's own, if the process compiled in it."""

    kernels_before: int
    compiling_ns: int
    start_ns: int
    end_ns: int
    device: int


@dataclass
class _Process:
    kernels: int = 0
    busy_until_ns: int = -1
    by_line: dict[int, list[_Pause]] = field(default_factory=lambda: collections.defaultdict(list))


class Recompilation(Check):
    kind, label = "recompilation", "Recompilation"

    def start(self) -> None:
        self._processes: dict[int, _Process] = collections.defaultdict(_Process)

    def gathers(self, *, is_again: bool) -> list[Slot] | None:
        return [] if is_again else slots(self, _processes=ior)

    def survey(self, batch: Batch, host: HostActivity) -> None:
        state, work = self._processes[batch.process], batch.work
        starts, ends = work.start_ns[work.kernels], work.end_ns[work.kernels]
        # Only the kernels up to the first after all compiling need a look, and those are often few.
        count = int(np.searchsorted(starts, host.compiling.rows["end_ns"].max(initial=0))) + 1
        is_own = host.compiling.covered_ns(starts[:count], starts[:count] + 1) == 0
        if self.framework.name != "JAX":
            # If compiling takes nearly all the time, no sample falls between two compilations.
            stack_ids = batch.tables.rows["kernels"]["stack_id"][:count]
            is_own |= (stack_ids >= 0) & ~self.lines.is_compiling(stack_ids)
        own = np.flatnonzero(is_own)
        busy_until = np.maximum.accumulate(np.append(state.busy_until_ns, ends[own]))
        since = busy_until[:-1]
        at = np.flatnonzero((starts[own] - since >= _MIN_PAUSE_NS) & (since >= 0))
        since, after = since[at], batch.tables.rows["kernels"][own[at]]
        until = after["start_ns"]
        lines = host.sampled_lines(since, until, after["thread"])
        lines = np.where(lines == NO_LINE, self.lines.of_stacks(after["stack_id"]), lines)
        compiling_ns = host.compiling.covered_ns(since, until)
        compiling_ns *= overlap_ns(unseen(batch.tables, [batch.process]), since, until) == 0
        pauses = lines, state.kernels + at, compiling_ns, since, until, after["device"]
        for line, *pause in np.column_stack(pauses)[compiling_ns > 0].tolist():
            state.by_line[line].append(_Pause(*pause))
        state.kernels += len(own) + len(starts[count:])
        state.busy_until_ns = int(ends[count:].max(initial=busy_until[-1]))

    def finish(self) -> None:
        by_device: dict[int, Finding] = {}
        found = (self._judge(process, state) for process, state in self._processes.items())
        for finding in sorted(filter(None, found), key=lambda finding: finding.at_stake_ns):
            by_device[finding.device] = finding
        self.found += by_device.values()

    def why_unchecked(self) -> str | None:
        if self.rows["stack_samples"] or self.framework.name in ("CUDA", "JAX"):
            return None  # XLA marks its compiling with ranges.
        return "The recording has no stack samples. Use `pynvmlx record` with its defaults."

    def _judge(self, process: int, state: _Process) -> Finding | None:
        recurring = {
            line: pauses
            for line, pauses in state.by_line.items()
            if len({_PARTS * p.kernels_before // state.kernels for p in pauses}) >= MIN_REPEATS
        }
        if not recurring:
            return None
        by_line = {line: sum(p.compiling_ns for p in own) for line, own in recurring.items()}
        count, ns = sum(map(len, recurring.values())), sum(by_line.values())
        known = {line: ns for line, ns in by_line.items() if line != NO_LINE}
        line = self.lines.longest_first(known)[0] if known else NO_LINE
        last = recurring[line][-1]
        finding = Finding(
            self.kind,
            "Recompilation: the job keeps compiling after its warm-up",
            f"It compiled {count:,} times all through the run, for {duration(ns // count)} on "
            f"average, while GPU {last.device} waited.",
            self.framework.choose(_ADVICE),
            ns,
            process=process,
            device=last.device,
            start_ns=last.start_ns,
            end_ns=last.end_ns,
        )
        return with_line(finding, self.lines.frames[line]) if known else finding
