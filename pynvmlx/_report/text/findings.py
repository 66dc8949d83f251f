"""Print the findings on a terminal."""

from pynvmlx._analysis.findings import Findings
from pynvmlx._analysis.findings.results import KINDS, by_reason, caveat, headline, location
from pynvmlx._analysis.summary.job import JobSummary
from pynvmlx._report.text.layout import Layout, Line

_INDENT = "   "


def worth_showing(summary: JobSummary) -> Findings | None:
    """A job without GPU work has no list of findings, unless there is something to say."""
    found, has_failed = summary.findings, bool(summary.job and summary.job.status)
    if found is None or summary.launches or found:
        return found
    return found if len(summary.tables["samples"]) and not has_failed else None


def raised(
    findings: Findings, layout: Layout, listed: int, located: int, advised: int, explained: int
) -> list[Line]:
    """The counts say how many findings are shown, and how many have each further part."""
    if not findings:
        none = "none" if len(findings.unchecked) < len(KINDS) else "nothing could be checked"
        return layout.paragraph(f"Findings: {none}")
    cut = f"{listed} of {len(findings)}" if listed < len(findings) else "shortened"
    is_whole = min(listed, located, advised, explained) >= len(findings)
    title = "Findings" if is_whole else f"Findings ({cut}; `pynvmlx report --all` has them in full)"
    shown = layout.paragraph(title, "bold")
    for index, finding in enumerate(findings[:listed]):
        shown += layout.paragraph(headline(finding), "yellow", bullet=f"{index + 1}. ")
        if index < located:
            room = None if is_whole else 1
            shown += layout.paragraph(location(finding), "cyan", _INDENT, max_lines=room)
        if index < explained:
            shown += layout.paragraph(finding.evidence, bullet=_INDENT)
        if index < advised:
            shown += layout.paragraph(f"Try: {finding.advice}", bullet=_INDENT)
    return shown


def unchecked(findings: Findings, layout: Layout, *, with_reasons: bool) -> list[Line]:
    if not findings.unchecked:
        return []
    if not with_reasons:
        count, kinds = len(findings.unchecked), ", ".join(findings.unchecked)
        kinds = f"{count} of {len(KINDS)} kinds" if 2 * count > len(KINDS) else kinds
        return layout.paragraph(f"Not checked: {kinds}. `pynvmlx report --all` says why.", "dim")
    shown = layout.paragraph("Not checked:", "dim")
    for why, own in by_reason(findings.unchecked).items():
        labels = ", ".join(KINDS[kind] for kind in own)
        shown += layout.paragraph(f"{labels}: {why}", "dim", bullet="- ")
    return shown


def in_full(findings: Findings, layout: Layout) -> list[Line]:
    shown = raised(findings, layout, *[len(findings)] * 4) + layout.paragraph(caveat(findings))
    return shown + unchecked(findings, layout, with_reasons=True)
