"""The findings of a job, and their text at the Python prompt and in a notebook."""

import html
from collections.abc import Iterable, Mapping, Sequence
from typing import overload

from pynvmlx._analysis.findings.checks import CHECKS
from pynvmlx._analysis.findings.finding import Finding
from pynvmlx._base.formatting import counted, duration, printable

#: The label of each kind of finding.
KINDS = {check.kind: check.label for check in CHECKS}
#: These keep a job from doing its work, which matters more than any time.
_FIRST = {"hang": -5, "oom": -4, "errors": -3, "leak": -2, "fragmentation": -1}


def headline(finding: Finding) -> str:
    stake = f" ({duration(finding.at_stake_ns)} at stake)" if finding.at_stake_ns >= 0 else ""
    return finding.title + stake


def location(finding: Finding) -> str:
    """Return text such as "app.py:12: y = f(x)", or "" if the line is not known."""
    if finding.file is None:
        return ""
    where = f"{finding.file}:{finding.line}" if finding.line > 0 else finding.file
    return f"{where}: {finding.source.strip()}" if finding.source else where


def by_reason(unchecked: Mapping[str, str]) -> dict[str, list[str]]:
    """Group the unchecked kinds by their reason."""
    kinds: dict[str, list[str]] = {}
    for kind, why in unchecked.items():
        kinds.setdefault(why, []).append(kind)
    return kinds


def _paragraphs(finding: Finding) -> list[str]:
    texts = headline(finding), location(finding), finding.evidence, f"Try: {finding.advice}"
    return [printable(text) for text in texts if text]


class Findings(Sequence[Finding]):
    """The result of `Trace.findings()`. Failures come first, and then the most time at stake."""

    def __init__(
        self,
        found: Iterable[Finding] = (),
        unchecked: Mapping[str, str] | None = None,
        *,
        _caveats: tuple[str, str] = ("", ""),
    ) -> None:
        #: About idle time that has no known cause, and about how little the checks cover.
        self._caveats = _caveats
        self._found = tuple(sorted(found, key=lambda f: (_FIRST.get(f.kind, 0), -f.at_stake_ns)))
        self._unchecked = dict(unchecked or {})

    @property
    def unchecked(self) -> dict[str, str]:
        """For each kind that could not be checked, the reason and how to record what is missing."""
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
        reasons = [f"Not checked ({', '.join(kinds)}): {printable(why)}" for why, kinds in groups]
        return list(filter(None, [caveat(self), *reasons]))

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


def caveat(findings: Findings, *, with_coverage: bool = True) -> str:
    """Return sentences about time that no finding explains, or "" if there is little of it."""
    return " ".join(findings._caveats[: 1 + with_coverage]).strip()
