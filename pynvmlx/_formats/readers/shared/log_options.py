"""Check the arguments of `load` that are about CSV logs."""

import datetime
import re
from collections.abc import Iterable
from typing import Any

from pynvmlx._formats.readers.shared.request import LogOptions


def _columns(columns: Any) -> tuple[str, ...]:
    from pynvmlx._formats.readers.smi import fields

    names = columns.split(",") if isinstance(columns, str) else columns
    listed: tuple[Any, ...] = tuple(names) if isinstance(names, Iterable) else (None,)
    for name in listed:
        if not isinstance(name, str):
            raise TypeError(f"columns must be names of nvidia-smi's fields, not {columns!r}")
        if name.strip() and not fields.find(name):
            raise ValueError(
                f"{name.strip()!r} in columns is not a field of nvidia-smi. Give what followed "
                "--query-gpu=, with an empty name for a column to leave out."
            )
    if not any(name.strip() for name in listed):
        raise ValueError("columns is empty; give what followed --query-gpu=")
    return listed


def fixed_zone(text: str) -> datetime.tzinfo | None:
    """Parse "UTC" or an offset such as +09:00. Return None for anything else."""
    match = re.fullmatch(r"(?:UTC|GMT|Z|)(?:([-+])([01]?[0-9])(?::?([0-5][0-9]))?)?", text.upper())
    if not (text and match):
        return None
    offset = datetime.timedelta(hours=int(match[2] or 0), minutes=int(match[3] or 0))
    return datetime.timezone(-offset if match[1] == "-" else offset)


def _zone(timezone: Any) -> datetime.tzinfo:
    if isinstance(timezone, datetime.tzinfo):
        return timezone
    if not isinstance(timezone, str):
        raise TypeError(f"timezone must be a name or a datetime.tzinfo, not {timezone!r}")
    import zoneinfo

    try:
        return fixed_zone(timezone) or zoneinfo.ZoneInfo(timezone)
    except (KeyError, ValueError, OSError):
        raise ValueError(
            f"The time zone {timezone!r} is not known here. Give UTC, an offset such as +09:00, or "
            "a name such as Asia/Tokyo, which on Windows needs `pip install tzdata`."
        ) from None


def log_options(columns: Any, timezone: Any, day_first: Any) -> LogOptions:
    if day_first is not None and not isinstance(day_first, bool):
        raise TypeError(f"day_first must be True, False or None, not {day_first!r}")
    return LogOptions(
        None if columns is None else _columns(columns),
        None if timezone is None else _zone(timezone),
        day_first,
    )
