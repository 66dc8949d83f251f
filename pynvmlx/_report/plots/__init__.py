"""Plots of samples and traces. Importing this package does not import matplotlib."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from pynvmlx._model import losses
from pynvmlx._model.tables import Table, Tables
from pynvmlx._report.clocks import HostClocks
from pynvmlx._report.plots import lanes, panels

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _require_matplotlib() -> None:
    try:
        import matplotlib  # noqa: F401
    except ImportError as error:
        raise ImportError("Plots need matplotlib: pip install matplotlib") from error


def plot(rows: Table, metrics: str | Sequence[str] | None = None) -> Figure:
    """Draw the rows of a `Sampler`, of `Trace.samples` or of `Trace.busy()`, with matplotlib.

    The panels share one axis, in seconds from the first row. NaN and missed ticks leave gaps.

    Args:
        metrics: The columns to draw. The default is all columns that have readings.
    """
    rows = panels.checked(rows)
    chosen, notes = panels.choose(rows, metrics)
    origin_ns = int(rows["time_ns"].min()) if len(rows) else 0
    origins = dict.fromkeys(np.unique(rows["device"]).tolist(), origin_ns)
    found = panels.of_rows(rows, chosen, origins)
    _require_matplotlib()
    from pynvmlx._report.plots import drawing

    return drawing.figure([], found, empty="No readings to plot", notes=notes)


def of_trace(tables: Tables, metrics: str | Sequence[str] | None = None) -> Figure:
    clocks = HostClocks(tables)
    samples, used = tables.rows["samples"], lanes.used_gpus(tables)
    if np.isin(samples["device"], used).any():  # Leave out the GPUs that had no work.
        samples = samples[np.isin(samples["device"], used)]
    of_gpus = lanes.origins_of(tables.rows["devices"], clocks)
    origins = {device: int(of_gpus[device]) for device in np.unique(samples["device"]).tolist()}
    chosen, notes = panels.choose(samples, metrics)
    found = panels.of_rows(samples, chosen, origins)
    _require_matplotlib()
    from pynvmlx._report.plots import drawing

    charts = lanes.work(tables, clocks), lanes.ranges(tables, clocks)
    shifted = f", with {len(clocks.shifts):,} of the hosts shifted to start with the first"
    lost = [f"{losses.describe(kind, count)}." for kind, count in tables.losses.items() if count]
    return drawing.figure(
        [chart for chart in charts if chart],
        found,
        length_s=max(clocks.span_ns, 0) / 1e9,
        empty="The trace holds no GPU work, ranges or readings",
        time_label="Time (s)" + (shifted if clocks.shifts else ""),
        notes=notes + lost,
    )
