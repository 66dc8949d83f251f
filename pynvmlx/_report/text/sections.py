"""The tables of the terminal report, as cells of text."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from pynvmlx._analysis.summary.job import JobSummary
from pynvmlx._base import formatting, shortening
from pynvmlx._base.formatting import MISSING, counted, duration, number, percent
from pynvmlx._model.tables import Table
from pynvmlx._report import prose
from pynvmlx._report.text import code, hardware, sampled
from pynvmlx._report.text.layout import Section

#: A header, the column of the summary's table, and how to spell its values.
Column = tuple[str, str, Callable[[Any], str]]

_STATISTICS: tuple[Column, ...] = (
    ("Share", "share", percent),
    ("Total", "total_ns", duration),
    ("Calls", "count", number),
    ("Mean", "mean_ns", duration),
    ("Median", "median_ns", duration),
    ("Least", "min_ns", duration),
    ("Most", "max_ns", duration),
)
_NAME: Column = "Name", "name", str
_MOST_NAMED = 8


def _cells(rows: Table, columns: Sequence[Column]) -> list[Sequence[str]]:
    return list(zip(*(map(spell, rows[key].tolist()) for _, key, spell in columns), strict=True))


def _section(title: str, rows: Table, columns: Sequence[Column], top: int | None) -> Section:
    section = Section(title, [header for header, *_ in columns], _cells(rows[:top], columns))
    if rest := len(rows) - len(section.rows):
        shares = "share" in (rows.dtype.names or ())
        share = f", with {percent(np.nansum(rows['share'][top:]))} of the time" if shares else ""
        section.remarks.append(f"And {rest:,} more{share}.")
    return section


def _if_any(rows: Table, column: Column) -> list[Column]:
    return [column] if (rows[column[1]] > 0).any() else []


def _in_own_order(rows: Table, column: str, top: int | None) -> Table:
    """Where none is left out, ranks and GPUs are easier to find by their numbers."""
    return rows if top is not None and len(rows) > top else rows[np.argsort(rows[column])]


def _kernels(summary: JobSummary, top: int | None) -> Section:
    section = _section("Kernels", summary.tables["kernels"], [*_STATISTICS, _NAME], top)
    section.forms_of = shortening.cpp_forms
    return section


def _copies(summary: JobSummary, top: int | None) -> Section:
    columns: list[Column] = [
        *_STATISTICS,
        ("Size", "bytes", formatting.size),
        ("Rate", "bytes_per_s", formatting.rate),
        ("Kind", "name", lambda name: name.replace("_", " ")),
    ]
    section = _section("Copies and memsets", summary.tables["copies"], columns, top)
    longest = max(len(row[-1]) for row in section.rows)
    # The padding makes them all turn into nvprof's HtoD and DtoH at the same width.
    section.forms_of = lambda kind: [
        kind.ljust(longest),
        re.sub(r"(\w)\w* to (\w)\w*", lambda ends: f"{ends[1].upper()}to{ends[2].upper()}", kind),
    ]
    return section


def _api(summary: JobSummary, top: int | None) -> Section:
    title = "API calls (a runtime call includes the driver calls that it makes)"
    rows = summary.tables["api"]
    columns = [*_STATISTICS, *_if_any(rows, ("Failed", "failed", number)), _NAME]
    section = _section(title, rows, columns, top)
    section.remarks += prose.failed_calls(rows)
    return section


def _ranges(summary: JobSummary, top: int | None) -> Section:
    rows = summary.tables["ranges"]
    columns = [*_STATISTICS, ("GPU time", "gpu_ns", duration), _NAME]
    title = "Ranges (time on the host, and the GPU time of what they launched)"
    section = _section(title, rows, columns, top)
    if summary.launches and not summary.knows_launches:
        section.remarks.append("No launch is known, so no GPU time could be given to a range.")
    if unended := int(rows["unended"].sum()):
        section.remarks.append(f"{counted(unended, 'range')} did not end: only GPU time counts.")
    return section


def _energy_remarks(summary: JobSummary, shown: Table) -> Iterator[str]:
    known = shown[shown["energy_j"] >= 0]
    if len(known) == 0:
        return
    estimates = known[known["energy_is_estimate"]]
    names = ("power" if name == "energy" else name for name in estimates["energy_source"])
    if sources := " or ".join(dict.fromkeys(names)):
        whose = f" of {counted(len(estimates), 'GPU')}" * (len(estimates) < len(known))
        yield f"Energy{whose} is an estimate from {sources}."
    else:
        yield "Energy is from the GPU's own counter."
    if (known["covered_ns"] < 0).all():
        spans = dict.fromkeys(duration(f(known["energy_covered_ns"])) for f in (np.min, np.max))
        yield f"It is that of {' to '.join(spans)}."
    if summary.gpus_used > 1:
        total = "an estimated " * summary.energy_is_estimate() + formatting.energy(
            summary.energy_j()
        )
        yield f"The {summary.gpus_used:,} GPUs that had work took {total}."
    if partial := np.count_nonzero(known["energy_covered_ns"] < 0.9 * known["covered_ns"]):
        yield f"On {counted(int(partial), 'GPU')} its samples cover less than 90% of the time."


def _devices(summary: JobSummary, top: int | None, *, with_idle: bool) -> Section:
    rows = summary.tables["devices"].copy()
    if not with_idle and summary.gpus_used:
        rows = rows[rows["count"] > 0]
    if summary.hosts > 1:
        rows["name"] = [
            f"{host}{f':{index}' if index >= 0 else ''} {name}"
            for host, index, name in rows[["host", "nvml_index", "name"]].tolist()
        ]
    columns: list[Column] = [
        ("GPU", "device", str),
        ("Busy", "busy_ns", duration),
        ("Busy %", "busy_percent", percent),
        ("Comm.", "communication_ns", duration),
        *_if_any(rows, ("Unfinished", "unfinished_ns", duration)),
        ("Peak memory", "peak_memory_bytes", formatting.size),
        ("Energy", "energy_j", formatting.energy),
        _NAME,
    ]
    section = _section("GPUs", _in_own_order(rows, "device", top), columns, top)
    section.forms_of = lambda name: [name, name.replace("NVIDIA ", "")]
    section.is_name_minor = True
    if len(section.rows) < len(rows):
        section.title += f", the {top:,} busiest of {len(rows):,}"
        _add_spread(section, rows, columns, "GPUs")
    remarks = ["Comm. is communication kernels, which are not counted as busy."]
    remarks *= bool((rows["communication_ns"] > 0).any())
    if (rows["unfinished_ns"] > 0).any():
        remarks.append(
            "Unfinished is when a kernel that never finished may have run. It is not idle."
        )
    if (rows["peak_memory_bytes"] >= 0).any():
        remarks.append("Memory and energy are the whole GPU's.")
    section.remarks.append(" ".join([*remarks, *_energy_remarks(summary, rows)]))
    return section


def _add_spread(section: Section, rows: Table, columns: Sequence[Column], noun: str) -> None:
    """Rows for the least, mean and most of each figure, over the rows that are left out too."""
    section.remarks.clear()
    rows = rows[rows["count"] > 0]
    if len(rows) < 2:
        return
    known = [(spell, rows[key][rows[key] >= 0]) for _, key, spell in columns[1:-1]]
    for label, reduce in ("least", np.min), ("mean", np.mean), ("most", np.max):
        cells = [spell(reduce(values) if len(values) else -1) for spell, values in known]
        section.rows.append([label, *cells, f"of {len(rows):,} {noun}"])


def _process_name(row: Any, summary: JobSummary) -> str:
    host = row["host"] if summary.hosts > 1 else None
    pid = f"pid {row['pid']}" if row["pid"] >= 0 else None
    command = row["command"] if row["rank"] < 0 else None
    state = None if row["ended_cleanly"] else "CUT SHORT"
    return " ".join(filter(None, [state, host, pid, command]))


def _cut_short(rows: Table) -> Iterator[str]:
    if len(rows := rows[~rows["ended_cleanly"]]):
        named = rows["name"][np.argsort(rows["process"])][:_MOST_NAMED]
        more = f" and {len(rows) - len(named):,} more" if len(rows) > len(named) else ""
        yield f"Cut short: {', '.join(named)}{more}."


def _processes(summary: JobSummary, top: int | None) -> Section:
    rows = _in_own_order(summary.tables["processes"], "process", top).copy()
    rows["name"] = [_process_name(row, summary) for row in rows]
    columns: list[Column] = [
        ("Rank", "rank", lambda rank: str(rank) if rank >= 0 else MISSING),
        ("Computing", "computing_ns", duration),
        ("Comm.", "communication_ns", duration),
        ("Copies", "copy_ns", duration),
        ("Launches", "count", number),
        ("Before CUDA", "before_cuda_ns", duration),
        ("Process", "name", str),
    ]
    section = _section("Processes (GPU time)", rows, columns, top)
    section.is_name_minor = True
    if len(section.rows) < len(rows):
        section.title += f", the {top:,} of {len(rows):,} that computed longest"
        _add_spread(section, rows, columns, "with work")
        section.remarks += _cut_short(summary.tables["processes"])
    return section


def _unfinished(summary: JobSummary, top: int | None) -> Section:
    columns: list[Column] = [("Count", "count", number), ("Processes", "processes", number), _NAME]
    title = "Unfinished kernels (their time is in no table)"
    section = _section(title, summary.tables["unfinished"], columns, top)
    section.forms_of = shortening.cpp_forms
    return section


def sections(summary: JobSummary, top: int | None) -> Iterator[Section]:
    """Of the tables that the summary has, those with rows."""
    is_alone = len(summary.tables) == 1
    tables = summary.tables
    makers: list[tuple[str, Callable[[], Section]]] = [
        ("functions", lambda: code.by_code(summary, "functions", top)),
        ("lines", lambda: code.by_code(summary, "lines", top)),
        ("files", lambda: code.by_code(summary, "files", top)),
        ("tree", lambda: code.tree(summary, top)),
        ("kernels", lambda: _kernels(summary, top)),
        ("kernels", lambda: hardware.counters(tables["kernels"], "kernel", top)),
        ("cuda_lines", lambda: hardware.cuda_lines(tables["cuda_lines"], top)),
        ("copies", lambda: _copies(summary, top)),
        ("api", lambda: _api(summary, top)),
        ("ranges", lambda: _ranges(summary, top)),
        ("ranges", lambda: hardware.counters(tables["ranges"], "range", top)),
        ("devices", lambda: _devices(summary, top, with_idle=is_alone)),
        ("samples", lambda: sampled.section(summary, top)),
        ("processes", lambda: _processes(summary, top)),
        ("unfinished", lambda: _unfinished(summary, top)),
    ]
    for table, make in makers:
        if len(tables.get(table, ())) and (section := make()).rows:
            yield section
