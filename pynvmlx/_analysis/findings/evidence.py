"""The time that one GPU lost to one cause, and the sentences that all checks word the same way."""

import collections
import posixpath
from collections.abc import Callable
from dataclasses import dataclass, replace

from pynvmlx._analysis.calltree.user_lines import NO_LINE, UserLines
from pynvmlx._analysis.findings.finding import Finding
from pynvmlx._analysis.findings.lost_time import Key, LostTime, Total, total
from pynvmlx._base import shortening
from pynvmlx._base.formatting import percent
from pynvmlx._model.frames import Frame
from pynvmlx._model.tables import Names

_MAX_LINES, _MIN_LINE_SHARE = 3, 0.1
_MAX_NAME_LENGTH = 48


def line_label(frame: Frame) -> str:
    name = posixpath.basename(frame.file)
    if frame.line <= 0:
        return f"{frame.function} in {name}"
    where = f"{name}:{frame.line}"
    return f"{frame.function} inside {where}" if frame.kind == "inside" else where


def short_name(name: str) -> str:
    return shortening.shorten([name], _MAX_NAME_LENGTH, shortening.cpp_forms)[0]


def with_line(finding: Finding, frame: Frame, *sentences: str) -> Finding:
    evidence = " ".join(filter(None, [finding.evidence, *sentences]))
    return replace(
        finding, evidence=evidence, file=frame.file, line=frame.line, source=frame.source
    )


@dataclass
class Evidence:
    lost: LostTime
    device: int
    #: From the first kernel to the last.
    window: tuple[int, int]
    #: How long the GPU was in use, without warm-up and rare pauses.
    steady_ns: int
    names: Names
    lines: UserLines

    @property
    def total(self) -> Total:
        return total(self.lost.values())

    def only(self, is_wanted: Callable[[Key], bool]) -> "Evidence":
        return replace(self, lost={key: part for key, part in self.lost.items() if is_wanted(key)})

    def share(self, ns: int | None = None) -> str:
        """Return a phrase such as "20% of the steady state", for this time or else the total."""
        ns = self.total.ns if ns is None else ns
        return f"{percent(100 * ns / max(self.steady_ns, ns, 1))} of the steady state"

    def top_detail(self) -> int:
        """Return the `detail` that lost the most time."""
        totals = self.group_by("detail")
        return min(totals, key=lambda detail: (-totals[detail].ns, detail))

    def name(self, name_id: int) -> str:
        return short_name(self.names[name_id])

    def top_kernel(self) -> str:
        """For a check whose `detail` is a `name_id`."""
        return f'"{self.name(self.top_detail())}"'

    def group_by(self, field: str) -> dict[int, Total]:
        totals: dict[int, Total] = collections.defaultdict(Total)
        for key, part in self.lost.items():
            totals[getattr(key, field)].add(part)
        return totals

    def locate(
        self,
        finding: Finding,
        *,
        margin: int = 0,
        unless_sampled: str | None = None,
        min_samples: int = 3,
    ) -> Finding:
        """Add the user's line to a finding, and an example interval from that line.

        The line is that of the launch. If `unless_sampled` is given, it is the one that stack
        samples show, and where they are too few that sentence explains the line of the launch.
        The example is widened on each side by `margin` times its own length, so that the timeline
        shows the work around it.
        """
        field, doubt, source = "launch_line", unless_sampled or "", self
        sampled = self.only(lambda key: key.sampled_line != NO_LINE)
        if unless_sampled is not None and sampled.total.count >= min_samples:
            field, doubt, source = "sampled_line", "", sampled
        totals, frames, whole = source.group_by(field), self.lines.frames, source.total.ns
        by_line = {line: part.ns for line, part in totals.items() if line != NO_LINE}
        if ranked := self.lines.longest_first(by_line):
            top, *others = ranked[:_MAX_LINES]
            listed = [top, *(line for line in others if by_line[line] >= _MIN_LINE_SHARE * whole)]
            shares = (f"{line_label(frames[n])} ({by_line[n] / whole:.0%})" for n in listed)
            # The finding shows its own line, so the list is only for what that leaves out.
            is_plain = frames[top].line > 0 and frames[top].kind != "inside"
            is_told = is_plain and by_line[top] > (1 - _MIN_LINE_SHARE) * whole
            lines = "" if is_told else f"By line: {', '.join(shares)}."
            finding = with_line(finding, frames[top], lines, doubt)
            source = source.only(lambda key: getattr(key, field) == top)
        typical = min(source.group_by("magnitude").values(), key=lambda t: (-t.ns, t.example))
        _, start, end, process = typical.example
        margin_ns = margin * (end - start)
        return replace(
            finding,
            process=process,
            device=self.device,
            start_ns=max(start - margin_ns, min(start, self.window[0])),
            end_ns=min(end + margin_ns, max(end, self.window[1])),
        )
