"""Read what `nsys export --type sqlite` writes."""

import functools
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

from pynvmlx._formats import attachment
from pynvmlx._formats.readers.shared.arrays import blocks, renumbered
from pynvmlx._formats.readers.shared.profile import Profile, call_name, dtype_of
from pynvmlx._formats.readers.shared.request import Request, UnrelatedFileError
from pynvmlx._formats.readers.sqlite import cupti_columns
from pynvmlx._formats.readers.sqlite.cupti_columns import PREFIX
from pynvmlx._formats.readers.sqlite.database import Database
from pynvmlx._formats.readers.sqlite.nsys import collectives, target
from pynvmlx._formats.readers.sqlite.nsys.target import THREAD_BITS
from pynvmlx._model.tables import Table, Tables

_NVTX = "NVTX_EVENTS"
# Event types of marks, and of push/pop and start/end ranges, from NVTX and from NVTXT files.
_MARKS, _RANGES = (34, 65), (59, 60, 70, 71)
# Indexed by Nsight's memory kind, which counts from 0. The last entry is for unknown kinds.
_MEMORY_KINDS = np.array([1, 2, 3, 4, 5, 6, 7, -1], np.int32)
# Unified memory's migrations have numbers of their own, from 11.
_DIRECTIONS = np.array([-1, *range(1, 11), 1, 2, 8, -1], np.int32)
_MIGRATIONS, _MANAGED = (11, 12, 13), 5
_PEER_TO_PEER = 10
_NO_CUDA = (
    "an export of Nsight Systems with no CUDA activity. Profile the process that uses the GPU, "
    "with `nsys profile --trace=cuda,nvtx`"
)

_ALLOCATION = {
    "time_ns": "start",
    "correlation": "correlationId",
    "address": "address",
    "bytes": "bytes",
    "device": "deviceId",
    "stream": "streamId",
    "memory_kind": "memKind",
    "freed": "memoryOperationType",
}
_UNREAD = {
    "GPU_METRICS": "samples of GPU metrics",
    "SAMPLING_CALLCHAINS": "samples of CPU stacks",
    "CUDA_CALLCHAINS": "stacks of CUDA calls",
    "OSRT_API": "calls of the operating system",
    **dict.fromkeys(["MPI_COLLECTIVES_EVENTS", "MPI_P2P_EVENTS"], "calls of MPI"),
    **dict.fromkeys(["CUDNN_EVENTS", "CUBLAS_EVENTS"], "calls of CUDA's libraries"),
    "CUDA_UM_GPU_PAGE_FAULT_EVENTS": "page faults",
}


def recognizes(database: Database) -> bool:
    tables = PREFIX + "KERNEL", PREFIX + "MEMCPY", PREFIX + "RUNTIME", _NVTX
    about = "ANALYSIS_DETAILS", "TARGET_INFO_SESSION_START_TIME", "TARGET_INFO_GPU"
    return database.has("StringIds") and any(map(database.has, tables + about))


def _translate(rows: Table, column: str, ours: NDArray[np.int32]) -> None:
    rows[column] = ours[np.minimum(rows[column].astype(np.uint32), len(ours) - 1)]


def _with_who(dtype: np.dtype[np.void]) -> np.dtype[np.void]:
    """Add a column `who` for Nsight's global id. It overlays `process` and `thread`."""
    fields = dict(dtype.fields or {})
    fields["who"] = np.dtype("i8"), fields["process"][1]
    formats, offsets = zip(*fields.values(), strict=True)
    return np.dtype({"names": list(fields), "formats": formats, "offsets": offsets})


