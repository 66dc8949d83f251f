"""Kineto's events as structs. Values are untyped, since scripts respell numbers as text."""

import json
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import UNSET, field

from pynvmlx._formats.readers.chrome.decoding import decode, decoder

_NO_SHAPE = -1, -1, -1


class Event(msgspec.Struct, gc=False):
    ph: Any = None
    cat: Any = ""
    name: Any = UNSET
    pid: Any = UNSET
    tid: Any = UNSET
    ts: Any = UNSET
    dur: Any = UNSET
    #: They are decoded later, as each category needs only a few of its own.
    args: msgspec.Raw = msgspec.Raw(b"{}")
    id: Any = UNSET


class Call(msgspec.Struct, gc=False):
    correlation: Any = -1


class Work(Call, gc=False):
    device: Any = None
    stream: Any = None
    graph: Any = field(default=None, name="graph id")


class Kernel(Work, gc=False):
    registers: Any = field(default=-1, name="registers per thread")
    shared: Any = field(default=None, name="shared memory")
    grid: tuple[Any, Any, Any] = _NO_SHAPE
    block: tuple[Any, Any, Any] = _NO_SHAPE


class Transfer(Work, gc=False):
    """A copy or a memset."""

    bytes: Any = -1
    in_device: Any = field(default=UNSET, name="inDevice")
    from_device: Any = field(default=-1, name="fromDevice")
    to_device: Any = field(default=-1, name="toDevice")


class Operator(msgspec.Struct, gc=False):
    sequence: Any = field(default=None, name="Sequence number")
    forward_thread: Any = field(default=None, name="Fwd thread id")


EVENTS = decoder(list[Event])
CALLS, KERNELS, TRANSFERS = decoder(list[Call]), decoder(list[Kernel]), decoder(list[Transfer])
OPERATORS = decoder(list[Operator | list[Any] | None])


def from_object(value: Any) -> Event | None:
    """Convert an event that was decoded without a type."""
    if not isinstance(value, dict):
        return None
    event = Event(**{key: value[key] for key in Event.__struct_fields__ if key in value})
    if "args" in value:
        event.args = msgspec.Raw(json.dumps(value["args"]).encode())
    return event


def arguments(events: Sequence[Event], typed: msgspec.json.Decoder[Any]) -> list[Any]:
    """Decode the `args` of all these events in one call."""
    found: list[Any] = decode(b"[%b]" % b",".join([event.args for event in events]), typed)
    return found
