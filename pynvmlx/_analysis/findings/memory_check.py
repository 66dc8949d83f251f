"""The base of the checks that look at each process's memory on each GPU."""

from dataclasses import replace

from pynvmlx._analysis.findings.check import Check
from pynvmlx._analysis.findings.finding import Finding
from pynvmlx._analysis.memory.history import History, MemoryReplay, Snapshot
from pynvmlx._analysis.steps.finder import StepFinder
from pynvmlx._analysis.steps.judged import Judged
from pynvmlx._analysis.summary.scan import Scan
from pynvmlx._model.intervals import intervals_of


class MemoryCheck(Check):
    needs_kernels = False

    def connect(self, scan: Scan) -> None:
        # The finder gets each batch first, so a process's steps are known when its history is.
        self.steps = scan.accumulator(StepFinder).steps
        scan.accumulator(MemoryReplay).listeners.append(self._add)

    def counted_steps(self, process: int) -> Judged | None:
        """Between a process's windows, nothing counts its steps."""
        has_windows = len(intervals_of(self.metadata, process))
        return None if has_windows else self.steps.judged.get(process)

    def judge(self, history: History) -> tuple[Finding, Snapshot] | None:
        """Return a finding, and the snapshot that shows it."""
        raise NotImplementedError

    def _add(self, history: History) -> None:
        if found := self.judge(history):
            finding, snapshot = found
            end = snapshot.time_ns
            start = max((s.time_ns for s in history.snapshots if s.time_ns < end), default=end - 1)
            finding = replace(finding, process=history.process, device=history.device)
            self.found.append(replace(finding, start_ns=start, end_ns=end))

    def why_unchecked(self) -> str | None:
        flags = self.metadata.job and self.metadata.job.flags
        if self.rows["memory_totals"] or (isinstance(flags, list) and "--no-memory" not in flags):
            return None
        return (
            "GPU memory was not recorded. Use `pynvmlx record` with its defaults, or memory=True."
        )
