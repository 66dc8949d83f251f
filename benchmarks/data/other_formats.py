"""A trace's kernels, each with the call that launched it, as other profilers would write them."""

import contextlib
import json
import sqlite3
from collections.abc import Iterator
from pathlib import Path

import pynvmlx
from data import nsys_table

_BATCH_ROWS = 100_000
_PID = 3555
_LAUNCH_NS = 2500
_COLUMNS = "name_id start_ns end_ns launch_ns correlation stream registers grid_x block_x"

_CALLS = """
    CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (
        start INTEGER, end INTEGER, eventClass INTEGER, globalTid INTEGER, correlationId INTEGER,
        nameId INTEGER, returnValue INTEGER, callchainId INTEGER
    )
"""

# With Kineto's own spacing, and the two ends of the arrow that it draws for each launch.
_EVENTS = """
  {{
    "ph": "X", "cat": "cuda_runtime", "name": "cudaLaunchKernel", "pid": {pid}, "tid": {pid},
    "ts": {launch}, "dur": {call},
    "args": {{
            "External id": {id}, "cbid": 211, "correlation": {id}
    }}
  }},
  {{
    "ph": "s", "id": {id}, "pid": {pid}, "tid": {pid}, "ts": {launch},
    "cat": "ac2g", "name": "ac2g"
  }},
  {{
    "ph": "X", "cat": "kernel", "name": {name}, "pid": 0, "tid": {stream},
    "ts": {start}, "dur": {length},
    "args": {{
      "External id": {id}, "queued": 0, "device": 0, "context": 1,
      "stream": {stream}, "correlation": {id},
      "registers per thread": {registers}, "shared memory": 0,
      "blocks per SM": 1.000000, "warps per SM": 8.000000,
      "grid": [{grid}, 1, 1], "block": [{block}, 1, 1], "est. achieved occupancy %": 13
    }}
  }},
  {{
    "ph": "f", "id": {id}, "pid": 0, "tid": {stream}, "ts": {start},
    "cat": "ac2g", "name": "ac2g", "bp": "e"
  }},"""


def _rows(trace: pynvmlx.Trace) -> Iterator[tuple[int, ...]]:
    """With times from the trace's start."""
    for at in range(0, len(trace.kernels), _BATCH_ROWS):
        batch = trace.kernels[at : at + _BATCH_ROWS].copy()
        for column in "start_ns", "end_ns", "launch_ns":
            batch[column] -= trace._data.start_ns
        yield from batch[_COLUMNS.split()].tolist()


def write_nsys(trace: pynvmlx.Trace, path: Path) -> None:
    nsys_table.write(trace, path)
    name_id, thread = len(trace.names), 1 << 48 | _PID << 24 | _PID
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute("INSERT INTO StringIds VALUES (?, 'cudaLaunchKernel_v7000')", (name_id,))
        database.execute(_CALLS)
        database.executemany(
            "INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME "
            f"VALUES (?1, ?1 + {_LAUNCH_NS}, 0, {thread}, ?2, {name_id}, 0, NULL)",
            (row[3:5] for row in _rows(trace)),
        )


def _microseconds(ns: int) -> str:
    return f"{ns // 1000}.{ns % 1000:03}"


def write_kineto(trace: pynvmlx.Trace, path: Path) -> None:
    names = [json.dumps(name) for name in trace.names]
    header = {
        "schemaVersion": 1,
        "deviceProperties": [{"id": 0, "name": trace.devices["name"][0]}],
        "distributedInfo": {"rank": 0},
        "baseTimeNanoseconds": trace._data.start_ns,
    }
    last = {"ph": "M", "name": "process_name", "ts": 0, "pid": _PID, "tid": 0}
    with path.open("w") as file:
        file.write(f'{json.dumps(header)[:-1]},\n  "traceEvents": [')
        for name, start, end, launch, correlation, stream, registers, grid, block in _rows(trace):
            times = {"start": start, "length": end - start, "launch": launch, "call": _LAUNCH_NS}
            file.write(
                _EVENTS.format(
                    **{key: _microseconds(ns) for key, ns in times.items()},
                    pid=_PID,
                    id=correlation,
                    name=names[name],
                    stream=stream,
                    registers=registers,
                    grid=grid,
                    block=block,
                )
            )
        file.write(json.dumps(last | {"args": {"name": "python"}}) + "]}")
