"""A job as tables on a terminal, or in a batch job's log."""

from collections.abc import Iterator

from rich.console import Console

from pynvmlx._analysis.summary.job import JobSummary, summarize
from pynvmlx._model.batches import Batches
from pynvmlx._report import prose
from pynvmlx._report.text import findings
from pynvmlx._report.text.layout import Layout, Line
from pynvmlx._report.text.printing import listed, print_blocks
from pynvmlx._report.text.sections import sections

_USUAL_ROWS = 15
_NONE_OF = {
    "kernel": "No kernel that finished was recorded.",
    "copy": "No copies or memsets were recorded.",
    "api": "No API calls were recorded. `pynvmlx record --api` records them.",
    "range": "No ranges were recorded. pynvmlx.annotate and NVTX make them.",
    "cuda-line": "No PC samples were recorded. `pynvmlx record --pc-sampling` records them.",
    "process": "No process was recorded.",
    "device": "No GPU was recorded.",
}


def _blocks(
    summary: JobSummary, layout: Layout, by: str | None, top: int | None
) -> Iterator[list[Line]]:
    if by is None:
        yield [line for sentence in prose.head(summary) for line in layout.paragraph(sentence)]
    if not summary.launches:
        yield listed(layout, *prose.why_no_work(summary))
    has_failed = bool(summary.job and summary.job.status)
    if summary.findings is not None and (
        summary.launches or summary.findings or (len(summary.tables["samples"]) and not has_failed)
    ):
        yield findings.lines(summary.findings, layout)
    tables = [list(layout.table(section)) for section in sections(summary, top)]
    yield from tables
    if by and summary.launches and not tables:
        yield layout.paragraph(_NONE_OF.get(by, "No launch that finished was recorded."))
    losses = prose.losses(summary)
    yield listed(layout, "Losses:", losses) if losses else layout.paragraph("Losses: none")
    if summary.notes:
        yield listed(layout, "Notes:", summary.notes)


def print_report(
    batches: Batches, console: Console, *, by: str | None = None, top: int | None = None
) -> None:
    """Every table with its first rows, or the one that `by` names with all of them."""
    print_summary(summarize(batches, by), console, by, top)


def print_summary(summary: JobSummary, console: Console, by: str | None, top: int | None) -> None:
    rows = _USUAL_ROWS if top is None and by is None else top
    print_blocks(console, _blocks(summary, Layout(console), by, rows))
