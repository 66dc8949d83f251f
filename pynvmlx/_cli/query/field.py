"""A field consists of NVML queries and a function that formats their results."""

from collections.abc import Callable
from typing import Any, NamedTuple

NOT_AVAILABLE = "[N/A]"


class Call(NamedTuple):
    """The call `function(device, *arguments)`. A fixed call's first result is cached."""

    function: Callable[..., Any]
    arguments: tuple[int, ...] = ()
    is_fixed: bool = False


class FieldValue(NamedTuple):
    """An item of nvmlDeviceGetFieldValues. All items of a row are read in one call."""

    id: int
    scope: int = 0


Query = Call | FieldValue

Show = Callable[..., object]
"""Formats the results of a field's queries. It returns None if the value is not available."""


class Field(NamedTuple):
    name: str
    aliases: tuple[str, ...]
    description: str
    queries: tuple[Query, ...]
    show: Show
    unit: str
    absent: str

    @property
    def header(self) -> str:
        return f"{self.name} [{self.unit}]" if self.unit else self.name


def field(
    names: str,
    description: str,
    queries: Query | list[Query],
    show: Show = str,
    unit: str = "",
    absent: str = NOT_AVAILABLE,
) -> Field:
    """`names` is the name that the header shows, and then its aliases."""
    name, *aliases = names.split()
    several = tuple(queries) if isinstance(queries, list) else (queries,)
    return Field(name, tuple(aliases), description, several, show, unit, absent)
