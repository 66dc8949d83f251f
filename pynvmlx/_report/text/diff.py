"""A comparison of two recordings, for a terminal or a build's log."""

import collections
import math
from collections.abc import Iterator, Sequence
from typing import get_args

from rich.console import Console

from pynvmlx._analysis.diff.comparison import (
    Change,
    Comparison,
    Side,
    Status,
    diff_tables,
    is_memory,
)
from pynvmlx._analysis.diff.matching import Measured
from pynvmlx._analysis.diff.step_time import StepChange
from pynvmlx._analysis.steps.sentences import not_judged
from pynvmlx._analysis.summary.code import call_label, location, short_paths
from pynvmlx._base import shortening
from pynvmlx._base.formatting import MISSING, counted, duration, energy, number, size
from pynvmlx._report import diff_notes
from pynvmlx._report.text import printing
from pynvmlx._report.text.layout import Layout, Line, Section

_DEFAULT_ROWS, _ROWS_THAT_EXPLAIN = 15, 5
#: The terminal leaves these out, since others show the same. JSON has them.
_BESIDE_STEPS, _WITHOUT_STEPS = ("functions", "ranges", "ranges_host"), ("lines", "modules")
_MAX_REASONS = 10
_ROOM_IN_A_SENTENCE = 60
#: The words for the statuses, where they differ from the values in JSON.
_STATUS_WORDS = {"same": "about the same", "appeared": "added", "went": "removed"}


def _signed(percent: float) -> str:
    if math.isnan(percent):
        return MISSING
    return "0.0%" if abs(percent) < 0.05 else f"{percent:+,.{1 if abs(percent) < 99.95 else 0}f}%"


def _change(row: Change) -> str:
    if row.status in ("appeared", "went"):
        return _STATUS_WORDS[row.status]
    return "was 0" if row.change_ns and not row.expected_ns else _signed(row.percent)


def _amount(row: Measured | None, by: str | None) -> str:
    return (size if is_memory(by) else duration)(row.total_ns) if row else "-"


def _counts(row: Change, column: str) -> str:
    old, new = (number(getattr(side, column)) if side else "0" for side in (row.before, row.after))
    return old if old == new else f"{old} -> {new}"


def _labels(rows: Sequence[Change]) -> list[str]:
    # Shorten each side's paths separately, since the checkouts may be in different folders.
    paths = short_paths(row.before.file for row in rows if row.before and not row.after)
    paths |= short_paths(row.after.file for row in rows if row.after)
    labels = []
    for row in (change.latest for change in rows):
        where = location(row._asdict(), paths)
        labels.append(row.name if where == row.name else call_label(row.name, where))
    return labels


def _rest(rows: Sequence[Change], by: str | None) -> str:
    words = _STATUS_WORDS | ({"slower": "larger", "faster": "smaller"} if is_memory(by) else {})
    counts = collections.Counter(row.status for row in rows)
    return ", ".join(f"{counts[s]:,} {words.get(s, s)}" for s in get_args(Status) if counts[s])


def _section(comparison: Comparison, key: str, top: int | None) -> Section:
    rows, (view, table) = comparison.tables[key], diff_tables(comparison.by)[key]
    shown = [row for row in rows if comparison.by or row.status != "same"][:top]
    columns = {
        "Change": [_change(row) for row in shown],
        "Before": [_amount(row.before, comparison.by) for row in shown],
        "Expected": [duration(row.expected_ns) if row.before else "-" for row in shown],
        "After": [_amount(row.after, comparison.by) for row in shown],
        "Launches": [_counts(row, "launches") for row in shown],
        "Calls": [_counts(row, "calls") for row in shown],
        "Per call": [_signed(row.per_call_percent) for row in shown],
        "Name": _labels(shown),
    }
    hidden = {"Launches"} if table.calls else {"Calls", "Per call"}
    if not table.launches:
        hidden.add("Launches")
    if comparison.length.is_same:
        hidden.add("Expected")
    if all(row.before.calls == row.after.calls for row in shown if row.before and row.after):
        hidden.add("Per call")
    headers = [header for header in columns if header not in hidden]
    section = Section(table.title, headers, list(zip(*map(columns.get, headers), strict=True)))
    section.forms_of = view.label_forms
    if rest := rows[len(shown) :]:
        section.remarks.append(f"{'Not shown: ' * bool(shown)}{_rest(rest, comparison.by)}.")
    return section


