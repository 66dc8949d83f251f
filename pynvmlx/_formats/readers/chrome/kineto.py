"""The events of Kineto, which torch.profiler writes."""

import collections
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from pynvmlx._formats.readers.chrome import (
    events,
    kineto_autograd,
    kineto_collectives,
    kineto_columns,
    kineto_events,
    kineto_frames,
    kineto_memory,
)
from pynvmlx._formats.readers.chrome.decoding import decode
from pynvmlx._formats.readers.chrome.events import MALFORMED, as_int, identifier, nanoseconds
from pynvmlx._formats.readers.chrome.kineto_columns import Columns
from pynvmlx._formats.readers.chrome.kineto_events import Event
from pynvmlx._formats.readers.shared import memory
from pynvmlx._formats.readers.shared.arrays import distinct, joined, renumbered
from pynvmlx._formats.readers.shared.profile import call_name, stated_gpu
from pynvmlx._formats.readers.shared.request import Request
from pynvmlx._model import tables
from pynvmlx._model.arrays import Integers, columns, groups, positions
from pynvmlx._model.tables import DeviceRow

#: The table for each event category. PyTorch before 1.12 used the capitalized ones.
_TABLE_OF = {
    **dict.fromkeys(["kernel", "Kernel"], "kernels"),
    **dict.fromkeys(["gpu_memcpy", "Memcpy"], "memcpys"),
    **dict.fromkeys(["gpu_memset", "Memset"], "memsets"),
    **dict.fromkeys(["cuda_runtime", "cuda_driver", "Runtime"], "api"),
    **dict.fromkeys(["user_annotation", "cpu_op", "Operator"], "ranges"),
    "python_function": "functions",
}

# These categories repeat other events on the GPU's tracks, or are the profiler's overhead.
_IGNORED_CATEGORIES = "gpu_user_annotation", "cuda_sync", "overhead", "pynvmlx"
_EVENTS_AT_ONCE, _BATCHES_HELD = 1024, 16
_NO_LINK = kineto_events.Operator()


@dataclass(slots=True)
class _Pending:
    """The events of one table that are not converted yet."""

    #: Gives the number that stands for a name in a row. It is asked in the order of the file.
    number: Callable[[Any], int]
    convert: Callable[[list[Event], Integers], Columns]
    known: dict[str, int] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)


