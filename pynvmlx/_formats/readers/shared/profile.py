"""Collect the rows that a reader finds in one file, and turn them into complete tables."""

import dataclasses
import re
from collections import defaultdict
from typing import Any

import numpy as np

from pynvmlx._base.errors import FormatError
from pynvmlx._formats.pnx.rows import sort
from pynvmlx._formats.readers.shared import backward, linking, memory, nesting
from pynvmlx._formats.readers.shared.arrays import blocks, distinct, joined, renumbered, unknown
from pynvmlx._formats.readers.shared.request import Request
from pynvmlx._formats.readers.shared.stacks import CallStacks
from pynvmlx._model.arrays import NEVER, groups
from pynvmlx._model.frames import Frame
from pynvmlx._model.schema import RECORDED
from pynvmlx._model.tables import (
    DEVICE_COLUMNS,
    DTYPES,
    DeviceRow,
    Table,
    Tables,
    device_table,
    name_array,
)

MAX_PROCESSES = 2**16
MAX_GPUS = 2**10

# Two kinds of row are temporary: unnamed launch calls, and Python calls, named by a frame.
_LIKE = {"launches": "api", "functions": "ranges"}
_KINDS = (*RECORDED, *_LIKE)
_CALL_SUFFIXES = re.compile(r"(_v[0-9]+|_ptsz|_ptds){1,4}$")
LATEST_NS = 2**62


def dtype_of(kind: str) -> np.dtype[np.void]:
    return DTYPES[_LIKE.get(kind, kind)]


def call_name(name: str) -> str:
    """Strip version suffixes: cudaMemcpyAsync_ptsz_v7000 becomes cudaMemcpyAsync."""
    return _CALL_SUFFIXES.sub("", name)


def stated_gpu(
    name: object, uuid: str = "", sms: object = None, major: object = None, minor: object = None
) -> DeviceRow:
    """Build a GPU's row from a file's values, dropping those that are impossible."""

    def number(value: object, least: int) -> int:
        return value if type(value) is int and least <= value < 2**31 else -1

    gpu = DeviceRow(uuid=uuid, sm_count=number(sms, 1))
    if number(major, 1) > 0 and number(minor, 0) >= 0:
        gpu = gpu._replace(compute_major=number(major, 1), compute_minor=number(minor, 0))
    return gpu._replace(name=name) if isinstance(name, str) else gpu


def _time_column(kind: str) -> str:
    return RECORDED[_LIKE.get(kind, kind)].time_column


def _starts_and_ends(rows: Table, kind: str) -> tuple[Any, Any]:
    column = _time_column(kind)
    return rows[column], rows["end_ns" if column == "start_ns" else column]


def _is_timed(rows: Table, kind: str) -> Any:
    starts, ends = _starts_and_ends(rows, kind)
    has_ended = (starts <= ends) & (ends < LATEST_NS)
    is_open = (ends == -1) & (starts < LATEST_NS) if kind == "ranges" else False
    return (starts >= 0) & (has_ended | is_open)


@dataclasses.dataclass
class Process:
    pid: int = -1
    rank: int = -1
    host: str = ""
    command: str | None = None
    visible_devices: str | None = None
    #: Keyed by the device numbers that this process's rows use.
    gpus: dict[int, DeviceRow] = dataclasses.field(default_factory=dict)
    #: The PyTorch threads that launch the backward pass.
    autograd_threads: set[int] = dataclasses.field(default_factory=set)
    backward_nodes: Table = dataclasses.field(default_factory=lambda: unknown(backward.NODE, 0))
    #: In order of time.
    memory_events: Table = dataclasses.field(default_factory=lambda: unknown(memory.EVENT, 0))
    #: The size of each GPU's memory, if it is known.
    capacities: dict[int, int] = dataclasses.field(default_factory=dict)