def _about(label: str, path: str, side: Side) -> str:
    total = side.total()
    if not total.launches:
        return f"{label}: {path} (no GPU work)"
    who = f" by {side.processes:,} processes" * (side.processes > 1)
    launches = counted(total.launches, "launch", "launches")
    work = f"{duration(total.total_ns)} of GPU time in {launches}{who}"
    if not (side.is_steady and side.steps.steady_count):
        return f"{label}: {path} ({work})"
    steps = counted(side.steps.steady_count, "steady step")
    return f"{label}: {path} ({steps}, with {work}). {not_judged(side.steps)}"


def _short(name: str, forms_of: shortening.Forms = shortening.plain_forms) -> str:
    return shortening.shorten([name], _ROOM_IN_A_SENTENCE, forms_of)[0].rstrip()


def _length(comparison: Comparison) -> Iterator[str]:
    length = comparison.length
    if length.ratio != 1:
        evidence = {
            "steps": "its steady steps",
            "range": f"the calls of range {_short(length.name or '')}",
            "kernels": "the calls of its kernels",
            "processes": "the number of processes",
        }[length.source]
        yield (
            f"AFTER does {length.ratio:,.4g} times the work, judging by {evidence}. Each change "
            "is measured against the time expected for that amount of work."
        )
    elif length.source == "processes" and any(
        row.before and row.after and row.before.calls != row.after.calls
        for row in comparison.tables.get("kernels", ())
    ):
        yield (
            "The kernels' calls differ, and the runs are taken to do the same work, so totals are "
            "compared. If one has more steps, put each step in a range."
        )


def _step_change(step: StepChange) -> str:
    error = f" (+/- {step.error_percent:,.1f})" if math.isfinite(step.error_percent) else ""
    before, after = duration(step.before_ns), duration(step.after_ns)
    whose = f", on rank {step.rank}" * (step.rank is not None)
    return f"{_signed(step.percent)}{error}, from {before} to {after}{whose}"


def _step_energy(comparison: Comparison) -> Iterator[str]:
    old, new = (side.steps.step_energy for side in (comparison.before, comparison.after))
    # Only the busiest process has joules.
    if old[0] > 0 and new[0] > 0 and comparison.step and comparison.step.rank is None:
        before, after = (f"{energy(mean)} (+/- {energy(error)})" for mean, error in (old, new))
        yield f"Its energy: {_signed(100 * (new[0] / old[0] - 1))}, from {before} to {after}."


def _amounts(row: Change, by: str | None) -> str:
    expected = f", where {duration(row.expected_ns)} was expected"
    is_scaled = row.before is not None and row.before.total_ns != row.expected_ns
    return f"from {_amount(row.before, by)} to {_amount(row.after, by)}{expected * is_scaled}"


def _above(percent: float, limit: float) -> str:
    """Format a percentage with enough digits to show that it exceeds the limit."""
    if float(_signed(percent)[:-1].replace(",", "")) > limit:
        return _signed(percent)
    digits = next((n for n in range(1, 9) if round(percent, n) > limit), 9)
    return f"{percent:+,.{digits}f}%"


def _reason(comparison: Comparison, key: str, row: Change, limit: float) -> str:
    subject = row.latest.name
    if key != "total":
        view, table = diff_tables(comparison.by)[key]
        subject = table.subject.format(_short(_labels([row])[0], view.label_forms))
    change = f" ({_above(row.percent, limit)})" if row.expected_ns else ""
    text = f"{subject} went {_amounts(row, comparison.by)}{change}."
    if row.before and row.after and row.before.calls != row.after.calls:
        text += f" Its calls went from {row.before.calls:,} to {row.after.calls:,}"
        each = f", and the time of one changed by {_signed(row.per_call_percent)}"
        text += "." if math.isnan(row.per_call_percent) else f"{each}."
    return text


