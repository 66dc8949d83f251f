"""Generate one process's JSON file: Kineto's header, the events, and our attachment."""

import base64
import json
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pynvmlx._formats.attachment import JSON_HEADER, JSON_MEMBER, Attachment
from pynvmlx._formats.writers.kineto.events import Events
from pynvmlx._formats.writers.shared.loss_notes import loss_notes
from pynvmlx._model.batches import Batches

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
    rank: int = -1


def _label(kind: str, pid: int, **args: object) -> dict[str, Any]:
    return {"ph": "M", "name": kind, "pid": pid, "tid": 0, "args": args}


class Documents:
    def __init__(self, batches: Batches) -> None:
        self._batches, self._metadata = batches, batches.metadata
        self._events = Events(self._metadata)
        is_folder = len(self._metadata.rows["processes"]) > 1
        self._folder_id = os.urandom(8).hex() if is_folder else None

    def text(
        self,
        process: int | None,
        rank: int,
        guests: Sequence[int] = (),
        sampled: Sequence[int] | None = None,
    ) -> Iterator[bytes]:
        """Yield the file's bytes. `process` is None for a job with no process, such as a log.

        The attachment also holds the `guests`, which are processes without a file of their own, and
        the samples of the GPUs in `sampled`, or of all GPUs if that is None.
        """
        about = _Process(self._metadata.start_ns, self._metadata.end_ns)
        if process is not None:
            about = _Process(*self._metadata.rows["processes"][list(about._fields)][process].item())
        yield self._opening(about, rank)
        attached, has_calls = Attachment(self._batches), False
        for batch in () if process is None else attached.batches_of(process):
            has_calls |= len(batch.rows["api"]) > 0
            yield from self._events.of(batch, about.pid)
        if has_calls:
            last = self._slice(about.end_ns, about.end_ns)
            last |= {"cat": "pynvmlx", "name": "End of recording", "pid": about.pid}
            last |= {"tid": about.pid, "args": {"correlation": _UNUSED_CORRELATION}}
            yield b",\n" + json.dumps(last).encode()
        for guest in guests:
            attached.add(guest)  # With its events, since this file does not list them.
        parts = b",\n".join(b'"%b"' % base64.b64encode(part) for part in attached.parts(sampled))
        yield b'\n],\n"%b": [%b]' % (JSON_MEMBER.encode(), parts)
        if warnings := loss_notes(self._batches.metadata):
            yield b',\n"WARNING": %b' % json.dumps(warnings).encode()
        yield b"}\n"

    def _slice(self, start_ns: int, end_ns: int) -> dict[str, Any]:
        start_us = (start_ns - self._events.base_ns) / 1000
        return {"ph": "X", "ts": start_us, "dur": (end_ns - start_ns) / 1000}

    def _gpu(self, row: int) -> dict[str, Any]:
        gpu = self._metadata.rows["devices"][row]
        return (
            {"id": int(self._events.gpu_numbers[row])}
            | {key: gpu[key] for key in ("name", "uuid") if gpu[key]}
            | {theirs: int(gpu[key]) for key, theirs in _SIZE if gpu[key] >= 0}
        )

    def _opening(self, about: _Process, rank: int) -> bytes:
        is_near = self._metadata.rows["devices"]["host"] == about.host
        devices = np.flatnonzero(is_near if is_near.any() else ~is_near).tolist()
        gpus = list(map(self._gpu, devices))
        # HolisticTraceAnalysis takes the first `"rank": 0` in the text, with that space.
        head: dict[str, Any] = {"schemaVersion": 1}
        size = {"world_size": self._metadata.world_size} if rank < self._metadata.world_size else {}
        head |= {"distributedInfo": {"rank": rank, **size}} if rank >= 0 else {}
        head |= {"host_name": about.host} if about.host else {}
        head |= {"deviceProperties": gpus, "displayTimeUnit": "ms"}
        head["baseTimeNanoseconds"] = self._events.base_ns
        head[JSON_HEADER] = {"folder": self._folder_id, "own rank": about.rank, "devices": devices}
        events = [_label("process_labels", about.pid, labels="CPU")]
        if about.command:
            events.append(_label("process_name", about.pid, name=about.command))
        events += [_label("process_labels", gpu["id"], labels=f"GPU {gpu['id']}") for gpu in gpus]
        if about.start_ns >= 0:
            span = {"cat": "Trace", "name": "pynvmlx", "pid": "Spans", "tid": "pynvmlx"}
            events.append(self._slice(about.start_ns, about.end_ns) | span | {"args": {}})
        listed = ",\n".join(map(json.dumps, events))
        return f'{json.dumps(head)[:-1]},\n"traceEvents": [\n{listed}'.encode()
