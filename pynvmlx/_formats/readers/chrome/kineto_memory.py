"""The events that torch.profiler writes with `profile_memory=True`."""

from typing import Any

import numpy as np

from pynvmlx._formats.pnx.rows import sort
from pynvmlx._formats.readers.chrome.decoding import decode
from pynvmlx._formats.readers.chrome.events import as_int, identifier, nanoseconds
from pynvmlx._formats.readers.chrome.kineto_events import Event
from pynvmlx._formats.readers.shared.profile import LATEST_NS, MAX_GPUS, Profile
from pynvmlx._model.arrays import groups
from pynvmlx._model.tables import Table

NAMES = _BLOCK, _FAILURE = "[memory]", "[OutOfMemory]"
_CUDA = 1  # Of c10::DeviceType.


def values_of(event: Event) -> tuple[Any, ...]:
    """Return a row of `shared.memory.EVENT`, or nothing if the memory is not a CUDA device's."""
    args = decode(event.args)
    if as_int(args["Device Type"]) != _CUDA:
        return ()
    return (
        *(nanoseconds(event.ts), 0, identifier(event.pid), identifier(event.tid)),
        *(args["Device Id"], args["Addr"] if event.name == _BLOCK else -1, args["Bytes"]),
        *(args.get("Total Allocated", -1), args.get("Total Reserved", -1)),
    )


def add_to(profile: Profile, events: Table, properties: Any) -> int:
    """`properties` is the file's `deviceProperties`. Return how many events are impossible."""
    is_possible = (events["start_ns"] >= 0) & (events["start_ns"] < LATEST_NS)
    is_possible &= (events["device"] >= 0) & (events["device"] < MAX_GPUS)
    listed = properties if isinstance(properties, list) else ()
    sizes = [(g.get("id"), g.get("totalGlobalMem")) for g in listed if isinstance(g, dict)]
    capacities = {n: size for n, size in sizes if type(n) is type(size) is int and 0 < size < 2**62}
    events = sort(events[is_possible], "start_ns")
    for number, members in groups(events["process"]):
        process = profile.processes[number]
        process.memory_events, process.capacities = events[members], capacities
    return int(np.count_nonzero(~is_possible))
