"""Turn a list of Kineto's events of one table into columns. A malformed event raises an error."""

import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import UNSET

from pynvmlx._formats.readers.chrome import kineto_events
from pynvmlx._formats.readers.chrome.events import as_int, identifier, memory_kind, nanoseconds
from pynvmlx._formats.readers.chrome.kineto_events import Event, arguments
from pynvmlx._model.arrays import Integers

#: A column is an array, or the value of all its rows.
Columns = list[Integers | int]

_DIRECTIONS = "HtoD DtoH HtoA AtoH AtoA AtoD DtoA DtoD HtoH PtoP"
_COPY = re.compile(r"Memcpy (\w+)(?: \((.*) -> (.*)\))?")
_ZEROS = bytes.maketrans(b"123456789", b"000000000")


def integers(values: Sequence[Any]) -> Integers:
    try:
        return np.fromiter(values, np.int64, len(values))
    except ValueError:
        return np.fromiter(map(as_int, values), np.int64, len(values))


def _identifiers(values: list[Any]) -> Integers | int:
    if values.count(values[0]) == len(values):
        return identifier(values[0])
    known = {value: identifier(value) for value in set(values)}
    return integers([known[value] for value in values])


def _times(values: list[Any]) -> Integers:
    """Kineto writes three decimals, and such numbers are all converted in one call."""
    if type(values[0]) is str and set(map(type, values)) == {str}:
        text = ",".join([*values, ""]).encode(errors="replace")
        shape = text.translate(_ZEROS)
        is_plain = shape.count(b"0.000,") == len(values) and b"0" * 16 not in shape
        if is_plain and shape.translate(None, b"0") == b".," * len(values):
            return np.fromstring(text.replace(b".", b"")[:-1], np.int64, sep=",")
    return integers(list(map(nanoseconds, values)))


def _span(events: list[Event]) -> Columns:
    return [_times([event.ts for event in events]), _times([event.dur for event in events])]


def on_host(events: list[Event], name_ids: Integers) -> Columns:
    pids, threads = [event.pid for event in events], [event.tid for event in events]
    return [*_span(events), _identifiers(pids), _identifiers(threads), name_ids]


def calls(events: list[Event], name_ids: Integers) -> Columns:
    correlations = [each.correlation for each in arguments(events, kineto_events.CALLS)]
    return [*on_host(events, name_ids)[:-1], integers(correlations), name_ids]


def _work(events: list[Event], args: list[Any]) -> Columns:
    """Return the columns of all GPU work. Its `pid` is the GPU, so the process comes later."""

    def stated_or(key: str, values: list[Any]) -> Integers:
        if None in values:
            pairs = zip(values, events, strict=True)
            values = [identifier(getattr(e, key)) if v is None else v for v, e in pairs]
        return integers(values)

    return [
        *_span(events),
        -1,
        integers([each.correlation for each in args]),
        stated_or("pid", [each.device for each in args]),
        stated_or("tid", [each.stream for each in args]),
        integers([each.graph or -1 for each in args]),
    ]


def kernels(events: list[Event], name_ids: Integers) -> Columns:
    args = arguments(events, kineto_events.KERNELS)
    shapes = integers([length for each in args for length in each.grid + each.block])
    # Kineto gives only static plus dynamic shared memory, so the two are known only if 0.
    shared = integers([0 if each.shared == 0 else -1 for each in args])
    registers = integers([each.registers for each in args])
    return [*_work(events, args), name_ids, *shapes.reshape(-1, 6).T, registers, shared, shared]


@functools.lru_cache(maxsize=256)
def _copy_kinds(name: str) -> tuple[int, int, int]:
    if not (match := _COPY.match(name)):
        return -1, -1, -1
    directions = _DIRECTIONS.split()
    direction = directions.index(match[1]) + 1 if match[1] in directions else -1
    return direction, memory_kind(match[2] or ""), memory_kind(match[3] or "")


def copies(events: list[Event], _: Integers) -> Columns:
    args = arguments(events, kineto_events.TRANSFERS)
    for each in args:
        if each.in_device is not UNSET:
            each.device = each.in_device
    return [
        *_work(events, args),
        integers([each.bytes for each in args]),
        *np.array([_copy_kinds(event.name) for event in events]).T,
        integers([each.from_device for each in args]),
        integers([each.to_device for each in args]),
    ]


def memset_kind(name: str) -> int:
    return memory_kind(name.removeprefix("Memset (").removesuffix(")"))


def memsets(events: list[Event], kinds: Integers) -> Columns:
    args = arguments(events, kineto_events.TRANSFERS)
    return [*_work(events, args), integers([each.bytes for each in args]), kinds]