class _Reader:
    def __init__(self, database: Database, profile: Profile) -> None:
        self._database, self._profile = database, profile
        self.strings: dict[int, str] = dict(database.rows("StringIds", "id value", str))
        self.is_ours = database.has(attachment.SQLITE_TABLE)
        self.origin_ns = target.origin_ns(database, profile)

    def _rows(self, table: str, kind: str, columns: Mapping[str, str]) -> Table:
        """Read a table with epoch times, and split the global id into `process` and `thread`."""
        times = [name for name in ("start_ns", "end_ns", "time_ns") if name in columns]
        self._database.require(table, *(columns[name] for name in times))
        if self.is_ours:
            return self._our_rows(table, kind, columns, times)
        on_host = kind in ("api", "ranges")
        who = {"who": "globalTid" if on_host else "globalPid"}
        rows = self._database.integers(table, _with_who(dtype_of(kind)), {**columns, **who})
        for block in blocks(rows):
            ids = block["who"].copy()
            block["process"] = renumbered(ids >> THREAD_BITS, self._profile.process_number)
            block["thread"] = np.where(ids == -1, -1, ids & (2**THREAD_BITS - 1)) if on_host else -1
            for name in times:
                np.add(block[name], self.origin_ns, out=block[name], where=block[name] != -1)
            if "graph" in columns:
                block["graph"][block["graph"] == 0] = -1
        return rows.view(dtype_of(kind))

    def _our_rows(
        self, table: str, kind: str, columns: Mapping[str, str], times: list[str]
    ) -> Table:
        """In our own exports only a range's end can be NULL, so any other -1 is a real time."""
        added = {c: attachment.SQLITE_PREFIX + c for c in attachment.SQLITE_COLUMNS.get(kind, ())}
        rows = self._database.integers(table, dtype_of(kind), {**columns, **added})
        for name in times:
            is_known = (kind, name) != ("ranges", "end_ns") or rows[name] != -1
            np.add(rows[name], self.origin_ns, out=rows[name], where=is_known)
        return rows

    def _name(self, rows: Table, convert: Callable[[str], str] = str) -> None:
        @functools.cache
        def name_id(theirs: int) -> int:
            return self._profile.name_id(convert(self.strings.get(theirs, cupti_columns.LOST_NAME)))

        for block in blocks(rows):
            block["name_id"] = renumbered(block["name_id"], name_id)

    def read_kernels(self) -> None:
        table = PREFIX + "KERNEL"
        present = self._database.columns(table)
        name = next((n for n in ("demangledName", "shortName") if n in present), "demangledName")
        self._database.require(table, name)
        kernels = self._rows(table, "kernels", cupti_columns.KERNEL | {"name_id": name})
        self._name(kernels)
        self._profile.add("kernels", kernels)
        if len(replays := self._rows(PREFIX + "GRAPH_TRACE", "kernels", cupti_columns.WORK)):
            cupti_columns.add_replays(self._profile, replays)
            self._profile.note(
                "Each replay of a CUDA graph counts as one kernel. For the kernels in it, record "
                "with `nsys profile --cuda-graph-trace=node`."
            )

    def read_memory(self) -> None:
        copies = self._rows(PREFIX + "MEMCPY", "memcpys", cupti_columns.COPY)
        is_migration = np.isin(copies["direction"], _MIGRATIONS)
        _translate(copies, "direction", _DIRECTIONS)
        for side in "src", "dst":
            _translate(copies, f"{side}_kind", _MEMORY_KINDS)
            copies[f"{side}_kind"][is_migration] = _MANAGED
            if not self.is_ours:
                copies[f"{side}_device"][copies["direction"] != _PEER_TO_PEER] = -1
        self._profile.add("memcpys", copies)
        columns = cupti_columns.WORK | {"bytes": "bytes", "memory_kind": "memKind"}
        memsets = self._rows(PREFIX + "MEMSET", "memsets", columns)
        _translate(memsets, "memory_kind", _MEMORY_KINDS)
        self._profile.add("memsets", memsets)
        allocations = self._rows("CUDA_GPU_MEMORY_USAGE_EVENTS", "allocations", _ALLOCATION)
        _translate(allocations, "memory_kind", _MEMORY_KINDS)
        self._profile.add("allocations", allocations)

    def read_calls(self) -> None:
        calls = self._rows(PREFIX + "RUNTIME", "api", cupti_columns.CALL | {"name_id": "nameId"})
        self._name(calls, str if self.is_ours else call_name)
        self._profile.add("api", calls)

    def read_ranges(self) -> None:
        rows = self._rows(_NVTX, "ranges", cupti_columns.TIMES | {"name_id": "eventType"})
        # Both NULL and an end 1 ns before the session's start were read as -1.
        if ((rows["end_ns"] == -1) & (rows["start_ns"] < self.origin_ns)).any():
            ends = (end == -1 for (end,) in self._database.rows(_NVTX, "end"))
            rows["end_ns"][np.fromiter(ends, bool, len(rows))] = self.origin_ns - 1
        is_mark = np.isin(rows["name_id"], _MARKS)
        rows["end_ns"][is_mark] = rows["start_ns"][is_mark]
        is_kept = is_mark | np.isin(rows["name_id"], _RANGES)
        texts = zip(self._database.rows(_NVTX, "textId text"), is_kept.tolist(), strict=False)
        names = (self.strings.get(key, text) for (key, text), kept in texts if kept)
        name_ids = (self._profile.name_id(name if isinstance(name, str) else "") for name in names)
        rows = rows[is_kept]
        rows["name_id"] = np.fromiter(name_ids, np.int32, len(rows))
        self._profile.add("ranges", rows)
        if not self.is_ours:
            collectives.add_to(self._profile, self._database, rows, np.flatnonzero(is_kept))


def read(database: Database, request: Request) -> Tables:
    profile = Profile(request)
    reader = _Reader(database, profile)
    reader.read_kernels()
    reader.read_memory()
    reader.read_calls()
    has_cuda = bool(profile.processes)
    reader.read_ranges()
    if reader.is_ours:
        parts = (part for (part,) in database.rows(attachment.SQLITE_TABLE, "data", bytes))
        return attachment.restore(profile, parts, request.rank)
    if not profile.processes:
        raise UnrelatedFileError(f"it is {_NO_CUDA}")
    if not has_cuda:
        profile.note(f"{request.path} is {_NO_CUDA}.")
    target.describe(database, profile, reader.strings, reader.origin_ns)
    cupti_columns.note_unread(database, profile, _UNREAD)
    return profile.finish()