def reasons(comparison: Comparison) -> list[str]:
    """Return the reasons why --fail-above did not pass."""
    if (limit := comparison.fail_above) is None:
        return []
    if comparison.step and comparison.judges_step:
        slower = [f"A steady step changed by {_step_change(comparison.step)}."] * comparison.fails
        return diff_notes.doubts(comparison) or slower
    failed = [(table, row) for table, row in comparison.rows() if row.fails]
    # A slower kernel makes all the ranges and functions around it slower, so it comes first.
    failed.sort(key=lambda found: found[0] not in ("total", "kernels", "copies"))
    return diff_notes.doubts(comparison) or [
        _reason(comparison, table, row, limit) for table, row in failed
    ]


def _verdict(comparison: Comparison, layout: Layout) -> list[Line]:
    verdict, found = diff_notes.verdict(comparison), reasons(comparison)
    if len(found) > _MAX_REASONS:
        found[_MAX_REASONS:] = [f"And {len(found) - _MAX_REASONS:,} more. --json has them all."]
    if verdict == "not_judged":
        return printing.listed(layout, "NOT JUDGED, and so not passed:", found)
    limit = (
        f"more than {comparison.fail_above:g}% {'larger' if is_memory(comparison.by) else 'slower'}"
    )
    if is_memory(comparison.by) and verdict == "passed":
        return layout.paragraph(f"Passed: the peak is not {limit}.", "bold")
    if comparison.judges_step and verdict == "passed":
        return layout.paragraph(f"Passed: a steady step is not {limit}.", "bold")
    if comparison.length.ratio != 1 and not comparison.judges_step:
        limit += f" than is expected of {comparison.length.ratio:,.4g} times the work"
    if verdict == "failed":
        return printing.listed(layout, f"FAILED, for being {limit}:", found)
    above = collections.Counter(row.is_excused for _, row in comparison.rows() if row.is_above)
    exceptions = [
        f"{counted(above[False], 'row')} with negligible time" * bool(above[False]),
        f"{counted(above[True], 'row')} due only to the longest call" * bool(above[True]),
    ]
    but = f", except {' and '.join(filter(None, exceptions))}" * bool(above)
    return layout.paragraph(f"Passed: nothing is {limit}{but}.", "bold")


def _blocks(
    comparison: Comparison, paths: Sequence[str], layout: Layout, top: int | None
) -> Iterator[list[Line]]:
    head = [
        _about("BEFORE", paths[0], comparison.before),
        _about("AFTER", paths[1], comparison.after),
    ]
    lines = [line for text in head for line in layout.paragraph(text)]
    if comparison.step:
        lines += layout.paragraph(f"A steady step: {_step_change(comparison.step)}.", "bold")
        lines += [line for text in _step_energy(comparison) for line in layout.paragraph(text)]
    lines += [line for text in _length(comparison) for line in layout.paragraph(text)]
    if total := comparison.total:
        lines += layout.paragraph(
            f"{total.latest.name}: {_change(total)}, {_amounts(total, comparison.by)}.", "bold"
        )
    peaks = comparison.before.peak_bytes, comparison.after.peak_bytes
    if comparison.by is None and min(peaks) > 0:
        change = _signed(100 * (peaks[1] / peaks[0] - 1))
        lines += layout.paragraph(
            f"Peak memory: {change}, from {size(peaks[0])} to {size(peaks[1])}."
        )
    yield lines
    hidden = () if comparison.by else _BESIDE_STEPS if comparison.step else _WITHOUT_STEPS
    for table in (key for key in comparison.tables if key not in hidden):
        section = _section(comparison, table, top)
        if section.rows:
            yield list(layout.table(section))
        else:
            yield layout.paragraph(f"{section.title}: {section.remarks[0]}")
    doubts = diff_notes.doubts(comparison) if comparison.fail_above is None else []
    if notes := [*doubts, *diff_notes.notes(comparison)]:
        yield printing.listed(layout, "Notes:", notes)
    if comparison.fail_above is not None:
        yield _verdict(comparison, layout)


def print_comparison(
    comparison: Comparison, paths: Sequence[str], console: Console, top: int | None
) -> None:
    usual = _ROWS_THAT_EXPLAIN if comparison.step else _DEFAULT_ROWS
    rows = usual if top is None and comparison.by is None else top
    printing.print_blocks(console, _blocks(comparison, paths, Layout(console), rows))
