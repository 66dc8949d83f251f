"""Read what `nvprof -o` writes. Each file holds one process."""

import re
import struct
import uuid
from collections.abc import Mapping

import numpy as np

from pynvmlx._formats.readers.shared.arrays import distinct, renumbered, unknown
from pynvmlx._formats.readers.shared.profile import Profile, dtype_of, stated_gpu
from pynvmlx._formats.readers.shared.request import Request
from pynvmlx._formats.readers.sqlite import cupti_columns
from pynvmlx._formats.readers.sqlite.cupti_columns import LOST_NAME, PREFIX
from pynvmlx._formats.readers.sqlite.database import Database
from pynvmlx._formats.readers.sqlite.nvprof import calls
from pynvmlx._model.tables import LABELS, Table, Tables
from pynvmlx._symbols import demangling

# Bits of a marker's flags.
_MARK, _START, _END = 1, 2, 4
_PROCESS_OBJECT = 1
# The unified memory counters that are transfers. Their kinds equal CUPTI's copy directions.
_MIGRATIONS = 1, 2, 8
_HOST_TO_DEVICE = 1
_MANAGED = 5
_UNREAD = {
    PREFIX + "EVENT": "hardware events",
    PREFIX + "METRIC": "hardware metrics",
    PREFIX + "PC_SAMPLING": "PC samples",
    PREFIX + "ENVIRONMENT": "samples of clocks, power and temperature",
    PREFIX + "OPENACC_LAUNCH": "OpenACC's events",
    PREFIX + "OPENMP": "OpenMP's events",
}


def recognizes(database: Database) -> bool:
    kinds = "CONCURRENT_KERNEL", "KERNEL", "MEMCPY", "RUNTIME", "MARKER"
    return database.has("StringTable") and any(database.has(PREFIX + kind) for kind in kinds)


def _process_and_thread(blob: object) -> tuple[int, int]:
    if not isinstance(blob, bytes) or len(blob) < 8:
        return -1, -1
    pid, thread = struct.unpack_from("<II", blob)
    return pid & 0x7FFFFFFF, thread & 0x7FFFFFFF


