"""The time that one GPU lost to one cause, and the sentences that all checks word the same way."""

import collections
import posixpath
from collections.abc import Callable
from dataclasses import dataclass, replace

from pynvmlx._analysis.findings.finding import Finding
from pynvmlx._analysis.findings.lost_time import Key, LostTime, Total, total
from pynvmlx._analysis.findings.user_lines import NO_LINE, UserLines
from pynvmlx._base import shortening
from pynvmlx._base.formatting import duration, percent
from pynvmlx._model.frames import Frame
from pynvmlx._model.tables import Names

_MIN_SAMPLED_INTERVALS = 3
_MAX_LINES, _MIN_LINE_SHARE = 3, 0.1
_MAX_NAME_LENGTH = 60
_MIN_WARM_UP_SHARE = 0.1


def line_label(frame: Frame) -> str:
    name = posixpath.basename(frame.file)
    if frame.line <= 0:
        return f"{frame.function} in {name}"
    where = f"{name}:{frame.line}"
    return f"{frame.function} inside {where}" if frame.kind == "inside" else where


def with_line(finding: Finding, frame: Frame, sentence: str) -> Finding:
    evidence = f"{finding.evidence} {sentence}"
    return replace(
        finding, evidence=evidence, file=frame.file, line=frame.line, source=frame.source
    )


@dataclass
class Evidence:
    lost: LostTime
    device: int
    #: From the first kernel to the last.
    window: tuple[int, int]
    #: How long the GPU was in use. `known_ns` also includes warm-up and rare pauses.
    steady_ns: int
    known_ns: int
    names: Names
    lines: UserLines

    @property
    def total(self) -> Total:
        return total(self.lost.values())

    def only(self, is_wanted: Callable[[Key], bool]) -> "Evidence":
        return replace(self, lost={key: part for key, part in self.lost.items() if is_wanted(key)})

    def cost(self) -> str:
        """Return a phrase such as "12 ms, or 20% of the 60 ms steady state"."""
        ns = self.total.ns
        steady = max(self.steady_ns, ns)
        share = percent(100 * ns / steady)
        text = f"{duration(ns)}, or {share} of the {duration(steady)} steady state"
        if (rest := self.known_ns - steady) > _MIN_WARM_UP_SHARE * steady:
            return f"{text} ({duration(rest)} of warm-up and rare pauses are not counted)"
        return text

    def top_detail(self) -> int:
        """Return the `detail` that lost the most time."""
        totals = self._group_by("detail")
        return min(totals, key=lambda detail: (-totals[detail].ns, detail))

    def name(self, name_id: int) -> str:
        return shortening.shorten([self.names[name_id]], _MAX_NAME_LENGTH, shortening.cpp_forms)[0]

    def kernel(self, name_id: int) -> str:
        return f'the kernel "{self.name(name_id)}"'

    def _group_by(self, field: str) -> dict[int, Total]:
        totals: dict[int, Total] = collections.defaultdict(Total)
        for key, part in self.lost.items():
            totals[getattr(key, field)].add(part)
        return totals

    def locate(
        self, finding: Finding, by_launch: str, by_samples: str = "", *, margin: int = 0
    ) -> Finding:
        """Add the user's line to a finding, and an example interval from that line.

        `by_samples` is added to the evidence if stack samples show the line, and `by_launch`
        otherwise. Both have `{}` where the lines go. The example is widened on each side by
        `margin` times its own length, so that the timeline shows the work around it.
        """
        field, sentence, source = "launch_line", by_launch, self
        sampled = self.only(lambda key: key.sampled_line != NO_LINE)
        if by_samples and sampled.total.count >= _MIN_SAMPLED_INTERVALS:
            field, sentence, source = "sampled_line", by_samples, sampled
        totals, frames, whole = source._group_by(field), self.lines.frames, source.total.ns
        by_line = {line: part.ns for line, part in totals.items() if line != NO_LINE}
        if ranked := self.lines.longest_first(by_line):
            top, *others = ranked[:_MAX_LINES]
            shares = {line: percent(100 * by_line[line] / whole) for line in (top, *others)}
            listed = f"{line_label(frames[top])} ({shares[top]} of the lost time)" + "".join(
                f", {line_label(frames[line])} ({shares[line]})"
                for line in others
                if by_line[line] >= _MIN_LINE_SHARE * whole
            )
            finding = with_line(finding, frames[top], sentence.format(listed))
            source = source.only(lambda key: getattr(key, field) == top)
        typical = min(source._group_by("magnitude").values(), key=lambda t: (-t.ns, t.example))
        _, start, end, process = typical.example
        margin_ns = margin * (end - start)
        return replace(
            finding,
            process=process,
            device=self.device,
            start_ns=max(start - margin_ns, min(start, self.window[0])),
            end_ns=min(end + margin_ns, max(end, self.window[1])),
        )
