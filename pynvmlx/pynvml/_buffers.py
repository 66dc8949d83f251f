"""Calls that return their results in a buffer."""

from __future__ import annotations

import ctypes
from ctypes import c_uint

from pynvmlx.pynvml._calls import NO_BUFFER, attempt, call
from pynvmlx.pynvml._errors import NVMLError
from pynvmlx.pynvml._header import NVML_ERROR_INSUFFICIENT_SIZE, NVML_SUCCESS
from pynvmlx.pynvml._structure import referent

TYPE_CHECKING = False  # The typing module is slow to import.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_ATTEMPTS = 8  # A list may grow between one call and the next.
_MOST_ITEMS = 2**20


def listed(kind: Any, query: Callable[[c_uint, Any], int], room: int = 0) -> list[Any]:
    """A list whose length the driver reports. `query(count, items)` returns its status."""
    for _ in range(_ATTEMPTS):
        count, items = c_uint(room), (kind * room)()
        status = query(count, items if room else NO_BUFFER)
        if status == NVML_SUCCESS and count.value <= room:
            return list(items[: count.value])
        if status not in (NVML_SUCCESS, NVML_ERROR_INSUFFICIENT_SIZE):
            raise NVMLError(status)
        room = 2 * max(count.value, room) if room else max(count.value, 1)
    raise NVMLError(NVML_ERROR_INSUFFICIENT_SIZE)


def list_of(kind: Any, name: str, *arguments: object, room: int = 0) -> list[Any]:
    """Read a list from a function whose last two parameters are the count and the items."""
    return listed(kind, lambda count, items: attempt(name, *arguments, count, items), room)


def list_inside(
    kind: Any, name: str, device: object, request: Any, count_field: str, items_field: str
) -> list[Any]:
    """Read a list from a function that takes the count and the items as fields of a struct."""

    def query(count: c_uint, items: Any) -> int:
        setattr(request, count_field, count.value)
        setattr(request, items_field, None if items is NO_BUFFER else items)
        status = attempt(name, device, request)
        count.value = getattr(request, count_field)
        return status

    return listed(kind, query)


def list_into(kind: Any, name: str, owner: object, profile: int, items: Any, count: Any) -> int:
    """Read a MIG list. The driver ignores the array's size, so it gets a large one of ours."""
    length = referent(count, c_uint)
    found = (kind * 1024)()
    call(name, owner, profile, NO_BUFFER if items is None else found, length)
    if items is None:
        return NVML_SUCCESS
    # For a bare pointer, only the caller knows the size of the array.
    is_bare = isinstance(items, ctypes._Pointer) and items._type_ is kind and bool(items)
    target = items if is_bare else referent(items)
    if isinstance(target, kind):
        target = (kind * 1).from_buffer(target)
    if getattr(target, "_type_", None) is not kind:
        raise TypeError(f"Expected an array of {kind.__name__}, not {items!r}")
    if not is_bare and length.value > len(target):
        raise NVMLError(NVML_ERROR_INSUFFICIENT_SIZE)
    for n in range(length.value):
        target[n] = found[n]
    return NVML_SUCCESS


def array(kind: Any, length: int) -> Any:
    if not 0 <= length <= _MOST_ITEMS:
        raise ValueError(f"A size must be from 0 to {_MOST_ITEMS}, not {length!r}")
    return (kind * length)()


def outputs(name: str, arguments: tuple[object, ...], *given: tuple[Any, Any]) -> list[Any] | None:
    """Call a function with outputs, each given as its type and the caller's value or None.

    Returns them, or None if the caller passed references, and so has the answers already.
    """
    made = [kind() if passed is None else passed for kind, passed in given]
    call(name, *arguments, *made)
    return (
        made if all(type(one) is kind for one, (kind, _) in zip(made, given, strict=True)) else None
    )


def numbers(name: str, arguments: tuple[object, ...], kind: Any, shape: Any, *given: Any) -> Any:
    """As `outputs`, but return one integer, several as a `shape`, or else NVML_SUCCESS."""
    made = outputs(name, arguments, *((kind, passed) for passed in given))
    if made is None:
        return NVML_SUCCESS
    return made[0].value if len(made) == 1 else shape(one.value for one in made)
