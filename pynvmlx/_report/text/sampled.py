"""The terminal report's table of sampled metrics."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pynvmlx._analysis.summary.energy import MEAN_POWERS, POWERS
from pynvmlx._analysis.summary.job import JobSummary
from pynvmlx._base.formatting import MISSING, counted, printable
from pynvmlx._model.tables import Table
from pynvmlx._report.text.columns import COUNTERS, FORMATS
from pynvmlx._report.text.layout import Section


class _Metric(NamedTuple):
    header: str
    label: str
    to_text: Callable[[float], str]


def _in(unit: str, size: int = 1) -> Callable[[float], str]:
    return lambda value: f"{value / size:,.0f} {unit}"


_NVML = {
    "utilization_gpu": _Metric("GPU util.", "GPU utilization", _in("%")),
    "utilization_memory": _Metric("Mem. util.", "Memory controller utilization", _in("%")),
    "memory_used": _Metric("Memory", "Memory used", _in("MiB", 2**20)),
    **dict.fromkeys(MEAN_POWERS, _Metric("Power", "Power", _in("W"))),
    "power_draw_instant": _Metric("Inst. power", "Instant power", _in("W")),
    "temperature_gpu": _Metric("Temp.", "Temperature", _in("C")),
    "clocks_sm": _Metric("SM clock", "SM clock", _in("MHz")),
}
_COUNTERS = {each.key: _Metric(each.heading, each.about, FORMATS[each.unit]) for each in COUNTERS}


def _shown(rows: Table) -> Iterator[tuple[_Metric, Table]]:
    """Yield each metric with its rows. Of the power metrics, yield the first with few gaps."""
    own = {name: rows[rows["metric"] == name] for name in dict.fromkeys(rows["metric"].tolist())}
    counts = {name: own[name]["count"].sum() for name in POWERS if name in own}
    power = next((name for name in counts if counts[name] >= 0.9 * max(counts.values())), None)
    for name, metric in _NVML.items():
        if name in own and (name not in POWERS or name == power):
            yield metric, own[name]
    for name, read in own.items():
        if read["count"].any() and (name in _COUNTERS or "__" in name):
            raw = _Metric(printable(name, "ascii"), name, "{:.4g}".format)
            yield _COUNTERS.get(name, raw), read


def _formatted(metric: _Metric, values: Sequence[float]) -> list[str]:
    return [MISSING if np.isnan(value) else metric.to_text(value) for value in values]


def _by_metric(title: str, shown: list[tuple[_Metric, Table]]) -> Section:
    cells: list[Sequence[str]] = [
        [*_formatted(metric, own[["mean", "min", "max"]][0].tolist()), metric.label]
        for metric, own in shown
    ]
    return Section(title, ["Mean", "Min", "Max", "Metric"], cells)


def _by_gpu(title: str, shown: list[tuple[_Metric, Table]], top: int | None) -> Section:
    """A mean over GPUs would hide one that is idle, so each has a row."""
    first, gpus = shown[0]
    chosen, remarks = np.arange(len(gpus)), []
    if top is not None and len(gpus) > top:
        order = np.argsort(np.nan_to_num(gpus["mean"], nan=-1), kind="stable")
        chosen = np.sort(np.delete(order, slice(top // 2, len(gpus) - (top + 1) // 2)))
        rest = "between these" if top > 1 else "no higher"
        remarks.append(f"And {len(gpus) - top:,} more, whose {first.label} is {rest}.")
    columns = [
        _formatted(
            m, [*own["mean"][chosen], np.fmin.reduce(own["min"]), np.fmax.reduce(own["max"])]
        )
        for m, own in shown
    ]
    names = [f"GPU {device}" for device in gpus["device"][chosen]]
    cells = zip(*columns, [*names, "min of all GPUs", "max of all GPUs"], strict=True)
    headers = [*(metric.header for metric, _ in shown), "Mean on"]
    return Section(title, headers, list(cells), remarks)


def section(summary: JobSummary, top: int | None) -> Section:
    rows, devices = summary.tables["samples"], summary.tables["devices"]
    if summary.gpus_used:
        rows = rows[np.isin(rows["device"], devices["device"][devices["count"] > 0])]
    sampled, shown = np.unique(rows["device"]).tolist(), list(_shown(rows))
    count = sum(int(rows["count"][rows["device"] == device].max()) for device in sampled)
    whose = f"GPU {sampled[0]}" if len(sampled) == 1 else counted(len(sampled), "GPU")
    title = f"Sampled metrics ({counted(count, 'sample')} of {whose})"
    return _by_gpu(title, shown, top) if shown and len(sampled) > 1 else _by_metric(title, shown)
