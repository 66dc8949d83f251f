"""A trace as tables on a terminal."""

from collections.abc import Iterable, Sequence

import numpy as np
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from pynvmlx import _losses, _tables
from pynvmlx._trace import Trace

_MOST_ROWS = 15

# The metric, what to call it, its unit, and how many of the column's units make one.
_SHOWN_METRICS = (
    ("utilization_gpu", "GPU utilization", "%", 1),
    ("utilization_memory", "Memory utilization", "%", 1),
    ("memory_used", "Memory used", "MiB", 2**20),
    ("power_draw_instant", "Power", "W", 1),
    ("temperature_gpu", "Temperature", "C", 1),
    ("clocks_sm", "SM clock", "MHz", 1),
)


def as_text(name: str) -> Text:
    """Neither rich's markup nor a terminal's escapes mean anything in it."""
    return Text("".join(c if c.isprintable() else ascii(c)[1:-1] for c in name))


def duration(nanoseconds: float) -> str:
    for unit, size in ("s", 1e9), ("ms", 1e6), ("us", 1e3):
        if nanoseconds >= size:
            return f"{nanoseconds / size:.2f} {unit}"
    return f"{nanoseconds:.0f} ns"


def _print_table(
    console: Console, headers: Sequence[str], rows: Iterable[Sequence[str]], *, title: str
) -> None:
    """Numbers first and whole; the name last, cut to fit."""
    rows = list(rows)
    if not rows:
        return
    grid = Grid(box=None, pad_edge=False, header_style="dim")
    widths = [max(len(row[i]) for row in [headers, *rows]) for i in range(len(headers) - 1)]
    for header in headers[:-1]:
        grid.add_column(header, justify="right", no_wrap=True)
    room = max(console.width - sum(widths) - 2 * len(widths), 8)
    grid.add_column(headers[-1], no_wrap=True, overflow="ellipsis", max_width=room)
    for row in rows[:_MOST_ROWS]:
        grid.add_row(*map(as_text, row))
    console.print(Text(f"\n{title}", style="bold"), grid, sep="\n")
    if len(rows) > _MOST_ROWS:
        console.print(f"and {len(rows) - _MOST_ROWS:,} more")


def _kernel_rows(trace: Trace) -> Iterable[Sequence[str]]:
    for row in trace.summary("kernel"):
        times = [duration(row[f"{key}_ns"]) for key in ("median", "min", "max")]
        total = duration(row["total_ns"])
        yield f"{row['share']:.1f}%", total, f"{row['count']:,}", *times, row["name"]


def _copy_rows(trace: Trace) -> Iterable[Sequence[str]]:
    words = dict(enumerate(_tables.LABELS["direction"], 1))
    for direction in np.unique(trace.memcpys["direction"]):
        copies = trace.memcpys[trace.memcpys["direction"] == direction]
        total, size = (copies["end_ns"] - copies["start_ns"]).sum(), copies["bytes"].sum()
        rate = f"{size / total:.1f} GB/s" if total else "n/a"
        name = words.get(direction, "unknown").replace("_", " ")
        yield duration(total), f"{len(copies):,}", f"{size / 2**20:,.1f} MiB", rate, name


def _range_rows(trace: Trace) -> Iterable[Sequence[str]]:
    for row in trace.summary("range"):
        counts = f"{row['count']:,}", f"{row['launches']:,}"
        yield duration(row["total_ns"]), duration(row["wall_ns"]), *counts, row["name"]


def _sample_rows(trace: Trace) -> Iterable[Sequence[str]]:
    for device in np.unique(trace.samples["device"]):
        samples = trace.samples[trace.samples["device"] == device]
        for metric, name, unit, size in _SHOWN_METRICS:
            if metric not in (samples.dtype.names or ()):
                continue
            values = samples[metric][~np.isnan(samples[metric])] / size
            figures = (values.mean(), values.min(), values.max()) if len(values) else ()
            cells = [f"{figure:,.0f} {unit}" for figure in figures] or ["n/a"] * 3
            yield str(device), *cells, name


def print_summary(trace: Trace, console: Console) -> None:
    whole = trace.busy(hz=1e-9)  # One interval, as long as the trace.
    for row in whole:
        name = trace.devices["name"][row["device"]]
        console.print(
            as_text(f"GPU {row['device']}, {name}: kernels ran {row['busy']:.1f}% of the time")
        )
    kernel_headers = "Share", "Total", "Calls", "Median", "Least", "Most", "Name"
    _print_table(console, kernel_headers, _kernel_rows(trace), title="Kernels")
    copy_headers = "Total", "Calls", "Size", "Rate", "Direction"
    _print_table(console, copy_headers, _copy_rows(trace), title="Copies")
    range_headers = "GPU time", "Wall time", "Count", "Launches", "Name"
    _print_table(console, range_headers, _range_rows(trace), title="Ranges")
    sample_headers = "GPU", "Mean", "Least", "Most", "Metric"
    title = f"Samples ({len(trace.samples):,})"
    _print_table(console, sample_headers, _sample_rows(trace), title=title)
    losses = [_losses.describe(kind, count) for kind, count in trace.losses.items() if count]
    console.print("\nLosses: " + ("; ".join(losses) or "none"))
