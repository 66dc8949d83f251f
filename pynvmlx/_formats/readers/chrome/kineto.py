"""The events of Kineto, which torch.profiler writes."""

import collections
import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pynvmlx._formats.readers.chrome import events, kineto_frames
from pynvmlx._formats.readers.chrome.events import (
    Event,
    identifier,
    memory_kind,
    nanoseconds,
    whole,
)
from pynvmlx._formats.readers.shared.profile import call_name, stated_gpu
from pynvmlx._formats.readers.shared.request import Request
from pynvmlx._model import tables
from pynvmlx._model.arrays import positions
from pynvmlx._model.tables import DeviceRow

#: It takes an event, with its start and its length.
Taker = Callable[[Event, int, int], None]

#: By category. Those with capitals are of PyTorch before 1.12.
TABLE_OF = {
    **dict.fromkeys(["kernel", "Kernel"], "kernels"),
    **dict.fromkeys(["gpu_memcpy", "Memcpy"], "memcpys"),
    **dict.fromkeys(["gpu_memset", "Memset"], "memsets"),
    **dict.fromkeys(["cuda_runtime", "cuda_driver", "Runtime"], "api"),
    **dict.fromkeys(["user_annotation", "cpu_op", "Operator"], "ranges"),
    "python_function": "functions",
}

_DIRECTIONS = "HtoD DtoH HtoA AtoH AtoA AtoD DtoA DtoD HtoH PtoP"
_COPY = re.compile(r"Memcpy (\w+)(?: \((.*) -> (.*)\))?")
_NO_SHAPE = -1, -1, -1
# These repeat other events on the GPU's rows, or are the profiler's own.
_NO_NEWS = "gpu_user_annotation", "cuda_sync", "overhead", "pynvmlx"
_NOTHING: dict[str, Any] = {}


@functools.lru_cache(maxsize=256)
def _copy_kinds(name: str) -> tuple[int, int, int]:
    if not (match := _COPY.match(name)):
        return -1, -1, -1
    directions = _DIRECTIONS.split()
    direction = directions.index(match[1]) + 1 if match[1] in directions else -1
    return direction, memory_kind(match[2] or ""), memory_kind(match[3] or "")


def _distributed(header: Mapping[str, Any], key: str, default: int) -> int:
    said = header.get("distributedInfo")
    number = whole(said.get(key)) if isinstance(said, dict) else None
    return number if type(number) is int and 0 <= number < 2**31 else default


def _gpus(listed: Any) -> dict[int, DeviceRow]:
    return {
        number: stated_gpu(
            said.get("name"),
            str(said.get("uuid", "")),
            *(whole(said.get(key)) for key in ("numSms", "computeMajor", "computeMinor")),
        )
        for said in (listed if isinstance(listed, list) else ())
        if isinstance(said, dict) and type(number := whole(said.get("id"))) is int
    }