def _who(event: Event) -> tuple[int, int]:
    return identifier(event.pid), identifier(event.tid)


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
    decoder = kineto_events.EVENTS

    def __init__(self, request: Request) -> None:
        private = {"memory": memory.COLUMNS, "nccl": kineto_collectives.COLUMNS}
        super().__init__(request, kineto_autograd.COLUMNS | private)
        self.is_recognized = False
        self._span: tuple[int, int] | None = None
        self._commands: dict[int, str] = {}
        self._autograd: set[tuple[int, int]] = set()
        self._batch_count = 0
        self._node_frames: dict[str, int] = {}
        self._unread: collections.Counter[str] = collections.Counter()
        #: By process and thread, the events that have begun and not ended.
        self._begun: dict[tuple[Any, Any], list[Event]] = collections.defaultdict(list)
        ways: dict[str, tuple[Any, Any]] = {
            "kernels": (self.name_id, kineto_columns.kernels),
            "memcpys": (lambda _: -1, kineto_columns.copies),
            "memsets": (kineto_columns.memset_kind, kineto_columns.memsets),
            "api": (lambda name: self.name_id(self.api_name(name)), kineto_columns.calls),
            "ranges": (self._range_id, kineto_columns.on_host),
            "functions": (self._function_id, kineto_columns.on_host),
        }
        self._pending = {table: _Pending(*way) for table, way in ways.items()}
        self._by_category = {name: self._pending[table] for name, table in _TABLE_OF.items()}

    def rank_in(self, header: Mapping[str, Any]) -> int:
        return _distributed(header, "rank", self.request.rank)

    def take(self, events: list[Any]) -> None:
        if events and type(events[0]) is not Event:
            events = list(map(kineto_events.from_object, events))
        self._sort_out(events)
        # An event holds on to the text of its batch, so rare ones must not wait for long.
        self._batch_count += 1
        self._convert_pending(_EVENTS_AT_ONCE if self._batch_count % _BATCHES_HELD else 1)
        self.flush_full()

    def _sort_out(self, events: list[Event]) -> None:
        pending_of = self._by_category.get
        for event in events:
            try:
                if event.ph == "X" and (pending := pending_of(event.cat)):
                    if (number := pending.known.get(event.name)) is None:
                        self.is_recognized = True
                        number = pending.known[event.name] = pending.number(event.name)
                    pending.events.append(event)
                    pending.numbers.append(number)
                elif event.cat != "ac2g" or event.ph == "X":  # These arrows repeat `correlation`.
                    self.take_event(event)
            except MALFORMED:
                self.malformed += 1

    def take_event(self, event: Event) -> None:
        """Take an event that is not a whole row of a table."""
        phase = event.ph
        if phase in ("s", "f") and event.cat == "fwdbwd":
            self.values["flows"] += nanoseconds(event.ts), 0, *_who(event), event.id, phase == "s"
        elif phase == "i" and event.name in kineto_memory.NAMES:
            self.values["memory"] += kineto_memory.values_of(event)
        elif phase == "X" and event.cat == "Trace":
            self.is_recognized = True
            start, length = nanoseconds(event.ts), nanoseconds(event.dur)
            if 0 <= start <= start + length < 2**61:
                self._span = start, start + length
        elif phase == "X" and event.cat not in _IGNORED_CATEGORIES:
            self._unread[str(event.cat)] += 1
        elif phase == "B":
            event.args = event.args.copy()  # Otherwise it holds on to the text around it.
            self._begun_beside(event).append(event)
        elif phase == "E" and (begun := self._begun_beside(event)):
            first = begun.pop()
            first.ph, first.dur = "X", f"{nanoseconds(event.ts) - nanoseconds(first.ts)}e-3"
            self._sort_out([first])
        elif phase == "M" and event.name == "process_name":
            self._commands[identifier(event.pid)] = str(decode(event.args)["name"])
        elif phase == "M" and event.name is msgspec.UNSET:
            raise KeyError
        elif phase == "M" and b"pt_autograd" in bytes(event.args):
            self._autograd.add(_who(event))

    def _begun_beside(self, event: Event) -> list[Event]:
        if msgspec.UNSET in (key := (event.pid, event.tid)):
            raise KeyError
        return self._begun[key]

    def flush(self) -> None:
        """Add the events that never ended, with a duration of -1."""
        unended = [event for begun in self._begun.values() for event in begun]
        self._begun.clear()
        self._sort_out([msgspec.structs.replace(event, ph="X", dur=-1) for event in unended])
        self._convert_pending(1)
        super().flush()

    def _range_id(self, name: str) -> int:
        name_id = self.name_id(name)
        if name.startswith(kineto_frames.EVALUATE):
            self._node_frames[name] = self.frame_id(name, kineto_frames.parse_node)
        return name_id

    def _function_id(self, name: str) -> int:
        return self.frame_id(name, kineto_frames.parse)

    def columns_of(self, table: str, events: list[Event], numbers: Integers) -> Columns:
        return self._pending[table].convert(events, numbers)

    def _convert_pending(self, least: int) -> None:
        for table, pending in self._pending.items():
            if len(pending.events) >= least:
                self._convert(table, pending.events, kineto_columns.integers(pending.numbers))
                pending.events, pending.numbers = [], []

    def _convert(self, table: str, events: list[Event], numbers: Integers) -> None:
        """If an event is malformed, find it by halving the list."""
        try:
            found = self.columns_of(table, events, numbers)
            if table == "ranges":
                self._add_operators(events, found)
        except MALFORMED:
            if half := len(events) // 2:
                self._convert(table, events[:half], numbers[:half])
                self._convert(table, events[half:], numbers[half:])
            else:
                self.malformed += 1
        else:
            self.add_columns(table, len(events), found)

    def _add_operators(self, events: list[Event], found: Columns) -> None:
        """Add what ranges say of autograd and of NCCL. If this raises, it has added nothing."""
        links = kineto_events.arguments(events, kineto_events.OPERATORS)
        places = np.column_stack(np.broadcast_arrays(*found[:4])).tolist()
        operators: list[Any] = []
        calls: list[Any] = []
        nodes, autograd = self._node_frames, set()
        for event, link, place in zip(events, links, places, strict=True):
            name, link = event.name, link or _NO_LINK
            if name in nodes:
                numbers = (-1 if n is None else n for n in (link.sequence, link.forward_thread))
                operators += *place, nodes[name], *numbers, "CppNode<" in name
                if place[2] != place[3]:  # The caller's thread runs the nodes of CPU tensors.
                    autograd.add((place[2], place[3]))
            elif link.sequence is not None and not as_int(link.forward_thread):
                operators += *place, -1, link.sequence, -1, not name.startswith("aten::")
            if name.startswith(kineto_collectives.PREFIXES) and (
                call := kineto_collectives.values_of(name, (decode(event.args) or {}).get)
            ):
                calls += *place, *call
        self.values["operators"] += operators
        self.values["nccl"] += calls
        self._autograd |= autograd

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
            for pid in sorted({pid for rows in batches for pid in distinct(rows["process"])}):
                self.profile.process_number(pid)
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
