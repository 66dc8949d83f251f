"""The names of the metrics that the core can sample, and the check of a `metrics` argument."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from pynvmlx._base import checks
from pynvmlx._native import sampling

NVML = sampling.metric_table()
_NAMES = [name for name, *_ in NVML]
_DEFAULTS = [name for name, _, _, is_default, _ in NVML if is_default]
#: What a trace or a recording samples by default. Its report needs joules and throttling too.
TRACE_DEFAULTS = (*_DEFAULTS, "energy", "clocks_event_reasons_active")
COUNTERS = sampling.counter_table()
_COUNTER_NAMES = [name for name, *_ in COUNTERS]
_ALL_COUNTERS = "counters"
_RAW = re.compile(r"[A-Za-z][\w.]*__[\w.]+", re.ASCII)

# nvidia-smi's other names for the same fields.
_ALIASES = {
    "clocks_current_sm": "clocks_sm",
    "clocks_current_memory": "clocks_mem",
    "clocks_throttle_reasons_active": "clocks_event_reasons_active",
    "enforced_power_limit": "power_limit",
    "ecc_errors_corrected_volatile_total": "ecc_errors_corrected",
    "ecc_errors_uncorrected_volatile_total": "ecc_errors_uncorrected",
}


def is_counter(name: str) -> bool:
    return name == _ALL_COUNTERS or name in _COUNTER_NAMES or "__" in name


def _checked(name: Any) -> str:
    if isinstance(name, str):
        if _RAW.fullmatch(name := name.strip()):
            return str(name)  # Only the chip can tell whether it is known.
        name = name.replace(".", "_")
        name = _ALIASES.get(name, name)
    return checks.one_of("metric", name, [*_NAMES, *_COUNTER_NAMES, _ALL_COUNTERS])


def listed(wanted: str | Iterable[str] | None, defaults: Sequence[str] = _DEFAULTS) -> list[str]:
    """The names in a `metrics` argument, unchecked. If any begins with +, the defaults lead."""
    if wanted is None:
        return list(defaults)
    if isinstance(wanted, str):
        wanted = wanted.split(",")
    if not isinstance(wanted, Iterable):
        raise TypeError(f"metrics must be a name or a list of names, not {wanted!r}")
    names = [name.strip() if isinstance(name, str) else name for name in wanted]
    plain = [name.removeprefix("+") if isinstance(name, str) else name for name in names]
    return names if plain == names else [*defaults, *plain]


def chosen(wanted: str | Iterable[str] | None) -> list[str]:
    """The names in a `metrics` argument, checked, with "counters" as it is."""
    if not (names := [_checked(name) for name in listed(wanted)]):
        raise ValueError("metrics is empty; name at least one, or pass None for the defaults")
    return names


def columns(wanted: str | Iterable[str] | None, gpus: Sequence[int] = ()) -> list[str]:
    """The column names for a `metrics` argument, each once, in the order given.

    "counters" means those that any of the `gpus` has. With no GPUs it means all named counters.
    """
    names, counters = chosen(wanted), _COUNTER_NAMES
    if gpus and _ALL_COUNTERS in names:
        support = zip(_COUNTER_NAMES, *(sampling.counter_support(gpu) for gpu in gpus), strict=True)
        counters = [name for name, *answers in support if any(answers)] or _COUNTER_NAMES
    spread = (each for name in names for each in (counters if name == _ALL_COUNTERS else [name]))
    return list(dict.fromkeys(spread))
