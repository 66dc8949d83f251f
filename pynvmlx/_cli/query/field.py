"""What a field is made of: the queries behind it, and how their answers are written."""

from collections.abc import Callable
from typing import Any, NamedTuple

NOT_AVAILABLE = "[N/A]"


class Call(NamedTuple):
    """`function(device, *arguments)`. One that is fixed is made only until it has answered."""

    function: Callable[..., Any]
    arguments: tuple[int, ...] = ()
    is_fixed: bool = False


class FieldValue(NamedTuple):
    """An item of nvmlDeviceGetFieldValues. All those of a row are asked for in one call."""

    id: int
    scope: int = 0


Query = Call | FieldValue

Show = Callable[..., object]
"""From the answers of a field's queries to what is printed, or to None if they do not hold it."""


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
