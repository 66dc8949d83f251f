"""What the checks hand to the user."""

import html
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import overload

from pynvmlx._base.formatting import counted, duration, printable

#: Every kind, with a label that can stand in a list.
KINDS = {
    "idle": "GPU idle while the host works",
    "launch": "Launch-bound tiny kernels",
    "sync": "Frequent synchronisation",
    "pageable": "Copies of pageable memory",
    "allocation": "Allocation in the loop",
    "throttling": "Throttling by power or heat",
    "underfill": "Kernels that fill little of the GPU",
    "lag": "A rank that lags",
}


@dataclass(frozen=True)
class Finding:
    """One thing that costs time. A missing integer is -1."""

    #: idle, launch, sync, pageable, allocation, throttling, underfill or lag.
    kind: str
    title: str
    #: What was measured, in whole sentences.
    evidence: str
    #: What to try.
    advice: str
    #: The time that it takes on the GPU where it takes most. Mending it may save less.
    at_stake_ns: int = -1
    #: The user's line, and its text.
    file: str | None = None
    line: int = -1
    source: str | None = None
    #: An example: rows of `Trace.processes` and `Trace.devices`, and a time by that host's clock.
    process: int = -1
    device: int = -1
    start_ns: int = -1
    end_ns: int = -1


def headline(finding: Finding) -> str:
    stake = f": {duration(finding.at_stake_ns)} at stake" if finding.at_stake_ns >= 0 else ""
    return finding.title + stake


def whereabouts(finding: Finding) -> str:
    """As "app.py:12: y = f(x)", or empty."""
    if finding.file is None:
        return ""
    place = f"{finding.file}:{finding.line}" if finding.line > 0 else finding.file
    return f"{place}: {finding.source.strip()}" if finding.source else place


def by_reason(unchecked: Mapping[str, str]) -> dict[str, list[str]]:
    """The kinds that each reason holds for."""
    kinds: dict[str, list[str]] = {}
    for kind, why in unchecked.items():
        kinds.setdefault(why, []).append(kind)
    return kinds


def _paragraphs(finding: Finding) -> list[str]:
    texts = headline(finding), whereabouts(finding), finding.evidence, f"Try: {finding.advice}"
    return [printable(text) for text in texts if text]


class Findings(Sequence[Finding]):
    """The findings of a trace, the costliest first. It comes from `Trace.findings()`."""

    def __init__(
        self,
        found: Iterable[Finding] = (),
        unchecked: Mapping[str, str] | None = None,
        *,
        _caveat: str = "",
    ) -> None:
        self._caveat = _caveat
        self._found = tuple(sorted(found, key=lambda finding: -finding.at_stake_ns))
        self._unchecked = dict(unchecked or {})

    @property
    def unchecked(self) -> dict[str, str]:
        """For each kind that could not be checked, why not, and how to record so that it can."""
        return dict(self._unchecked)

    @overload
    def __getitem__(self, index: int) -> Finding: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Finding]: ...
    def __getitem__(self, index: int | slice) -> Finding | Sequence[Finding]:
        return self._found[index]

    def __len__(self) -> int:
        return len(self._found)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Findings):
            return NotImplemented
        return (self._found, self._unchecked) == (other._found, other._unchecked)

    def __hash__(self) -> int:
        return hash(self._found)

    def _heading(self) -> str:
        if len(self._unchecked) == len(KINDS):
            return "Nothing could be checked"
        return counted(len(self), "finding") if self else "No findings"

    def _remarks(self) -> list[str]:
        groups = by_reason(self._unchecked).items()
        said = [f"Not checked ({', '.join(kinds)}): {printable(why)}" for why, kinds in groups]
        return [self._caveat, *said] if self._caveat else said

    def __repr__(self) -> str:
        items = [f"{n}. " + "\n   ".join(_paragraphs(each)) for n, each in enumerate(self, 1)]
        return "\n".join([self._heading(), *items, *self._remarks()])

    def _repr_html_(self) -> str:
        items = ""
        for finding in self:
            title, *rest = map(html.escape, _paragraphs(finding))
            items += f"<li><b>{title}</b><br>{'<br>'.join(rest)}</li>"
        remarks = "".join(f"<p><small>{html.escape(text)}</small></p>" for text in self._remarks())
        # The classes keep MathJax from typesetting a line that has two dollar signs.
        body = f"<p>{self._heading()}</p><ol>{items}</ol>{remarks}"
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def caveat(findings: Findings) -> str:
    """Sentences on time that no finding can account for, if that is much. Or else empty."""
    return findings._caveat
