"""Made-up files in the layouts of other profilers, and the real ones kept beside the project."""

import contextlib
import gzip
import json
import sqlite3
import struct
from pathlib import Path

import pytest

from pynvmlx._cli import main
from support import children

EPOCH = 1_700_000_000 * 10**9
CUPTI = "CUPTI_ACTIVITY_KIND_"
UUID = "01234567-89ab-cdef-0123-456789abcdef"
SIZE = ["sm_count", "compute_major", "compute_minor"]


def public(name):
    """Other people's files are no part of the project, so a checkout may lack them."""
    path = children.TESTS.parent.parent / "shared/data/public" / name
    return path if path.is_file() else pytest.skip(f"needs {path}")


def gzipped(path):
    packed = Path(f"{path}.gz")
    packed.write_bytes(gzip.compress(Path(path).read_bytes(), 1))
    return packed


def report(capsys, *words, status=0):
    """What the command prints, with single spaces."""
    every_table = [] if {"--by", "--tree", "--csv"} & set(words) else ["--all"]
    assert main(["report", *map(str, words), *every_table]) == status
    printed = capsys.readouterr()
    return " ".join((printed.err if status else printed.out).split())


def spelled(trace, table, columns):
    """Rows as tuples, with `name` for a name's text, and with times from EPOCH."""

    def column(name):
        if name == "name":
            return trace.names[rows["name_id"]].tolist()
        values = rows[name].tolist()
        return [v - EPOCH if v > 0 else v for v in values] if name.endswith("_ns") else values

    rows = getattr(trace, table)
    return list(zip(*map(column, columns.split()), strict=True))


def database(path, tables, script=""):
    """Each table is a list of dicts. Unless the script makes it, it has the columns they name."""
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        connection.executescript(f"PRAGMA synchronous = OFF; {script}")
        for table, rows in tables.items():
            names = ", ".join(dict.fromkeys(name for row in rows for name in row))
            connection.execute(f"CREATE TABLE IF NOT EXISTS {table} ({names})")
            listed = connection.execute(f"PRAGMA table_info({table})").fetchall()
            blank = {
                name: bytes(8) if kind == "BLOB" else 0
                for _, name, kind, is_required, *_ in listed
                if is_required
            }
            for row in (blank | row for row in rows):
                marks = ", ".join("?" * len(row))
                query = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({marks})"
                connection.execute(query, list(row.values()))
    return path


def _shape(grid=(1, 1, 1), block=(1, 1, 1)):
    sizes = zip(("grid",) * 3 + ("block",) * 3, "XYZXYZ", grid + block, strict=True)
    return {part + axis: size for part, axis, size in sizes}


def global_id(pid, thread=0):
    return 1 << 48 | pid << 24 | thread


def nsys_kernel(start, end, name=1, correlation=1, pid=100, device=0):
    row = {"start": start, "end": end, "deviceId": device, "streamId": 7}
    row |= {"correlationId": correlation, "globalPid": global_id(pid), "demangledName": name}
    row |= {"registersPerThread": 32, **_shape((4, 2, 1), (128, 1, 1))}
    return row | {"staticSharedMemory": 256, "dynamicSharedMemory": 1024}


def nsys_call(start, end, correlation, pid=100, thread=101):
    row = {"start": start, "end": end, "globalTid": global_id(pid, thread)}
    return row | {"correlationId": correlation, "nameId": 3, "returnValue": 0}


def nsys(path, script="", **changes):
    """Of `gemm` twice and `relu` once, not in order. A table that is set to None is left out."""
    strings = "", "gemm", "relu", "cudaLaunchKernel_v7000", "registered", "pt_autograd_0"
    tables = {
        "StringIds": [{"id": key, "value": text} for key, text in enumerate(strings)],
        "TARGET_INFO_SESSION_START_TIME": [{"utcEpochNs": EPOCH}],
        "TARGET_INFO_GPU": [{"id": 0, "name": "Made-up GPU", "uuid": UUID, "cuDevice": 0}],
        "KERNEL": [
            nsys_kernel(5000, 5300, 2, 2),
            nsys_kernel(2000, 3000, 1, 1),
            nsys_kernel(9000, 11_000, 1, 3),
        ],
        "RUNTIME": [nsys_call(1000, 1100, 1), nsys_call(4000, 4200, 2), nsys_call(8000, 8300, 3)],
    }
    short = "KERNEL", "RUNTIME", "MEMCPY", "MEMSET", "GRAPH_TRACE"
    named = {CUPTI * (k in short) + k: rows for k, rows in (tables | changes).items() if rows}
    return database(path, named, script)


def nvprof_work(start, end, correlation, **more):
    row = {"start": EPOCH + start, "end": EPOCH + end, "deviceId": 0, "contextId": 1}
    return row | {"streamId": 7, "correlationId": correlation} | more


def nvprof_kernel(start, end, name, correlation):
    more = {"name": name, "registersPerThread": 32, **_shape((4, 2, 1), (128, 1, 1))}
    more |= {"staticSharedMemory": 256, "dynamicSharedMemory": 1024, "cacheConfig": b"\0"}
    return nvprof_work(start, end, correlation, **more)


def nvprof_call(start, end, correlation, cbid=211):
    row = {"cbid": cbid, "start": EPOCH + start, "end": EPOCH + end, "processId": 100}
    return row | {"threadId": 101, "correlationId": correlation, "returnValue": 0}


def nvprof_marker(flags, time, key, name=0):
    row = {"flags": flags, "timestamp": EPOCH + time, "id": key, "objectKind": 2}
    return row | {"objectId": struct.pack("<III", 100, 101, 0), "name": name}