class Profile:
    """Readers add rows with epoch times, a row of `processes`, and that process's GPU number.

    They leave the derived columns at -1. `finish` fills in launches, range ids and stacks.
    """

    def __init__(self, request: Request) -> None:
        self._request = request
        self.names: dict[str, int] = {}
        self.batches: dict[str, list[Table]] = defaultdict(list)
        self._numbers: dict[int, int] = {}
        self.processes: list[Process] = []
        self.frames: list[Frame] = []
        self.tables = Tables()
        #: The start and end of profiling, if the file has them.
        self.span: tuple[int, int] | None = None

    def name_id(self, name: str) -> int:
        return self.names.setdefault(name, len(self.names))

    def process_number(self, key: int) -> int:
        """Return the row of `processes` for the reader's key, adding a row if the key is new."""
        if key not in self._numbers:
            if len(self.processes) == MAX_PROCESSES:
                raise FormatError(f"it has more than {MAX_PROCESSES:,} processes")
            self._numbers[key] = len(self.processes)
            self.processes.append(Process(rank=self._request.rank))
        return self._numbers[key]

    def by_key(self) -> dict[int, Process]:
        return {key: self.processes[number] for key, number in self._numbers.items()}

    def add(self, kind: str, rows: Table) -> None:
        if len(rows):
            self.batches[kind].append(rows)

    def note(self, sentence: str, *, damaged: int = 0) -> None:
        self.tables.notes.append(sentence)
        self.tables.losses["damaged"] += damaged

    def finish(self) -> Tables:
        rows = {kind: self.in_order(kind) for kind in _KINDS}
        members = {kind: dict(groups(rows[kind]["process"])) for kind in _KINDS}
        stacks = CallStacks(self.frames)
        derived: dict[str, list[Table]] = defaultdict(list)
        devices: dict[object, tuple[int, DeviceRow]] = {}
        processes, too_deep = [], 0
        for number, process in enumerate(self.processes):
            indices = {kind: members[kind].get(number, slice(0)) for kind in _KINDS}
            own = {kind: rows[kind][index] for kind, index in indices.items()}
            calls = own["api"]
            if len(own["launches"]):
                calls = sort(np.concatenate([calls, own["launches"]]), "start_ns")
            linking.find_launches(own, calls)
            callers = linking.backward_callers(own, process.autograd_threads)
            too_deep += linking.find_owners(own, callers)
            events = process.memory_events
            samples, stack_ids = stacks.add(own, process.backward_nodes, callers, events)
            made = memory.snapshots(events, stack_ids, process.capacities)
            for kind, table in (*made.items(), ("stack_samples", samples)):
                derived[kind].append(table)
            self._number_gpus(number, own | made, devices)
            for kind, index in indices.items():
                if not isinstance(index, slice):
                    rows[kind][index] = own[kind]
            who = process.host, process.pid, process.rank, process.command, process.visible_devices
            processes.append((*who, True, -1, -1, *self._span_of(own | made)))
        if too_deep := too_deep + stacks.too_deep:
            self.note(
                f"{too_deep:,} ranges or calls are nested more than {nesting.MAX_DEPTH} deep, and "
                "count as children of the one at that depth. Are ranges left open?"
            )
        tables = self.tables
        tables.rows |= {kind: rows[kind] for kind in _KINDS if kind not in _LIKE}
        tables.rows |= stacks.tree.tables()
        for kind, parts in derived.items():
            tables.rows[kind] = sort(np.concatenate(parts), _time_column(kind))
        tables.rows["processes"] = np.array(processes, dtype_of("processes"))
        tables.rows["devices"] = device_table(row for _, row in devices.values())
        tables.names = name_array(list(self.names))
        spans = [row[-2:] for row in processes if row[-2] >= 0] or [(0, 0)]
        tables.start_ns, tables.end_ns = min(s for s, _ in spans), max(e for _, e in spans)
        return tables

    def in_order(self, kind: str) -> Table:
        """Take the rows of one kind, sorted by time. Drop and count those with invalid times."""
        batches = self.batches.pop(kind, [unknown(dtype_of(kind), 0)])
        rows = batches[0] if len(batches) == 1 else joined(batches)
        is_timed = np.concatenate([_is_timed(block, kind) for block in blocks(rows)])
        if not is_timed.all():
            self.tables.losses["no_timestamps"] += int(np.count_nonzero(~is_timed))
            rows = rows[is_timed]
        if kind in ("ranges", "functions"):
            return rows.take(nesting.outer_first(rows["start_ns"], rows["end_ns"]))
        return sort(rows, _time_column(kind))

    def _span_of(self, rows: dict[str, Table]) -> tuple[int, int]:
        first, last = self.span or (NEVER, -1)
        for kind, table in rows.items():
            if len(table):
                starts, ends = _starts_and_ends(table, kind)
                first = min(first, int(starts[0]))
                last = max(last, int(starts[-1]), int(ends.max()))
        return (first, last) if 0 <= first <= last else (-1, -1)

    def _number_gpus(self, number: int, rows: dict[str, Table], devices: dict[Any, Any]) -> None:
        process = self.processes[number]
        found = [
            block[name]
            for table in rows.values()
            for name in DEVICE_COLUMNS
            if name in (table.dtype.names or ())
            for block in blocks(table)
        ]
        listed = [distinct(column) for column in found]
        used = {gpu for gpus in listed for gpu in gpus if 0 <= gpu < MAX_GPUS}
        if self._request.is_alone and len(self.processes) == 1:  # Keep CUDA's numbering.
            known = (gpu for gpu in process.gpus if gpu < MAX_GPUS)
            used = set(range(max([*used, *known], default=-1) + 1))
        numbers = {-1: -1}
        for own in sorted(used):
            gpu = process.gpus.get(own, DeviceRow())._replace(host=process.host)
            key = process.host, gpu.uuid or (own, process.visible_devices)
            numbers[own], _ = devices.setdefault(key, (len(devices), gpu))
        for column, gpus in zip(found, listed, strict=True):
            if any(numbers.get(gpu) != gpu for gpu in gpus):
                column[:] = renumbered(column, lambda gpu: numbers.get(gpu, -1))
