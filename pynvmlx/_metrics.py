"""What can be sampled."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from pynvmlx import _arguments, _selection
from pynvmlx._native import sampling

_TABLE = sampling.metric_table()
_NAMES = [name for name, *_ in _TABLE]
_DEFAULTS = [name for name, _, _, is_default, _ in _TABLE if is_default]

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
    """How often its value can change, as measured on an H100; NaN if that is not known."""
    supported: bool
    description: str


def metrics(device: Any = 0) -> list[Metric]:
    """Every metric, and whether `device` supports it (all of them, if it names several)."""
    support = [sampling.metric_support(gpu.uuid) for gpu in _selection.resolve(device)]
    return [
        Metric(name, unit, "nvml", refresh_s, all(answers), description)
        for (name, unit, refresh_s, _, description), *answers in zip(_TABLE, *support, strict=True)
    ]


def columns(wanted: str | Iterable[str] | None) -> list[str]:
    """The column names for a `metrics` argument, each once, in the order given."""
    if wanted is None:
        return list(_DEFAULTS)
    if isinstance(wanted, str):
        wanted = wanted.split(",")
    if not isinstance(wanted, Iterable):
        raise TypeError(f"metrics must be a name or a list of names, not {wanted!r}")
    names = []
    for name in wanted:
        if isinstance(name, str):
            name = name.strip().replace(".", "_")
            name = _ALIASES.get(name, name)
        names.append(_arguments.one_of("metric", name, _NAMES))
    if not names:
        raise ValueError("metrics is empty; name at least one, or pass None for the defaults")
    return list(dict.fromkeys(names))