def nvprof(path, script="", **changes):
    """The same kernels as `nsys` has, with a copy, a memset and a range."""
    strings = "-- null --", "_Z4gemmPfi", "relu", "step", "Made-up GPU", "MPI Rank 3"
    copy = {"copyKind": 1, "srcKind": 1, "dstKind": 3, "bytes": 4096}
    tables = {
        "CONCURRENT_KERNEL": [
            nvprof_kernel(5000, 5300, 2, 2),
            nvprof_kernel(2000, 3000, 1, 1),
            nvprof_kernel(9000, 11_000, 1, 3),
        ],
        "MEMCPY": [nvprof_work(12_000, 12_700, 4, **copy)],
        "MEMSET": [nvprof_work(13_000, 13_050, 5, bytes=64, memoryKind=3)],
        "RUNTIME": [
            *(nvprof_call(1000, 1100, 1), nvprof_call(4000, 4200, 2), nvprof_call(8000, 8300, 3)),
            *(nvprof_call(11_500, 12_800, 4, cbid=31), nvprof_call(12_900, 12_950, 5, cbid=49)),
        ],
        "MARKER": [nvprof_marker(2, 500, 1, 3), nvprof_marker(4, 4500, 1)],
        "DEVICE": [{"id": 0, "name": 4, "uuid": bytes.fromhex(UUID.replace("-", ""))}],
    }
    named = {CUPTI + name: rows for name, rows in (tables | changes).items() if rows}
    named["StringTable"] = [{"_id_": key, "value": text} for key, text in enumerate(strings)]
    return database(path, named, script)


def event(category, name, start_ns, end_ns, pid=100, tid=101, **args):
    times = {"ts": start_ns / 1000, "dur": (end_ns - start_ns) / 1000}
    return {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, **times, "args": args}


def kineto_kernel(name, start_ns, end_ns, correlation=1, device=0):
    args = {"device": device, "stream": 7, "correlation": correlation, "registers per thread": 32}
    args |= {"grid": [4, 2, 1], "block": [128, 1, 1], "shared memory": 1280}
    return event("kernel", name, start_ns, end_ns, device, 7, **args)


def kineto_call(start_ns, end_ns, correlation, **who):
    return event(
        "cuda_runtime", "cudaLaunchKernel", start_ns, end_ns, correlation=correlation, **who
    )


def kineto_events():
    """The same kernels as `nsys` has."""
    return [
        kineto_kernel("relu", 5000, 5300, 2),
        kineto_kernel("gemm", 2000, 3000, 1),
        kineto_kernel("gemm", 9000, 11_000, 3),
        *(kineto_call(1000, 1100, 1), kineto_call(4000, 4200, 2), kineto_call(8000, 8300, 3)),
    ]


def kineto(path, events=None, **header):
    document = {"schemaVersion": 1, "deviceProperties": [{"id": 0, "name": "Made-up GPU"}]}
    document |= {"baseTimeNanoseconds": EPOCH, **header}
    document["traceEvents"] = kineto_events() if events is None else events
    Path(path).write_text(json.dumps(document, indent=1))
    return path


def training_step(path, *, has_flows=True):
    """The real trace of torch-cpu.py, with a kernel of 1 us for each operator that computes."""
    real = children.TESTS / "data/other-profilers/torch-cpu.json.gz"
    events = json.loads(gzip.decompress(real.read_bytes()))["traceEvents"]
    computing = {f"aten::{name}" for name in ("addmm", "mm", "mul", "sum", "add_")}
    for number, each in enumerate([each for each in events if each["name"] in computing]):
        link = {"args": {"correlation": number}}
        events.append(each | link | {"cat": "cuda_runtime", "name": "cudaLaunchKernel", "dur": 0})
        events.append(each | link | {"cat": "kernel", "pid": 0, "tid": 7, "dur": 1})
    return kineto(path, [each for each in events if has_flows or each["name"] != "fwdbwd"])


XLA_GPU, XLA_HOST = 1, 701


def xla_event(pid, tid, name, start_ns, end_ns, **args):
    """XLA writes every argument as text."""
    found = event(None, name, start_ns, end_ns, pid, tid, **{k: str(v) for k, v in args.items()})
    return {key: value for key, value in found.items() if key != "cat" and value != {}}


def xla_label(pid, name, tid=None):
    who = {"name": "process_name"} if tid is None else {"name": "thread_name", "tid": tid}
    return {"ph": "M", "pid": pid, **who, "args": {"name": name}}


def xla(path, more=()):
    """The same kernels as `nsys` has, with no date."""
    details = "regs:32 static_shared:256 dynamic_shared:1024 grid:4,2,1 block:128,1,1 occ_pct:100"
    events = [
        xla_label(XLA_GPU, "/device:GPU:0"),
        xla_label(XLA_GPU, "Stream #7(Compute,MemcpyH2D)", 7),
        xla_label(XLA_GPU, "XLA Ops", 99),
        xla_label(XLA_HOST, "/host:CPU"),
        xla_label(XLA_HOST, "python", 101),
    ]
    work = ("gemm", 1000, 2000, 3000), ("relu", 4000, 5000, 5300), ("gemm", 8000, 9000, 11_000)
    for key, (name, launch, *times) in enumerate(work, 1):
        events += [
            xla_event(XLA_HOST, 101, name, launch, launch + 100, correlation_id=key),
            xla_event(XLA_GPU, 7, name, *times, correlation_id=key, kernel_details=details),
            xla_event(XLA_GPU, 99, "fusion.1", *times),
        ]
    document = {"displayTimeUnit": "ns", "traceEvents": [*events, *more, {}]}
    Path(path).write_text(json.dumps(document, separators=(",", ":")))
    return path


PROFILES = {"nsys": nsys, "nvprof": nvprof, "kineto": kineto, "xla": xla}
