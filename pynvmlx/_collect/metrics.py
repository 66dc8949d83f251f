"""List the metrics, and whether a GPU supports each."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

from pynvmlx._base import checks
from pynvmlx._base.errors import CUPTIError, LibraryNotFoundError
from pynvmlx._collect import device_selection
from pynvmlx._collect.devices import Device
from pynvmlx._native import metric_names, sampling


@dataclasses.dataclass(frozen=True)
class Metric:
    """One column that a sampler can record."""

    name: str
    unit: str
    source: str
    refresh_s: float
    """How often its value can change, as measured on an H100; 0 for every tick, NaN if unknown."""
    supported: bool
    description: str


def _nvml_metrics(gpus: Sequence[Device]) -> list[Metric]:
    support = [sampling.metric_support(gpu.uuid) for gpu in gpus]
    return [
        Metric(
            name,
            unit,
            "gpm" if name.startswith("gpm_") else "nvml",
            refresh_s,
            all(answers),
            description,
        )
        for (name, unit, refresh_s, _, description), *answers in zip(
            metric_names.NVML, *support, strict=True
        )
    ]


def _counter_support(gpu: Device) -> list[bool]:
    try:
        return sampling.counter_support(gpu.index)
    except (CUPTIError, LibraryNotFoundError):
        return [False] * len(metric_names.COUNTERS)


def _counter_metrics(gpus: Sequence[Device]) -> list[Metric]:
    support = map(_counter_support, gpus)
    return [
        Metric(name, unit, "counters", 0.0, all(answers), description)
        for (name, unit, description), *answers in zip(metric_names.COUNTERS, *support, strict=True)
    ]


def metrics(
    device: Any = 0, *, source: Literal["nvml", "gpm", "counters", "all"] = "nvml"
) -> list[Metric]:
    """The metrics of a source, and whether `device` supports each (all of them, if several).

    Asking about the hardware counters initialises CUDA. Where they are not permitted, none is
    supported, and while another process holds them it raises `ProfilerBusyError`.
    """
    checks.one_of("source", source, ("nvml", "gpm", "counters", "all"))
    gpus = device_selection.resolve(device)
    listed = [] if source == "counters" else _nvml_metrics(gpus)
    listed += _counter_metrics(gpus) if source in ("counters", "all") else []
    return [metric for metric in listed if source in (metric.source, "all")]
