"""The events of Kineto, which torch.profiler writes."""

import collections
import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pynvmlx._formats.readers.chrome import (
    events,
    kineto_autograd,
    kineto_collectives,
    kineto_frames,
    kineto_memory,
)
from pynvmlx._formats.readers.chrome.events import (
    Event,
    as_int,
    identifier,
    memory_kind,
    nanoseconds,
)
from pynvmlx._formats.readers.shared import memory
from pynvmlx._formats.readers.shared.arrays import distinct, joined, renumbered
from pynvmlx._formats.readers.shared.profile import call_name, stated_gpu
from pynvmlx._formats.readers.shared.request import Request
from pynvmlx._model import tables
from pynvmlx._model.arrays import columns, groups, positions
from pynvmlx._model.tables import DeviceRow

#: Called with an event, its start and its duration in nanoseconds.
EventHandler = Callable[[Event, int, int], None]

#: The table for each event category. PyTorch before 1.12 used the capitalized ones.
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
# These categories repeat other events on the GPU's tracks, or are the profiler's overhead.
_IGNORED_CATEGORIES = "gpu_user_annotation", "cuda_sync", "overhead", "pynvmlx"
_NO_ARGS: dict[str, Any] = {}


@functools.lru_cache(maxsize=256)
def _copy_kinds(name: str) -> tuple[int, int, int]:
    if not (match := _COPY.match(name)):
        return -1, -1, -1
    directions = _DIRECTIONS.split()
    direction = directions.index(match[1]) + 1 if match[1] in directions else -1
    return direction, memory_kind(match[2] or ""), memory_kind(match[3] or "")


def _distributed(header: Mapping[str, Any], key: str, default: int) -> int:
    value = header.get("distributedInfo")
    number = as_int(value.get(key)) if isinstance(value, dict) else None
    return number if type(number) is int and 0 <= number < 2**31 else default


def _gpus(listed: Any) -> dict[int, DeviceRow]:
    return {
        number: stated_gpu(
            value.get("name"),
            str(value.get("uuid", "")),
            *(as_int(value.get(key)) for key in ("numSms", "computeMajor", "computeMinor")),
        )
        for value in (listed if isinstance(listed, list) else ())
        if isinstance(value, dict) and type(number := as_int(value.get("id"))) is int
    }


