"""What can be sampled."""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from pynvmlx._base import checks
from pynvmlx._base.errors import CUPTIError, LibraryNotFoundError
from pynvmlx._collect import device_selection
from pynvmlx._collect.devices import Device
from pynvmlx._native import sampling

_TABLE = sampling.metric_table()
_NAMES = [name for name, *_ in _TABLE]
_DEFAULTS = [name for name, _, _, is_default, _ in _TABLE if is_default]
#: What a trace or a recording samples by default. Its report needs joules and throttling too.
TRACE_DEFAULTS = (*_DEFAULTS, "energy", "clocks_event_reasons_active")
_COUNTER_TABLE = sampling.counter_table()
_COUNTERS = [name for name, *_ in _COUNTER_TABLE]
_ALL_COUNTERS = "counters"
_RAW = re.compile(r"[A-Za-z][\w.]*__[\w.]+", re.ASCII)

# nvidia-smi's other names for the same fields.
_ALIASES = {
    "clocks_current_sm": "clocks_sm",
    "clocks_current_memory": "clocks_mem",
    "clocks_throttle_reasons_active": "clocks_event_reasons_active",
}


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
        Metric(name, unit, "nvml", refresh_s, all(answers), description)
        for (name, unit, refresh_s, _, description), *answers in zip(_TABLE, *support, strict=True)
    ]


def _counter_support(gpu: Device) -> list[bool]:
    try:
        return sampling.counter_support(gpu.index)
    except (CUPTIError, LibraryNotFoundError):
        return [False] * len(_COUNTERS)


def _counter_metrics(gpus: Sequence[Device]) -> list[Metric]:
    support = map(_counter_support, gpus)
    return [
        Metric(name, unit, "counters", 0.0, all(answers), description)
        for (name, unit, description), *answers in zip(_COUNTER_TABLE, *support, strict=True)
    ]


def metrics(
    device: Any = 0, *, source: Literal["nvml", "counters", "all"] = "nvml"
) -> list[Metric]:
    """The metrics of a source, and whether `device` supports each (all of them, if several).

    Asking about the hardware counters initialises CUDA. Where they are not permitted, none is
    supported, and while another process holds them it raises `ProfilerBusyError`.
    """
    checks.one_of("source", source, ("nvml", "counters", "all"))
    gpus = device_selection.resolve(device)
    listed = [] if source == "counters" else _nvml_metrics(gpus)
    return listed if source == "nvml" else listed + _counter_metrics(gpus)


def is_counter(name: str) -> bool:
    return name == _ALL_COUNTERS or name in _COUNTERS or "__" in name


def _checked(name: Any) -> str:
    if isinstance(name, str):
        if _RAW.fullmatch(name := name.strip()):
            return str(name)  # Only the chip can tell whether it is known.
        name = name.replace(".", "_")
        name = _ALIASES.get(name, name)
    return checks.one_of("metric", name, [*_NAMES, *_COUNTERS, _ALL_COUNTERS])


def chosen(wanted: str | Iterable[str] | None) -> list[str]:
    """The names in a `metrics` argument, checked, with "counters" as it is."""
    if wanted is None:
        return list(_DEFAULTS)
    if isinstance(wanted, str):
        wanted = wanted.split(",")
    if not isinstance(wanted, Iterable):
        raise TypeError(f"metrics must be a name or a list of names, not {wanted!r}")
    if not (names := [_checked(name) for name in wanted]):
        raise ValueError("metrics is empty; name at least one, or pass None for the defaults")
    return names


def columns(wanted: str | Iterable[str] | None, gpus: Sequence[Device] = ()) -> list[str]:
    """The column names for a `metrics` argument, each once, in the order given.

    "counters" stands for those that any of the `gpus` has, or with none for all that have names.
    """
    names, counters = chosen(wanted), _COUNTERS
    if gpus and _ALL_COUNTERS in names:
        support = zip(_COUNTERS, *(sampling.counter_support(g.index) for g in gpus), strict=True)
        counters = [name for name, *answers in support if any(answers)] or _COUNTERS
    spread = (each for name in names for each in (counters if name == _ALL_COUNTERS else [name]))
    return list(dict.fromkeys(spread))
