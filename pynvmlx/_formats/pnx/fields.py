"""Read values from a file's JSON, and check their types and sizes."""

from collections.abc import Mapping
from typing import Any

from pynvmlx._base.errors import FormatError


def field(owner: Mapping[str, Any], key: str, kind: type, default: Any, *, bits: int = 64) -> Any:
    """Return `default` if the key is missing or null."""
    value = owner.get(key)
    if value is None:
        return default
    is_too_large = isinstance(value, int) and not -(1 << bits - 1) <= value < 1 << bits - 1
    if type(value) is not kind or is_too_large:
        raise FormatError(f"{key!r} has a value that the format does not allow")
    return value


def each(owner: Mapping[str, Any], key: str, kind: type) -> list[Any]:
    """Return a list of values of one type. It is empty if the key is missing."""
    values: list[Any] = field(owner, key, list, [])
    if not set(map(type, values)) <= {kind}:
        raise FormatError(f"{key!r} lists a value that the format does not allow")
    return values


def mapping(owner: Mapping[str, Any], key: str, kind: type) -> dict[str, Any]:
    values = field(owner, key, dict, {})
    return {name: field(values, name, kind, kind()) for name in values}