class Kineto(events.Collector):
    api_name = staticmethod(call_name)

    def __init__(self, request: Request) -> None:
        private = {"memory": memory.COLUMNS, "nccl": kineto_collectives.COLUMNS}
        super().__init__(request, kineto_autograd.COLUMNS | private)
        self.is_recognized = False
        self._span: tuple[int, int] | None = None
        self._commands: dict[int, str] = {}
        self._autograd: set[tuple[int, int]] = set()
        self._call_ids: dict[str, int] = {}
        self._unread: collections.Counter[str] = collections.Counter()
        #: By process and thread, the events that have begun and not ended.
        self._begun: dict[tuple[Any, Any], list[Event]] = collections.defaultdict(list)
        handlers: dict[str, EventHandler] = {
            "kernels": self._kernel,
            "memcpys": self._copy,
            "memsets": self._memset,
            "api": self._call,
            "ranges": self._range,
            "functions": self._function,
        }
        self.handlers = {category: handlers[table] for category, table in TABLE_OF.items()}
        self.handlers["Trace"] = self._session

    def rank_in(self, header: Mapping[str, Any]) -> int:
        return _distributed(header, "rank", self.request.rank)

    def take_event(self, event: Event) -> None:
        phase = event.get("ph")
        if phase == "X":
            if take := self.handlers.get(category := event.get("cat", "")):
                self.is_recognized = True
                take(event, nanoseconds(event["ts"]), nanoseconds(event["dur"]))
            elif category not in _IGNORED_CATEGORIES:
                self._unread[str(category)] += 1
        elif phase in ("s", "f") and event.get("cat") == "fwdbwd":
            who = identifier(event["pid"]), identifier(event["tid"])
            self.values["flows"] += nanoseconds(event["ts"]), 0, *who, event["id"], phase == "s"
        elif phase == "i" and event.get("name") in kineto_memory.NAMES:
            self.values["memory"] += kineto_memory.values_of(event)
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
        """Add the events that never ended, with a duration of -1."""
        unended = [event for begun in self._begun.values() for event in begun]
        self._begun.clear()
        self.take([event | {"ph": "X", "dur": -1} for event in unended])
        super().flush()

    def _work(self, event: Event, start: int, length: int) -> tuple[Any, ...]:
        """Return the columns of all GPU work. Its `pid` is the GPU, so the process comes later."""
        get = event.get("args", _NO_ARGS).get
        device, stream = get("device"), get("stream")
        return (
            *(start, length, -1, get("correlation", -1)),
            identifier(event["pid"]) if device is None else device,
            identifier(event["tid"]) if stream is None else stream,
            get("graph id") or -1,
        )

    def _kernel(self, event: Event, start: int, length: int) -> None:
        get = event.get("args", _NO_ARGS).get
        grid_x, grid_y, grid_z = get("grid", _NO_SHAPE)
        block_x, block_y, block_z = get("block", _NO_SHAPE)
        # Kineto gives only static plus dynamic shared memory, so the two are known only if 0.
        shared = 0 if get("shared memory") == 0 else -1
        self.values["kernels"] += (
            *self._work(event, start, length),
            self.name_id(event["name"]),
            *(grid_x, grid_y, grid_z, block_x, block_y, block_z),
            *(get("registers per thread", -1), shared, shared),
        )

    def _copy(self, event: Event, start: int, length: int) -> None:
        get = event.get("args", _NO_ARGS).get
        *work, device, stream, graph = self._work(event, start, length)
        self.values["memcpys"] += (
            *(*work, get("inDevice", device), stream, graph, get("bytes", -1)),
            *(*_copy_kinds(event["name"]), get("fromDevice", -1), get("toDevice", -1)),
        )

    def _memset(self, event: Event, start: int, length: int) -> None:
        size = event.get("args", _NO_ARGS).get("bytes", -1)
        kind = memory_kind(event["name"].removeprefix("Memset (").removesuffix(")"))
        self.values["memsets"] += (*self._work(event, start, length), size, kind)

    def _call(self, event: Event, start: int, length: int) -> None:
        if (name := event["name"]) not in self._call_ids:
            self._call_ids[name] = self.name_id(self.api_name(name))
        correlation = event.get("args", _NO_ARGS).get("correlation", -1)
        pid, thread = identifier(event["pid"]), identifier(event["tid"])
        self.values["api"] += start, length, pid, thread, correlation, self._call_ids[name]

    def _range(self, event: Event, start: int, length: int) -> None:
        who = identifier(event["pid"]), identifier(event["tid"])
        name, get = event["name"], (event.get("args") or _NO_ARGS).get
        self.values["ranges"] += start, length, *who, self.name_id(name)
        if name.startswith(kineto_frames.EVALUATE):
            frame_id = self.frame_id(name, kineto_frames.parse_node)
            link = get("Sequence number", -1), get("Fwd thread id", -1), "CppNode<" in name
            self.values["operators"] += start, length, *who, frame_id, *link
            if who[0] != who[1]:  # The caller's thread runs the nodes of tensors on the CPU.
                self._autograd.add(who)
        elif (sequence := get("Sequence number")) is not None and not as_int(get("Fwd thread id")):
            is_custom = not name.startswith("aten::")
            self.values["operators"] += start, length, *who, -1, sequence, -1, is_custom
        if name.startswith(kineto_collectives.PREFIXES) and (
            call := kineto_collectives.values_of(name, get)
        ):
            self.values["nccl"] += start, length, *who, *call

    def _function(self, event: Event, start: int, length: int) -> None:
        who = identifier(event["pid"]), identifier(event["tid"])
        frame_id = self.frame_id(event["name"], kineto_frames.parse)
        self.values["functions"] += start, length, *who, frame_id

    def _session(self, event: Event, start: int, length: int) -> None:
        if 0 <= start <= start + length < 2**61:
            self._span = start, start + length

    def _find_processes(self) -> None:
        """Assign GPU work to processes. Only traces that other tools merged have more than one."""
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
                f"{self.request.path} merges processes whose correlation ids clash, so work may "
                "count toward the wrong one. Give each process's own trace."
            )

    def _link_backward(self, origin_ns: int) -> None:
        operators, flows = (
            events.with_epoch_times(joined(self.batches.pop(kind)), origin_ns)
            for kind in kineto_autograd.COLUMNS
        )
        processes, threads = columns(self.batches["functions"], "process thread")
        of_process, flows_of = (dict(groups(rows["process"])) for rows in (operators, flows))
        for process, calls in groups(processes):
            self.profile.processes[process].backward_nodes = kineto_autograd.nodes_of(
                operators[of_process.get(process, slice(0))],
                flows[flows_of.get(process, slice(0))],
                distinct(threads[calls]),
            )

    def describe(self, header: Mapping[str, Any]) -> int:
        self._find_processes()
        for batches in self.batches.values():
            for rows in batches:  # Replace the file's pids with rows of `processes`.
                rows["process"] = renumbered(rows["process"], self.profile.process_number)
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
        origin = as_int(header.get("baseTimeNanoseconds"))
        origin_ns = origin if type(origin) is int and 0 <= origin < 2**61 else 0
        self._link_backward(origin_ns)
        blocks = events.with_epoch_times(joined(self.batches.pop("memory")), origin_ns)
        self.malformed += kineto_memory.add_to(self.profile, blocks, header.get("deviceProperties"))
        calls = events.with_epoch_times(joined(self.batches.pop("nccl")), origin_ns)
        kineto_collectives.add_to(self.profile, calls)
        if self._span:
            self.profile.span = origin_ns + self._span[0], origin_ns + self._span[1]
        return origin_ns
