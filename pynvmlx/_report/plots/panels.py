"""Choose the metrics to plot, group them into panels, and scale their units."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pynvmlx._analysis.downsampling import Extent, Floats, Readings
from pynvmlx._base import checks
from pynvmlx._base.formatting import printable
from pynvmlx._model import samples
from pynvmlx._model.arrays import groups
from pynvmlx._model.tables import Table

_BUSY_METRICS = ("busy", "communication")
_UNITS = samples.UNITS | dict.fromkeys(_BUSY_METRICS, "%")
#: The multiples of each unit, and the factor between them.
_MULTIPLES = {
    "B": (("B", "KiB", "MiB", "GiB", "TiB"), 1024),
    "B/s": (("B/s", "kB/s", "MB/s", "GB/s", "TB/s"), 1000),
    "J": (("J", "kJ", "MJ", "GJ"), 1000),
}
#: An nvidia-smi log may have a hundred columns, which is too many to plot by default.
_MAX_DEFAULT_METRICS = 12
_WANTED_ROWS = "the rows of a Sampler, of Trace.samples or of Trace.busy()"


class Curve(NamedTuple):
    label: str
    #: A GPU has the same colour in every panel.
    colour: int
    readings: Readings


class Panel(NamedTuple):
    title: str
    unit: str
    #: Divide a reading by this to get the panel's unit.
    size: float
    #: The min and max, in the panel's unit. Both are NaN if there is no reading.
    low: float
    high: float
    curves: list[Curve]


def checked(rows: Any) -> Table:
    if hasattr(rows, "to_records"):  # This is a pandas DataFrame.
        rows = rows.to_records(index=False)
    if not isinstance(rows, np.ndarray):
        hint = " A Trace has a plot() of its own." * hasattr(rows, "kernels")
        raise TypeError(f"rows must be {_WANTED_ROWS}, not a {type(rows).__name__}.{hint}")
    kinds = {name: rows.dtype[name].kind for name in rows.dtype.names or ()}
    if rows.ndim != 1 or any(kinds.get(name) not in ("i", "u") for name in ("time_ns", "device")):
        raise ValueError(
            f"rows must be {_WANTED_ROWS}: one dimension, with the integers time_ns and device"
        )
    return rows


def _default_metrics(rows: Table, known: list[str]) -> tuple[list[str], list[str]]:
    found = [name for name in known if np.isfinite(rows[name]).any()]
    redundant = ("memory_free", "memory_total") if "memory_used" in found else ()
    found = [name for name in found if name not in redundant]
    if len(found) <= _MAX_DEFAULT_METRICS:
        return found, []
    kept = [name for name in found if name in _UNITS] or found[:_MAX_DEFAULT_METRICS]
    if len(kept) == len(found):
        return found, []
    return kept, [f"{len(kept)} of {len(found):,} metrics are shown. metrics= chooses others."]


def choose(rows: Table, metrics: Any) -> tuple[list[str], list[str]]:
    """Return the metrics to draw, and a note if some were left out."""
    known = [name for name in samples.metrics_of(rows) if rows.dtype[name].kind in "fiub"]
    if metrics is None:
        return _default_metrics(rows, known)
    if not isinstance(metrics, Iterable) or isinstance(metrics, bytes):
        raise TypeError(f"metrics must be a name or a list of names, not {metrics!r}")
    chosen: list[str] = []
    for name in metrics.split(",") if isinstance(metrics, str) else metrics:
        if not known:
            raise ValueError(f"Cannot plot {name!r}: no metric was sampled. trace(hz=...) samples.")
        if isinstance(name, str) and (name := name.strip()) not in known:
            name = name if "__" in name else name.replace(".", "_")
        counters = samples.counters_of(rows) if name == "counters" else ()
        chosen += counters or [checks.one_of("metric", name, known)]
    return list(dict.fromkeys(chosen)), []


def _panel_key(metric: str) -> tuple[str, str]:
    """Metrics with the same unit share a panel, unless their scales may be very different."""
    unit = _UNITS.get(metric) or samples.unit_of(metric)
    if unit == "B/s":
        return unit, metric.partition("_")[0]
    return unit, metric if unit in ("", "B") else ""


def _extent(metric: str, rows: Table) -> Extent:
    if metric in _BUSY_METRICS:
        return "after"
    return "before" if metric in samples.counters_of(rows) else "moment"


class _Gpu:
    def __init__(self, rows: Table, origin_ns: int) -> None:
        times = rows["time_ns"].astype(np.int64)
        if (times[1:] < times[:-1]).any():
            order = np.argsort(times, kind="stable")
            rows, times = rows[order], times[order]
        self.rows = rows
        self.times: Floats = (times - origin_ns) / 1e9
        self.is_first = np.append(True, samples.interval_starts(rows)[1:] > times[:-1])

    def readings(self, metric: str) -> Readings:
        values = self.rows[metric].astype(np.float64)
        return Readings(self.times, values, self.is_first, _extent(metric, self.rows))


def _panel(title: str, metric: str, curves: list[Curve]) -> Panel:
    known = [curve.readings for curve in curves if len(curve.readings)]
    low = min((readings.least for readings in known), default=np.nan)
    high = max((readings.most for readings in known), default=np.nan)
    unit = _UNITS.get(metric) or samples.unit_of(metric)
    units, step = _MULTIPLES.get(unit, ((unit,), 1))
    power = 0
    while high >= step ** (power + 1) and power + 1 < len(units):
        power += 1
    size = step**power
    return Panel(printable(title), units[power], size, low / size, high / size, curves)


def of_rows(rows: Table, chosen: Sequence[str], origins: Mapping[int, int]) -> list[Panel]:
    """With one GPU, draw a line for each metric. With several, draw a panel for each metric."""
    members = groups(rows["device"]) if chosen else ()
    gpus = {device: _Gpu(rows[own], origins[device]) for device, own in members}

    def on_each_gpu(metric: str) -> list[Curve]:
        return [Curve(f"GPU {d}", n, gpus[d].readings(metric)) for n, d in enumerate(gpus)]

    if len(gpus) != 1:
        return [_panel(metric, metric, on_each_gpu(metric)) for metric in chosen]
    (gpu,) = gpus.values()
    kinds: dict[tuple[str, str], list[str]] = {}
    for metric in chosen:
        kinds.setdefault(_panel_key(metric), []).append(metric)
    return [
        _panel(
            names[0] if len(names) == 1 else "",
            names[0],
            [Curve(printable(metric), n, gpu.readings(metric)) for n, metric in enumerate(names)],
        )
        for names in kinds.values()
    ]
