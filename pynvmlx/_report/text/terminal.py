"""Every table of a job, or one view, on a terminal or in a batch job's log."""

from collections.abc import Iterator

from rich.console import Console

from pynvmlx._analysis.summary.job import JobSummary, summarize
from pynvmlx._model.batches import Batches
from pynvmlx._report import headline, prose
from pynvmlx._report.text import findings
from pynvmlx._report.text.layout import Layout, Line
from pynvmlx._report.text.printing import listed, print_blocks
from pynvmlx._report.text.sections import sections

_DEFAULT_ROWS = 15


def _blocks(summary: JobSummary, layout: Layout, top: int | None) -> Iterator[list[Line]]:
    if not summary.is_single_view:
        yield [line for sentence in prose.head(summary) for line in layout.paragraph(sentence)]
        answer = [
            line for text in headline.answer(summary) for line in layout.paragraph(text, "bold")
        ]
        yield answer + layout.paragraph(" ".join(headline.basis(summary)))
    if not summary.launches:
        yield listed(layout, *prose.why_no_work(summary))
    if (found := findings.worth_showing(summary)) is not None:
        yield findings.in_full(found, layout)
    tables = [list(layout.table(section)) for section in sections(summary, top)]
    yield from tables
    if summary.is_single_view and summary.launches and not tables:
        yield layout.paragraph(summary.views[0].if_empty)
    losses = prose.losses(summary)
    yield listed(layout, "Losses:", losses) if losses else layout.paragraph("Losses: none")
    if summary.notes:
        yield listed(layout, "Notes:", summary.notes)


def print_report(
    batches: Batches, console: Console, *, by: str | None = None, top: int | None = None
) -> None:
    """Print the first rows of every table, or all rows of the view that `by` names."""
    print_summary(summarize(batches, by), console, top)


def print_summary(summary: JobSummary, console: Console, top: int | None) -> None:
    rows = _DEFAULT_ROWS if top is None and not summary.is_single_view else top
    print_blocks(console, _blocks(summary, Layout(console), rows))
