"""GPU work, API calls and ranges, with every column that Nsight Systems gives their tables."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.summary.ranges import tree_of
from pynvmlx._formats.attachment import SQLITE_COLUMNS, SQLITE_PREFIX
from pynvmlx._formats.writers.nsys.database import Column, Computed, OutputDatabase
from pynvmlx._formats.writers.nsys.target import ID_BITS, UNKNOWN_MEMORY
from pynvmlx._formats.writers.shared import flat
from pynvmlx._model.arrays import positions
from pynvmlx._model.tables import Tables

Rows = Mapping[str, NDArray[Any]]
Columns = dict[str, Column]

_BATCH_ROWS = 2**15
_STRINGS = "StringIds", "id INTEGER NOT NULL PRIMARY KEY, value TEXT NOT NULL"
_MARK, _PUSH_POP, _START_END = 34, 59, 60
_TOKEN = re.compile(r"\(anonymous namespace\)|[<>(]|[\w$]+")


def short_name(name: str) -> str:
    """Strip the return type, scopes, template arguments and parameters from a C++ name."""
    depth, last = 0, name
    for token in _TOKEN.findall(name) if name.endswith((")", ">")) else ():
        if token in "<>":
            depth += 1 if token == "<" else -1
        elif depth == 0 and token == "(":
            break
        elif depth == 0 and token[0] != "(":
            last = token
    return last


def _absent(names: str) -> Columns:
    return dict.fromkeys(names.split(", "))


def _memory(rows: Rows, column: str) -> NDArray[Any]:
    codes = flat.label_codes(column, rows[column])
    return np.where(codes < 0, UNKNOWN_MEMORY, codes)


class EventWriter:
    """In StringIds, a name's id is its `name_id`. The short names come after those."""

    def __init__(self, database: OutputDatabase, metadata: Tables) -> None:
        self._database, self._names, self._origin = database, metadata.names, metadata.start_ns
        self._global_pid = 0
        self._ids = {name: name_id for name_id, name in enumerate(metadata.names)}
        self._short_names: list[str] = []
        self._short_ids = np.full(len(metadata.names), -1, np.int64)
        self._is_driver_call = np.array([bool(re.match("cu[A-Z]", n)) for n in self._names], bool)
        database.add_rows(*_STRINGS, enumerate(metadata.names))

    def write(self, batch: Tables, global_pid: int) -> None:
        self._global_pid = global_pid
        unnested = self._unnested(batch)
        for table, theirs, columns_of in (
            ("kernels", "CUPTI_ACTIVITY_KIND_KERNEL", self._kernels),
            ("memcpys", "CUPTI_ACTIVITY_KIND_MEMCPY", self._copies),
            ("memsets", "CUPTI_ACTIVITY_KIND_MEMSET", self._memsets),
            ("api", "CUPTI_ACTIVITY_KIND_RUNTIME", self._calls),
            ("ranges", "NVTX_EVENTS", lambda rows: self._ranges(rows, unnested)),
        ):
            for rows in flat.split_rows(batch.rows[table], _BATCH_ROWS):
                own = flat.contiguous_columns(rows)
                added = {SQLITE_PREFIX + column: own[column] for column in SQLITE_COLUMNS[table]}
                self._database.add_columns(theirs, columns_of(own) | added, len(rows))

    def finish(self) -> None:
        self._database.add_rows(*_STRINGS, enumerate(self._short_names, len(self._names)))

    def _shortened(self, name_ids: NDArray[Any]) -> NDArray[Any]:
        for name_id in np.unique(name_ids[self._short_ids[name_ids] < 0]).tolist():
            if (short := short_name(self._names[name_id])) not in self._ids:
                self._ids[short] = len(self._names) + len(self._short_names)
                self._short_names.append(short)
            self._short_ids[name_id] = self._ids[short]
        return self._short_ids.take(name_ids)

    def _times(self, rows: Rows) -> Columns:
        """A row may start before the session, so -1 is a real time here and not NULL."""
        return {end: Computed("{}", rows[f"{end}_ns"] - self._origin) for end in ("start", "end")}

    def _thread(self, rows: Rows) -> NDArray[Any]:
        threads: NDArray[np.int64] = rows["thread"].clip(0).astype(np.int64)
        return np.asarray(threads % 2**ID_BITS + self._global_pid)

    def _work(self, rows: Rows) -> Columns:
        return self._times(rows) | {
            "deviceId": rows["device"],
            **_absent("contextId, greenContextId"),
            "streamId": rows["stream"],
            "correlationId": rows["correlation"],
            "globalPid": self._global_pid,
        }

    def _kernels(self, rows: Rows) -> Columns:
        shape = [(kind, axis) for kind in ("grid", "block") for axis in "xyz"]
        return self._work(rows) | {
            "demangledName": rows["name_id"],
            "shortName": self._shortened(rows["name_id"]),
            **_absent("mangledName, launchType, cacheConfig"),
            "registersPerThread": rows["registers"],
            **{f"{kind}{axis.upper()}": rows[f"{kind}_{axis}"] for kind, axis in shape},
            "staticSharedMemory": rows["static_shared"],
            "dynamicSharedMemory": rows["dynamic_shared"],
            **_absent("localMemoryPerThread, localMemoryTotal, gridId, sharedMemoryExecuted"),
            **_absent("graphNodeId, sharedMemoryLimitConfig"),
            "graphId": rows["graph"],
        }

    def _copies(self, rows: Rows) -> Columns:
        return self._work(rows) | {
            "bytes": rows["bytes"],
            "copyKind": flat.label_codes("direction", rows["direction"]) + 1,
            "deprecatedSrcId": None,
            "srcKind": _memory(rows, "src_kind"),
            "dstKind": _memory(rows, "dst_kind"),
            "srcDeviceId": rows["src_device"],
            "srcContextId": None,
            "dstDeviceId": rows["dst_device"],
            **_absent("dstContextId, migrationCause, graphNodeId, virtualAddress"),
        }

    def _memsets(self, rows: Rows) -> Columns:
        return self._work(rows) | {
            "value": None,
            "bytes": rows["bytes"],
            "graphNodeId": None,
            "memKind": _memory(rows, "memory_kind"),
        }

    def _calls(self, rows: Rows) -> Columns:
        return self._times(rows) | {
            "eventClass": self._is_driver_call[rows["name_id"]].astype(np.int64),
            "globalTid": self._thread(rows),
            "correlationId": rows["correlation"],
            "nameId": rows["name_id"],
            "returnValue": rows["status"],
            "callchainId": None,
        }

    @staticmethod
    def _unnested(batch: Tables) -> NDArray[Any]:
        """Return the sorted ids of the ranges that end after their parent does."""
        if (tree := tree_of(batch)) is None:
            return np.empty(0, np.int64)
        return tree.ids[(tree.parents >= 0) & (tree.ends > tree.ends[tree.parents])]

    def _ranges(self, rows: Rows, unnested: NDArray[Any]) -> Columns:
        lengths = np.where(rows["end_ns"] < 0, -1, rows["end_ns"] - rows["start_ns"])
        is_unnested = positions(unnested, rows["id"]) >= 0
        never = np.iinfo(np.int64).max
        ends = np.where(lengths > 0, rows["end_ns"] - self._origin, never)
        return self._times(rows) | {
            "end": Computed(f"nullif({{}}, {never})", ends),
            "eventType": np.select([lengths == 0, is_unnested], [_MARK, _START_END], _PUSH_POP),
            "rangeId": np.where(is_unnested, rows["id"], -1),
            **_absent("category, color"),
            "text TEXT": Computed("(SELECT value FROM StringIds WHERE id = {})", rows["name_id"]),
            "globalTid": self._thread(rows),
            **_absent("endGlobalTid, textId"),
            "domainId": 0,
            **_absent("uint64Value, int64Value, doubleValue REAL, uint32Value, int32Value"),
            **_absent("floatValue REAL, jsonTextId, jsonText TEXT, binaryData TEXT"),
        }
