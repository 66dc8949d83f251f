"""Kernels in SQLite, laid out as `nsys export` does, and their sums by name."""

import contextlib
import sqlite3
from pathlib import Path

import pynvmlx

_TABLE = "CUPTI_ACTIVITY_KIND_KERNEL"
_BATCH_ROWS = 100_000

# The columns of nsys in order, each with our column or with a typical constant value.
_COLUMNS: dict[str, str | int] = {
    "start": "start_ns",
    "end": "end_ns",
    "deviceId": 0,
    "contextId": 1,
    "greenContextId": 0,
    "streamId": "stream",
    "correlationId": "correlation",
    "globalPid": 1 << 48 | 3555 << 24,
    **dict.fromkeys(("demangledName", "shortName", "mangledName"), "name_id"),
    "launchType": 1,
    "cacheConfig": 1,
    "registersPerThread": "registers",
    **{
        f"{shape}{axis.upper()}": f"{shape}_{axis}" for shape in ("grid", "block") for axis in "xyz"
    },
    "staticSharedMemory": "static_shared",
    "dynamicSharedMemory": "dynamic_shared",
    "localMemoryPerThread": 0,
    "localMemoryTotal": 155_713_536,
    "gridId": "correlation",
    "sharedMemoryExecuted": 32_768,
    "graphNodeId": 0,
    "sharedMemoryLimitConfig": 0,
}

# SQLite has no median. Names are looked up after the grouping, which is the quicker way.
_SUMS = f"""
    SELECT value, calls, total, mean, least, most FROM StringIds JOIN (
        SELECT demangledName, count(*) AS calls, sum(end - start) AS total,
            avg(end - start) AS mean, min(end - start) AS least, max(end - start) AS most
        FROM {_TABLE} GROUP BY demangledName
    ) ON id = demangledName ORDER BY total DESC
"""


def write(trace: pynvmlx.Trace, path: Path) -> None:
    ours = list(dict.fromkeys(value for value in _COLUMNS.values() if isinstance(value, str)))
    values = [f"?{ours.index(v) + 1}" if isinstance(v, str) else str(v) for v in _COLUMNS.values()]
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value TEXT)")
        database.execute(f"CREATE TABLE {_TABLE} ({' INTEGER, '.join(_COLUMNS)} INTEGER)")
        database.executemany("INSERT INTO StringIds VALUES (?, ?)", enumerate(trace.names))
        for at in range(0, len(trace.kernels), _BATCH_ROWS):
            batch = trace.kernels[at : at + _BATCH_ROWS].copy()
            for column in "start_ns", "end_ns":
                batch[column] -= trace._data.start_ns
            rows = zip(*(batch[column].tolist() for column in ours), strict=True)
            database.executemany(f"INSERT INTO {_TABLE} VALUES ({', '.join(values)})", rows)


def sums(path: Path) -> list[tuple[str, int, int, float, int, int]]:
    """Name, count, total, mean, min and max, with the longest total first."""
    with contextlib.closing(sqlite3.connect(path)) as database:
        return database.execute(_SUMS).fetchall()