class Kineto(events.Collector):
    spell_call = staticmethod(call_name)

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.is_recognised = False
        self._span: tuple[int, int] | None = None
        self._commands: dict[int, str] = {}
        self._autograd: set[tuple[int, int]] = set()
        self._call_ids: dict[str, int] = {}
        self._unread: collections.Counter[str] = collections.Counter()
        #: By process and thread, the events that have begun and not ended.
        self._begun: dict[tuple[Any, Any], list[Event]] = collections.defaultdict(list)
        takers: dict[str, Taker] = {
            "kernels": self._kernel,
            "memcpys": self._copy,
            "memsets": self._memset,
            "api": self._call,
            "ranges": self._range,
            "functions": self._function,
        }
        self.takers = {category: takers[table] for category, table in TABLE_OF.items()}
        self.takers["Trace"] = self._session

    def rank_in(self, header: Mapping[str, Any]) -> int:
        return _distributed(header, "rank", self.request.rank)

    def take_event(self, event: Event) -> None:
        phase = event.get("ph")
        if phase == "X":
            if take := self.takers.get(category := event.get("cat", "")):
                self.is_recognised = True
                take(event, nanoseconds(event["ts"]), nanoseconds(event["dur"]))
            elif category not in _NO_NEWS:
                self._unread[str(category)] += 1
        elif phase == "B":
            self._begun[event["pid"], event["tid"]].append(event)
        elif phase == "E" and (begun := self._begun[event["pid"], event["tid"]]):
            first = begun.pop()
            length_ns = nanoseconds(event["ts"]) - nanoseconds(first["ts"])
            self.take_event(first | {"ph": "X", "dur": f"{length_ns}e-3"})
        elif phase == "M" and event["name"] == "process_name":
            self._commands[identifier(event["pid"])] = str(event["args"]["name"])
        elif phase == "M" and "pt_autograd" in str(event.get("args")):
            self._autograd.add((identifier(event["pid"]), identifier(event["tid"])))

    def flush(self) -> None:
        """A negative length stands for an end that never came."""
        unended = [event for begun in self._begun.values() for event in begun]
        self._begun.clear()
        self.take([event | {"ph": "X", "dur": -1} for event in unended])
        super().flush()

    def _work(self, event: Event, start: int, length: int) -> tuple[Any, ...]:
        """Its `pid` is the GPU's number, so its process is found later."""
        get = event.get("args", _NOTHING).get
        device, stream = get("device"), get("stream")
        return (
            *(start, length, -1, get("correlation", -1)),
            identifier(event["pid"]) if device is None else device,
            identifier(event["tid"]) if stream is None else stream,
            get("graph id") or -1,
        )

    def _kernel(self, event: Event, start: int, length: int) -> None:
        get = event.get("args", _NOTHING).get
        grid_x, grid_y, grid_z = get("grid", _NO_SHAPE)
        block_x, block_y, block_z = get("block", _NO_SHAPE)
        # Only the sum of static and dynamic shared memory is told, which says all if it is 0.
        shared = 0 if get("shared memory") == 0 else -1
        self.values["kernels"] += (
            *self._work(event, start, length),
            self.name_id(event["name"]),
            *(grid_x, grid_y, grid_z, block_x, block_y, block_z),
            *(get("registers per thread", -1), shared, shared),
        )

    def _copy(self, event: Event, start: int, length: int) -> None:
        get = event.get("args", _NOTHING).get
        *work, device, stream, graph = self._work(event, start, length)
        self.values["memcpys"] += (
            *(*work, get("inDevice", device), stream, graph, get("bytes", -1)),
            *(*_copy_kinds(event["name"]), get("fromDevice", -1), get("toDevice", -1)),
        )

    def _memset(self, event: Event, start: int, length: int) -> None:
        size = event.get("args", _NOTHING).get("bytes", -1)
        kind = memory_kind(event["name"].removeprefix("Memset (").removesuffix(")"))
        self.values["memsets"] += (*self._work(event, start, length), size, kind)

    def _call(self, event: Event, start: int, length: int) -> None:
        if (name := event["name"]) not in self._call_ids:
            self._call_ids[name] = self.name_id(self.spell_call(name))
        correlation = event.get("args", _NOTHING).get("correlation", -1)
        pid, thread = identifier(event["pid"]), identifier(event["tid"])
        self.values["api"] += start, length, pid, thread, correlation, self._call_ids[name]

    def _range(self, event: Event, start: int, length: int) -> None:
        who = identifier(event["pid"]), identifier(event["tid"])
        self.values["ranges"] += start, length, *who, self.name_id(event["name"])
        if event["name"].startswith("autograd::engine::evaluate_function"):
            self._autograd.add(who)

    def _function(self, event: Event, start: int, length: int) -> None:
        who = identifier(event["pid"]), identifier(event["tid"])
        frame_id = self.frame_id(event["name"], kineto_frames.parse)
        self.values["functions"] += start, length, *who, frame_id

    def _session(self, event: Event, start: int, length: int) -> None:
        if 0 <= start <= start + length < 2**61:
            self._span = start, start + length

    def _find_processes(self) -> None:
        """A trace is of one process, but for those that were merged by other tools."""
        on_host = [r for kind, b in self.batches.items() if kind not in tables.WORK for r in b]
        pids = {pid for rows in on_host for pid in np.unique(rows["process"]).tolist()}
        work = [rows for kind in tables.WORK for rows in self.batches[kind]]
        if len(pids) <= 1:
            for rows in work:
                rows["process"] = min(pids, default=-1)
            return
        calls = np.concatenate(self.batches["api"])
        ids, firsts = np.unique(calls["correlation"], return_index=True)
        owners = np.append(calls["process"][firsts], np.int32(-1))
        for rows in work:
            rows["process"] = owners[positions(ids, rows["correlation"])]
        if (owners[np.searchsorted(ids, calls["correlation"])] != calls["process"]).any():
            self.profile.note(
                f"{self.request.path} joins processes whose correlation ids clash, so work may "
                "count toward the wrong one. Give each process's own trace."
            )

    def describe(self, header: Mapping[str, Any]) -> int:
        self._find_processes()
        self.number_processes()
        if not self.profile.processes:
            self.profile.process_number(-1)
        gpus, host = _gpus(header.get("deviceProperties")), header.get("host_name")
        processes = self.profile.by_key()
        for pid, process in processes.items():
            process.pid, process.rank = pid, self.rank_in(header)
            process.command, process.gpus = self._commands.get(pid), gpus
            process.host = host if isinstance(host, str) else ""
        self.profile.tables.world_size = _distributed(header, "world_size", -1)
        if self._unread:
            listed = (f"{name[:60]!r} ({count:,})" for name, count in self._unread.most_common(10))
            self.profile.note(
                f"The profile also has events of these categories, which are not read: "
                f"{', '.join(listed)}."
            )
        for pid, thread in self._autograd:
            if pid in processes:
                processes[pid].autograd_threads.add(thread)
        origin = whole(header.get("baseTimeNanoseconds"))
        origin_ns = origin if type(origin) is int and 0 <= origin < 2**61 else 0
        if self._span:
            self.profile.span = origin_ns + self._span[0], origin_ns + self._span[1]
        return origin_ns
