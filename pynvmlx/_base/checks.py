"""Checks of the arguments that several public functions share."""

import difflib
import math
import numbers
import operator
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

# Longer than anything runs, and still far from overflowing when added to a time.
FOREVER_NS = 2**61

_SLOWEST_HZ, _FASTEST_HZ, _FASTEST_COUNTERS_HZ = 1 / 60, 10_000, 100_000


def real(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    return float(value)


def nanoseconds(name: str, seconds: Any, *, allow_zero: bool = False) -> int:
    """Convert a duration in seconds. Infinity becomes `FOREVER_NS`."""
    value = real(name, seconds)
    if not (value > 0 or (allow_zero and value == 0)):
        least = "0 or more" if allow_zero else "more than 0"
        raise ValueError(f"{name} must be {least} seconds, not {seconds!r}")
    return math.ceil(round(min(value * 1e9, FOREVER_NS), 3))


def sampling_rate(hz: Any, name: str = "hz", *, in_bursts: bool = False) -> float:
    rate, fastest = real(name, hz), _FASTEST_COUNTERS_HZ if in_bursts else _FASTEST_HZ
    if not _SLOWEST_HZ <= rate <= fastest:
        raise ValueError(f"{name} must be from 1/60 (once a minute) to {fastest}, not {hz!r}")
    return rate


def count(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value!r}")
    return operator.index(value)


def byte_limit(max_bytes: Any, name: str = "max_bytes") -> int:
    least = 4096
    if isinstance(max_bytes, float) and max_bytes.is_integer():
        max_bytes = int(max_bytes)
    try:
        value = operator.index(max_bytes)
    except TypeError:
        raise TypeError(f"{name} must be a whole number, not {max_bytes!r}") from None
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {max_bytes!r}")
    return min(value, 2**62)


def path(value: Any) -> Path:
    if not isinstance(value, str | bytes | os.PathLike):
        raise TypeError(f"path must be a file's or a folder's name, not {value!r}")
    if not os.fspath(value):
        raise ValueError("path is empty")
    return Path(os.fsdecode(value))


def one_of(what: str, value: Any, known: Collection[str]) -> str:
    """Return `value` if it is known. Otherwise raise, suggesting the nearest known name."""
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a string, not {value!r}")
    if value in known:
        return value
    nearest = difflib.get_close_matches(value.lower(), known, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    raise ValueError(f"Unknown {what} {value!r}.{hint} The choices are: {', '.join(known)}.")
