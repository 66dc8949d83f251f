"""A field consists of NVML queries and a function that formats their results."""

from collections.abc import Callable
from typing import Any, NamedTuple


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


class Field:
    def __init__(
        self,
        names: str,
        description: str,
        queries: Query | list[Query],
        show: Show = str,
        unit: str = "",
        absent: str = "[N/A]",
    ) -> None:
        """`names` is the name that the header shows, and then its aliases."""
        self.name, *self.aliases = names.split()
        self.header = f"{self.name} [{unit}]" if unit else self.name
        self.queries = queries if isinstance(queries, list) else [queries]
        self.description, self.show, self.unit, self.absent = description, show, unit, absent
