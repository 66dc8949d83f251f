"""A line whose live bytes grow from step to step."""

from pynvmlx._analysis.findings.checks.oom import FOR_GROWTH
from pynvmlx._analysis.findings.evidence import line_label, with_line
from pynvmlx._analysis.findings.finding import Finding
from pynvmlx._analysis.findings.memory_check import MemoryCheck
from pynvmlx._analysis.memory import growth, holders
from pynvmlx._analysis.memory.history import History, Snapshot
from pynvmlx._analysis.steps.judged import Judged
from pynvmlx._base.formatting import counted, duration, size
from pynvmlx._model.intervals import intervals_of

#: Less than this, such as a list of losses, takes over a million steps to fill a GPU.
_MIN_STEP_BYTES = 2**16
#: Where steps are not counted, a leak must have grown by this much.
_MIN_UNCOUNTED_BYTES = 2**28
#: Each part of the steps needs a snapshot, and the core writes ten a second.
_MIN_SPAN_NS = growth.PARTS * 10**8


class Leak(MemoryCheck):
    kind, label = "leak", "Memory leak"

    def _in_steps(self, history: History, judged: Judged) -> growth.Growth | None:
        if judged.steady_steps < growth.PARTS:
            return None
        # Allocations are made on the host, which may be well ahead of the GPU.
        start, end = judged.edges[judged.is_judged.argmax()], judged.edges[-1]
        grown = growth.fastest(history, self.lines, (int(start), min(int(end), judged.span[1])))
        steps = grown.steps(judged) if grown else 0
        return grown if grown and steps and grown.gained_bytes >= _MIN_STEP_BYTES * steps else None

    def _over_time(self, history: History) -> growth.Growth | None:
        window = history.snapshots[0].time_ns, history.snapshots[-1].time_ns
        grown = growth.fastest(history, self.lines, window)
        return grown if grown and grown.gained_bytes >= _MIN_UNCOUNTED_BYTES else None

    def judge(self, history: History) -> tuple[Finding, Snapshot] | None:
        grown = None
        if judged := self.counted_steps(history.process):
            grown = self._in_steps(history, judged)
        elif len(intervals_of(self.metadata, history.process)):
            grown = self._over_time(history)
        if not grown:
            return None
        steps = grown.steps(judged)
        frame, parts = self.lines.frames[grown.line], holders.uses(grown.last)
        during = counted(steps, "step") if steps else duration(grown.elapsed_ns)
        evidence = (
            f"What it holds on GPU {history.device} went from {size(grown.first_bytes)} to "
            f"{size(grown.last_bytes)} in {during}."
        )
        if "free_bytes" in parts and not history.failure:
            room = parts["free_bytes"] + parts.get("cached_bytes", 0)
            times = room / (grown.last.live_bytes - grown.first.live_bytes)
            left = [counted(round(times * steps), "more step")] * bool(steps)
            left.append(duration(times * grown.elapsed_ns))
            evidence += f" At this rate the GPU is full after about {', or '.join(left)}."
        title = f"Memory leak: {line_label(frame)} grows {grown.rate_text(judged)}"
        finding = Finding(self.kind, title, evidence, self.framework.choose(FOR_GROWTH))
        return with_line(finding, frame), grown.last

    def why_unchecked(self) -> str | None:
        is_long = any(
            own.steady_steps >= growth.PARTS and own.span[1] - own.span[0] >= _MIN_SPAN_NS
            for own in self.steps.judged.values()
        )
        if self.rows["memory_totals"] and not is_long and not len(self.metadata.rows["intervals"]):
            return (
                f"It needs {growth.PARTS} steady steps that together take {duration(_MIN_SPAN_NS)}."
            )
        return super().why_unchecked()