class _Reader:
    def __init__(self, database: Database, request: Request) -> None:
        self._database, self.profile = database, Profile(request)
        self._process = self.profile.processes[self.profile.process_number(0)]
        self._strings: dict[int, str] = dict(database.rows("StringTable", "_id_ value", str))
        if self._strings.get(0) == "-- null --":
            del self._strings[0]

    def _rows(self, table: str, kind: str, columns: Mapping[str, str]) -> Table:
        self._database.require(PREFIX + table, "start", "end")
        rows = self._database.integers(PREFIX + table, dtype_of(kind), columns)
        rows["process"] = 0
        # CUPTI writes 0 for a time, a graph or a kind that it does not have.
        for name in {"start_ns", "end_ns", "graph", *LABELS} & set(rows.dtype.names or ()):
            rows[name][rows[name] == 0] = -1
        return rows

    def read_kernels(self) -> None:
        columns = cupti_columns.KERNEL | {"name_id": "name"}
        tables = "CONCURRENT_KERNEL", "KERNEL", "CDP_KERNEL"
        batches = [self._rows(table, "kernels", columns) for table in tables]
        used = {key for rows in batches for key in distinct(rows["name_id"])}
        symbols = {key: self._strings.get(key, LOST_NAME) for key in used}
        readable, notes = demangling.demangle(symbols.values())
        names = {key: readable.get(symbol, symbol) for key, symbol in symbols.items()}
        for rows in batches:
            rows["name_id"] = renumbered(rows["name_id"], lambda k: self.profile.name_id(names[k]))
            self.profile.add("kernels", rows)
        for note in notes:
            self.profile.note(note)
        replays = self._rows("GRAPH_TRACE", "kernels", cupti_columns.WORK)
        cupti_columns.add_replays(self.profile, replays)

    def read_copies(self) -> None:
        for table in "MEMCPY", "MEMCPY2":
            self.profile.add("memcpys", self._rows(table, "memcpys", cupti_columns.COPY))
        columns = cupti_columns.WORK | {"bytes": "bytes", "memory_kind": "memoryKind"}
        self.profile.add("memsets", self._rows("MEMSET", "memsets", columns))
        if "end" not in self._database.columns(PREFIX + "UNIFIED_MEMORY_COUNTER"):
            return  # Before CUDA 8 these are only counts.
        columns = cupti_columns.TIMES | {"bytes": "value", "direction": "counterKind"}
        columns |= {"stream": "streamId", "src_device": "srcId", "dst_device": "dstId"}
        rows = self._rows("UNIFIED_MEMORY_COUNTER", "memcpys", columns)
        rows = rows[np.isin(rows["direction"], _MIGRATIONS)]
        is_inward = rows["direction"] == _HOST_TO_DEVICE
        rows["device"] = np.where(is_inward, rows["dst_device"], rows["src_device"])
        rows["src_device"] = rows["dst_device"] = -1
        rows["src_kind"] = rows["dst_kind"] = _MANAGED
        self.profile.add("memcpys", rows)

    def read_allocations(self) -> None:
        columns = {"address": "address", "bytes": "bytes", "device": "deviceId"}
        columns |= {"memory_kind": "memoryKind"}
        for freed, when in enumerate(("start", "end")):
            rows = self._rows("MEMORY", "allocations", columns | {"time_ns": when})
            rows["freed"] = freed
            self.profile.add("allocations", rows[rows["time_ns"] > 0])

    def read_calls(self) -> None:
        columns = cupti_columns.CALL | {"name_id": "cbid", "thread": "threadId"}
        for table in "RUNTIME", "DRIVER":
            rows = self._rows(table, "api", columns)
            rows["thread"] &= 0x7FFFFFFF
            rows["name_id"] = renumbered(rows["name_id"], calls.namer(table, self.profile.name_id))
            self.profile.add("api", rows)
            for (pid,) in self._database.rows(PREFIX + table, "processId", int):
                self._process.pid = pid & 0x7FFFFFFF
                break

    def read_ranges(self) -> None:
        """A range is two rows with one id, in any order."""
        begun: list[tuple[object, int, int, int, int]] = []
        ends: dict[object, int] = {}
        markers = self._database.rows(PREFIX + "MARKER", "id name objectId flags timestamp", int)
        for key, name, who, flags, time_ns in markers:
            if not isinstance(flags, int):
                self.profile.tables.losses["damaged"] += 1
            elif flags & _END:
                ends[key] = time_ns
            elif flags & (_START | _MARK):
                pid, thread = _process_and_thread(who)
                self._process.pid = max(self._process.pid, pid)
                name_id = self.profile.name_id(self._strings.get(name, ""))
                begun.append((key, time_ns, time_ns if flags & _MARK else -1, thread, name_id))
        rows = unknown(dtype_of("ranges"), len(begun))
        rows[["start_ns", "end_ns", "thread", "name_id"]] = [
            (start, ends.get(key, -1) if end < 0 else end, *rest)
            for key, start, end, *rest in begun
        ]
        rows["process"] = 0
        self.profile.add("ranges", rows)

    def describe(self) -> None:
        columns = "name uuid numMultiprocessors computeCapabilityMajor computeCapabilityMinor id"
        for name, raw, *size, number in self._database.rows(PREFIX + "DEVICE", columns, int):
            is_known = isinstance(raw, bytes) and len(raw) == 16 and any(raw)
            gpu_uuid = f"GPU-{uuid.UUID(bytes=raw)}" if is_known else ""
            self._process.gpus[number] = stated_gpu(self._strings.get(name), gpu_uuid, *size)
        for kind, name in self._database.rows(PREFIX + "NAME", "objectKind name"):
            if kind == _PROCESS_OBJECT and name in self._strings:
                self._process.command = text = self._strings[name]
                if rank := re.search(r"\brank[-_ :=]*([0-9]{1,7})\b", text, re.IGNORECASE):
                    self._process.rank = int(rank[1])


def read(database: Database, request: Request) -> Tables:
    reader = _Reader(database, request)
    reader.read_kernels()
    reader.read_copies()
    reader.read_allocations()
    reader.read_calls()
    reader.read_ranges()
    reader.describe()
    cupti_columns.note_unread(database, reader.profile, _UNREAD)
    return reader.profile.finish()
