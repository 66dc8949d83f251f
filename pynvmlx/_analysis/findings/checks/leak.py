"""A line whose live bytes grow from step to step."""

from pynvmlx._analysis.findings.checks.oom import FOR_GROWTH
from pynvmlx._analysis.findings.evidence import line_label, with_line
from pynvmlx._analysis.findings.finding import Finding
from pynvmlx._analysis.findings.memory_check import MemoryCheck
from pynvmlx._analysis.memory import growth, holders
from pynvmlx._analysis.memory.history import History, Snapshot
from pynvmlx._base.formatting import counted, duration, size

#: Less than this, such as a list of losses, takes over a million steps to fill a GPU.
_MIN_STEP_BYTES = 2**16
#: Each part of the steps needs a snapshot, and the core writes ten a second.
_MIN_SPAN_NS = growth.PARTS * 10**8


class Leak(MemoryCheck):
    kind, label = "leak", "Memory leak"

    def judge(self, history: History) -> tuple[Finding, Snapshot] | None:
        judged = self.steps.judged.get(history.process)
        if not judged or judged.steady_steps < growth.PARTS:
            return None
        # Allocations are made on the host, which may be well ahead of the GPU.
        start, end = judged.edges[judged.is_judged.argmax()], judged.edges[-1]
        grown = growth.fastest(history, self.lines, (int(start), min(int(end), judged.span[1])))
        steps = grown.steps(judged) if grown else 0
        if not (grown and steps) or grown.gained_bytes < _MIN_STEP_BYTES * steps:
            return None
        frame, parts = self.lines.frames[grown.line], holders.uses(grown.last)
        evidence = (
            f"What it holds on GPU {history.device} went from {size(grown.first_bytes)} to "
            f"{size(grown.last_bytes)} in {counted(steps, 'step')}."
        )
        if "free_bytes" in parts and not history.failure:
            room = parts["free_bytes"] + parts.get("cached_bytes", 0)
            times = room / (grown.last.live_bytes - grown.first.live_bytes)
            left = counted(round(times * steps), "more step"), duration(times * grown.elapsed_ns)
            evidence += f" At this rate the GPU is full after about {', or '.join(left)}."
        title = f"Memory leak: {line_label(frame)} grows {grown.rate_text(judged)}"
        finding = Finding(self.kind, title, evidence, self.framework.choose(FOR_GROWTH))
        return with_line(finding, frame), grown.last

    def why_unchecked(self) -> str | None:
        is_long = any(
            own.steady_steps >= growth.PARTS and own.span[1] - own.span[0] >= _MIN_SPAN_NS
            for own in self.steps.judged.values()
        )
        if self.rows["memory_totals"] and not is_long:
            return (
                f"It needs {growth.PARTS} steady steps that together take {duration(_MIN_SPAN_NS)}."
            )
        return super().why_unchecked()
