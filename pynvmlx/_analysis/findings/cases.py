"""All that one cause cost on one GPU, and the parts of a finding that every check words alike."""

import collections
import posixpath
from collections.abc import Callable
from dataclasses import dataclass, replace

from pynvmlx._analysis.findings.charges import Key, Ledger, Sum, total
from pynvmlx._analysis.findings.places import NOWHERE, Places
from pynvmlx._analysis.findings.results import Finding
from pynvmlx._base import shortening
from pynvmlx._base.formatting import duration, percent
from pynvmlx._model.frames import Frame
from pynvmlx._model.tables import Names

_LEAST_SAMPLED = 3
_LINES_NAMED, _LEAST_LINE_SHARE = 3, 0.1
_ROOM_FOR_A_NAME = 60
_NOTABLE_SHARE = 0.1


def short_name(name: str) -> str:
    return shortening.shorten([name], _ROOM_FOR_A_NAME, shortening.cpp_forms)[0]


def label(frame: Frame) -> str:
    name = posixpath.basename(frame.file)
    return f"{name}:{frame.line}" if frame.line > 0 else f"{frame.function} in {name}"


def at_line(finding: Finding, frame: Frame | None) -> Finding:
    if frame is None:
        return finding
    return replace(finding, file=frame.file, line=frame.line, source=frame.source)


@dataclass
class Case:
    ledger: Ledger
    device: int
    #: From the first kernel to the last.
    window: tuple[int, int]
    #: How long it was in use, without and with what does not recur.
    steady_ns: int
    known_ns: int
    names: Names
    places: Places

    @property
    def sum(self) -> Sum:
        return total(self.ledger.values())

    def only(self, is_wanted: Callable[[Key], bool]) -> "Case":
        return replace(self, ledger={k: entry for k, entry in self.ledger.items() if is_wanted(k)})

    def cost(self) -> str:
        """As "12 ms, 20% of its 60 ms of steady running"."""
        ns = self.sum.ns
        steady = max(self.steady_ns, ns)
        share = percent(100 * ns / steady)
        text = f"{duration(ns)}, {share} of its {duration(steady)} of steady running"
        if (rest := self.known_ns - steady) > _NOTABLE_SHARE * steady:
            return f"{text}, which leaves out {duration(rest)} of starting up and rare pauses"
        return text

    def costliest_detail(self) -> int:
        sums = self._by("detail")
        return min(sums, key=lambda detail: (-sums[detail].ns, detail))

    def name(self, name_id: int) -> str:
        return short_name(self.names[name_id])

    def _by(self, field: str) -> dict[int, Sum]:
        sums: dict[int, Sum] = collections.defaultdict(Sum)
        for key, entry in self.ledger.items():
            sums[getattr(key, field)].add(entry)
        return sums

    def locate(
        self, finding: Finding, by_launch: str, by_samples: str = "", *, context: int = 0
    ) -> Finding:
        """Add the line, a sentence on how that is known, and an example from there.

        The sentences have `{}` for the lines. `context` widens the example by so many lengths.
        """
        field, sentence, known = "place", by_launch, self
        sampled = self.only(lambda key: key.sampled != NOWHERE)
        if by_samples and sampled.sum.count >= _LEAST_SAMPLED:
            field, sentence, known = "sampled", by_samples, sampled
        sums, frames, whole = known._by(field), self.places.frames, known.sum.ns
        lines = sorted(
            sums.keys() - {NOWHERE}, key=lambda at: (-sums[at].ns, frames[at].file, frames[at].line)
        )
        if lines:
            others = (
                at for at in lines[1:_LINES_NAMED] if sums[at].ns >= _LEAST_LINE_SHARE * whole
            )
            listed = ", ".join(
                f"{label(frames[at])} ({percent(100 * sums[at].ns / whole)})"
                for at in (lines[0], *others)
            )
            evidence = f"{finding.evidence} {sentence.format(listed)}"
            finding = at_line(replace(finding, evidence=evidence), frames[lines[0]])
            known = known.only(lambda key: getattr(key, field) == lines[0])
        usual = min(known._by("magnitude").values(), key=lambda each: (-each.ns, each.example))
        _, start, end, process = usual.example
        margin = context * (end - start)
        return replace(
            finding,
            process=process,
            device=self.device,
            start_ns=max(start - margin, min(start, self.window[0])),
            end_ns=min(end + margin, max(end, self.window[1])),
        )
