"""The report that fits on a screen, and the shorter one that `record` prints.

Both start with every detail, and drop the least useful ones until they fit.
"""

import functools
import itertools
from collections.abc import Callable, Iterator

from rich.console import Console

from pynvmlx._analysis.findings.results import caveat
from pynvmlx._analysis.memory.history import peak_bytes
from pynvmlx._analysis.summary.job import JobSummary
from pynvmlx._base.formatting import size
from pynvmlx._report import headline, prose
from pynvmlx._report.text import findings
from pynvmlx._report.text.columns import COUNTERS
from pynvmlx._report.text.layout import Layout, Line, Section
from pynvmlx._report.text.leaders import Leaders
from pynvmlx._report.text.printing import listed, print_blocks
from pynvmlx._report.text.sections import sections

#: `record` adds a line of its own.
_REPORT_LINES, _RECORD_LINES = 50, 14
_ROWS, _MIN_LIST_LINES = 8, 3
#: Each detail is lowered by one at a time, down to this value, before the next is touched.
_CUTS = (
    ("rows", 5),  # Of each table.
    ("list_lines", 8),  # Of the losses, of the notes, and of the causes of a job without work.
    ("explained", 1),  # The findings that have their evidence.
    ("rows", 3),
    ("remarks", 0),  # Whether it has the findings' caveat, and the checks that were not made.
    ("advised", 1),  # The findings that have their advice.
    ("explained", 0),
    ("located", 1),  # The findings that have their line.
    ("listed", 3),  # The findings that are shown at all.
    ("rows", 0),
    ("advised", 0),
    ("list_lines", 5),
    ("located", 0),
    ("listed", 1),
    ("list_lines", 1),
    ("alarm_lines", 1),  # Of each sentence on a failure.
)
_Detail = dict[str, int]


def _list(layout: Layout, heading: str, items: list[str], room: int) -> list[Line]:
    """List the items if they fit in `room` lines. Otherwise run them together, with their count."""
    lines = listed(layout, heading, items)
    if len(lines) <= room:
        return lines
    text = f"{heading.removesuffix(':')} ({len(items):,}): {' '.join(items)}"
    return layout.paragraph(text, max_lines=room)


def _lead(summary: JobSummary, layout: Layout, detail: _Detail) -> list[Line]:
    lines = []
    for alarm in prose.alarms(summary):
        lines += layout.paragraph(alarm, "red", max_lines=detail["alarm_lines"])
    for sentence in headline.answer(summary):
        lines += layout.paragraph(sentence, "bold")
    if not summary.launches:
        what, causes = prose.why_no_work(summary)
        lines += _list(layout, what, causes, max(detail["list_lines"], _MIN_LIST_LINES))
    return lines


def _findings(summary: JobSummary, layout: Layout, detail: _Detail) -> list[Line]:
    if (found := findings.worth_showing(summary)) is None:
        return []
    counts = (detail[name] for name in ("listed", "located", "advised", "explained"))
    lines = findings.raised(found, layout, *counts)
    if detail["remarks"]:
        has_steps = summary.steps and summary.steps.steady_count  # The lead says what is left out.
        lines += layout.paragraph(caveat(found, with_coverage=not has_steps))
        lines += findings.unchecked(found, layout, with_reasons=False)
    return lines


def _losses_and_notes(summary: JobSummary, layout: Layout, detail: _Detail) -> list[Line]:
    room, losses = detail["list_lines"], prose.losses(summary)
    lines = listed(layout, "Losses:", losses) if losses else []
    if len(lines) > room:
        counts = (f"{count:,} {kind}" for kind, count in summary.losses.items() if count)
        text = f"Losses ({len(losses)}): {', '.join(counts)}."
        lines = layout.paragraph(text, max_lines=max(room, _MIN_LIST_LINES))
    return lines + (_list(layout, "Notes:", summary.notes, room) if summary.notes else [])


def _where_to_look(summary: JobSummary) -> Iterator[str]:
    """A table that the user has paid for with a flag must not seem to be missing."""
    yield "--all prints all details and tables, and --html FILE writes a timeline."
    if summary.memory:
        live = size(peak_bytes(summary.memory))
        yield f"--by memory shows which lines hold the {live} that is live at the peak."
    if {column.key for column in COUNTERS} & set(summary.tables["samples"]["metric"]):
        yield "--by kernel shows the hardware counters."
    for flag, by in ("--pc-sampling", "cuda-line"), ("--operators", "operator"):
        if summary.job and flag in (summary.job.flags or ()):
            yield f"--by {by} shows what {flag} recorded."


def _tables(summary: JobSummary, rows: int) -> Iterator[Section]:
    if len(summary.tables["intervals"]) > 1:
        over_time = sections(summary, rows, only=("interval", "estimate"))
        # The estimate takes the place of the lines.
        leaders = (
            []
            if len(summary.tables["estimates"]) or not summary.launches
            else Leaders(summary).sections(rows)
        )
        return itertools.chain(over_time, leaders)
    if summary.launches:
        return Leaders(summary).sections(rows)
    gpus = summary.tables["devices"]
    has_totals = ((gpus["energy_j"] >= 0) | (gpus["peak_memory_bytes"] >= 0)).any()
    return sections(summary, rows, only=("device", "samples") if has_totals else ("samples",))


def _fitted(
    blocks_of: Callable[[_Detail], list[list[Line]]], detail: _Detail, limit: int
) -> list[list[Line]]:
    blocks = blocks_of(detail)
    for name, least in _CUTS:
        while sum(len(block) + 1 for block in blocks if block) > limit + 1 and detail[name] > least:
            detail[name] -= 1
            blocks = blocks_of(detail)
    return blocks


def _every_detail(summary: JobSummary) -> _Detail:
    counts = dict.fromkeys(
        ("listed", "located", "advised", "explained"), len(summary.findings or ())
    )
    lines = dict.fromkeys(("list_lines", "alarm_lines"), _REPORT_LINES)
    return counts | lines | {"remarks": 1, "rows": _ROWS}


def print_short_report(summary: JobSummary, console: Console, top: int | None = None) -> None:
    """With `top`, the tables have that many rows and nothing is dropped to make room."""
    layout, full = Layout(console), _every_detail(summary)

    @functools.cache
    def tables(rows: int) -> list[list[Line]]:
        return [list(layout.table(each)) for each in _tables(summary, rows)] if rows else []

    def blocks_of(detail: _Detail) -> list[list[Line]]:
        lead = _lead(summary, layout, detail) + layout.paragraph(" ".join(headline.basis(summary)))
        end = layout.paragraph(" ".join(prose.command(summary)), max_lines=2)
        end += layout.paragraph(" ".join(prose.facts(summary)))
        end += _losses_and_notes(summary, layout, detail)
        end += layout.paragraph(" ".join(_where_to_look(summary)), "dim")
        return [lead, _findings(summary, layout, detail), *tables(detail["rows"]), end]

    blocks = blocks_of(full | {"rows": top}) if top else _fitted(blocks_of, full, _REPORT_LINES)
    print_blocks(console, blocks)


def print_headline_and_findings(summary: JobSummary, console: Console) -> None:
    layout = Layout(console)

    def blocks_of(detail: _Detail) -> list[list[Line]]:
        parts = _lead, _findings, _losses_and_notes
        return [[line for part in parts for line in part(summary, layout, detail)]]

    print_blocks(console, _fitted(blocks_of, _every_detail(summary), _RECORD_LINES))
