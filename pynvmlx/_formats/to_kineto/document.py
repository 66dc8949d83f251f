"""The text of one process's file: what Kineto says of a trace, around its events."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from pynvmlx._formats.exporting.omissions import Omissions, what_was_lost
from pynvmlx._formats.to_kineto.events import Events
from pynvmlx._pieces import Pieces

# HolisticTraceAnalysis 0.5 keeps events' numbers in the narrowest type that holds all correlation
# ids, and with pandas 3 fails if they do not fit. A last event has this id, which widens the type.
_UNUSED_CORRELATION = 2**53 - 1
_SIZE = ("sm_count", "numSms"), ("compute_major", "computeMajor"), ("compute_minor", "computeMinor")


class _Process(NamedTuple):
    start_ns: int
    end_ns: int
    pid: int = -1
    host: str | None = None
    command: str | None = None


def _label(kind: str, pid: int, **args: object) -> dict[str, Any]:
    return {"ph": "M", "name": kind, "pid": pid, "tid": 0, "args": args}


class Documents:
    def __init__(self, pieces: Pieces) -> None:
        self._pieces, self._outline = pieces, pieces.outline
        self._events = Events(self._outline)
        self.omissions = Omissions()

    def text(self, process: int | None, rank: int) -> Iterator[bytes]:
        """A job may have no process, as a log of samples has none."""
        about = _Process(self._outline.start_ns, self._outline.end_ns)
        if process is not None:
            about = _Process(*self._outline.rows["processes"][list(about._fields)][process].item())
        yield self._opening(about, rank)
        has_calls = False
        for piece in () if process is None else self.omissions.stretches_of(self._pieces, process):
            has_calls |= len(piece.rows["api"]) > 0
            yield from self._events.of(piece, about.pid)
        if has_calls:
            last = {
                "cat": "pynvmlx",
                "name": "End of recording",
                "pid": about.pid,
                "tid": about.pid,
            }
            last |= {"args": {"correlation": _UNUSED_CORRELATION}}
            yield b",\n" + json.dumps(self._slice(about.end_ns, about.end_ns) | last).encode()
        warnings = what_was_lost(self._pieces.outline)
        yield b'\n],\n"WARNING": %b}\n' % json.dumps(warnings).encode() if warnings else b"\n]}\n"

    def _slice(self, start_ns: int, end_ns: int) -> dict[str, Any]:
        start_us = (start_ns - self._events.base_ns) / 1000
        return {"ph": "X", "ts": start_us, "dur": (end_ns - start_ns) / 1000}

    def _gpus(self, host: str | None) -> list[dict[str, Any]]:
        devices = self._outline.rows["devices"]
        is_near = devices["host"] == host
        return [
            {"id": int(self._events.gpu_numbers[row])}
            | {key: devices[key][row] for key in ("name", "uuid") if devices[key][row]}
            | {theirs: int(devices[key][row]) for key, theirs in _SIZE if devices[key][row] >= 0}
            for row in np.flatnonzero(is_near if is_near.any() else ~is_near)
        ]

    def _opening(self, about: _Process, rank: int) -> bytes:
        gpus = self._gpus(about.host)
        # HolisticTraceAnalysis takes the first `"rank": 0` in the text, with that space.
        head: dict[str, Any] = {"schemaVersion": 1}
        size = {"world_size": self._outline.world_size} if rank < self._outline.world_size else {}
        head |= {"distributedInfo": {"rank": rank, **size}} if rank >= 0 else {}
        head |= {"host_name": about.host} if about.host else {}
        head |= {"deviceProperties": gpus, "displayTimeUnit": "ms"}
        head["baseTimeNanoseconds"] = self._events.base_ns
        events = [_label("process_labels", about.pid, labels="CPU")]
        if about.command:
            events.append(_label("process_name", about.pid, name=about.command))
        events += [_label("process_labels", gpu["id"], labels=f"GPU {gpu['id']}") for gpu in gpus]
        if about.start_ns >= 0:
            span = {"cat": "Trace", "name": "pynvmlx", "pid": "Spans", "tid": "pynvmlx"}
            events.append(self._slice(about.start_ns, about.end_ns) | span | {"args": {}})
        listed = ",\n".join(map(json.dumps, events))
        return f'{json.dumps(head)[:-1]},\n"traceEvents": [\n{listed}'.encode()
