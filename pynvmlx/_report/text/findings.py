"""Print the findings on a terminal."""

from pynvmlx._analysis.findings import Findings
from pynvmlx._analysis.findings.results import KINDS, by_reason, caveat, headline, location
from pynvmlx._report.text.layout import Layout, Line

_INDENT = "   "


def lines(findings: Findings, layout: Layout) -> list[Line]:
    none = "none" if len(findings.unchecked) < len(KINDS) else "nothing could be checked"
    shown = (
        layout.paragraph("Findings", "bold") if findings else layout.paragraph(f"Findings: {none}")
    )
    for number, finding in enumerate(findings, 1):
        shown += layout.paragraph(headline(finding), "yellow", bullet=f"{number}. ")
        shown += layout.paragraph(location(finding), "cyan", bullet=_INDENT)
        shown += layout.paragraph(finding.evidence, bullet=_INDENT)
        shown += layout.paragraph(f"Try: {finding.advice}", bullet=_INDENT)
    shown += layout.paragraph(caveat(findings))
    if findings.unchecked:
        shown += layout.paragraph("Not checked:", "dim")
    for why, kinds in by_reason(findings.unchecked).items():
        labels = ", ".join(KINDS[kind] for kind in kinds)
        shown += layout.paragraph(f"{labels}: {why}", "dim", bullet="- ")
    return shown
