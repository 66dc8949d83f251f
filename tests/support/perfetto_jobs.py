"""Made-up jobs to export, and the slices that their rows should become, worked out row by row."""

import random

import numpy as np

from pynvmlx._model import tables as _tables
from support.perfetto_judge import Slice

EPOCH = 1_800_000_000 * 10**9 + 1  # Too large for a float to hold to the nanosecond.
LENGTH = 1000

NAMES = [
    "plain",
    "void f<int, 2>(float*, \"a\", 'b')",
    "</script><b>&amp;",
    "=1+2,\\n\t\r\n\x1b[31m",
    "ядро 核 🙂",
    "",
    "long" * 150_000,
]

_ARGUMENTS = {
    "kernels": "grid_x grid_y grid_z block_x block_y block_z registers static_shared "
    "dynamic_shared correlation graph range_id",
    "memcpys": "bytes src_kind dst_kind src_device dst_device correlation graph range_id",
    "memsets": "bytes memory_kind correlation graph range_id",
    "api": "status correlation",
    "ranges": "id",
    "allocations": "address bytes memory_kind correlation range_id",
}
_ARGUMENTS["unfinished"] = _ARGUMENTS["kernels"]


def job(processes=(("node", 7, -1),), devices=("node",), names=NAMES, **tables):
    """A process is (host, pid, rank), a device is its host, and a row is a dict of its columns.

    A row's times count from EPOCH.
    """
    data = _tables.Tables(EPOCH, EPOCH + LENGTH, names=_tables.name_array(names))
    rest = "train", None, True, -1, -1, data.start_ns, data.end_ns
    data.rows["processes"] = np.array([(*p, *rest) for p in processes], _tables.DTYPES["processes"])
    gpus = [_tables.DeviceRow(host, f"GPU-{at}", "H100", at) for at, host in enumerate(devices)]
    data.rows["devices"] = _tables.device_table(gpus)
    defaults = {"process": 0, "device": 0, "stream": 7, "thread": 9, "name_id": 0}
    for name, rows in tables.items():
        table = data.rows[name] = np.full(len(rows), -1, _tables.DTYPES[name])
        for place, row in zip(table, rows, strict=True):
            for column, value in (defaults | row).items():
                if column in table.dtype.names:
                    place[column] = EPOCH + value if column.endswith("_ns") else value
    return data


def random_job(seed, processes, devices):
    """Times are so few that slices share starts and ends, touch, nest and cross in every way."""
    chance = random.Random(seed)

    def row(table):
        start = chance.randrange(chance.choice([20, 400]))
        times = {"start_ns": start, "end_ns": start + chance.choice([0, 1, 2, 3, 5, 8, 40])}
        if table == "unfinished":
            times = dict.fromkeys(
                chance.sample(["start_ns", "launch_ns"], chance.randrange(3)), start
            )
        elif table == "ranges" and chance.random() < 0.03:
            del times["end_ns"]
        sizes = [-1, 0, 1, 127, 128, 16_384, 2**31 - 1]
        return {
            **{column: chance.choice(sizes) for column in _ARGUMENTS[table].split()},
            **{column: chance.randrange(-1, 13) for column in _tables.LABELS},
            **times,
            "time_ns": start,
            "bytes": chance.choice([*sizes, 2**40]),
            "address": chance.randrange(2**47),
            "freed": chance.randrange(2),
            "correlation": chance.randrange(-1, 150),
            "process": chance.randrange(len(processes)),
            "device": chance.randrange(2),
            "stream": chance.choice([7, 13]),
            "thread": chance.choice([9, 10]),
            "name_id": chance.randrange(len(NAMES) - 1),
        }

    counts = dict.fromkeys(_ARGUMENTS, 1500) | {"unfinished": 40, "allocations": 100}
    tables = {table: [row(table) for _ in range(count)] for table, count in counts.items()}
    return job(processes, devices, **tables)


def _word(column, code):
    return dict(enumerate(_tables.LABELS[column], 1)).get(code)


def _expected_slice(data, groups, table, row):
    values = {
        column: _word(column, row[column]) if column in _tables.LABELS else row[column]
        for column in _ARGUMENTS[table].split()
    }
    arguments = {column: value for column, value in values.items() if value not in (None, -1)}
    start, end = (row.get(column, row.get("time_ns")) for column in ("start_ns", "end_ns"))
    if "device" in row:
        gpu = f"GPU {row['device']}, {data.rows['devices']['name'][row['device']]}"
        track = [gpu, f"Stream {row['stream']}"]
    else:
        track = [f"Thread {row['thread']}"]
    name = data.names[row["name_id"]] if "name_id" in row else "Memset"
    if table == "memcpys":
        name = f"Copy {_word('direction', row['direction']) or ''}".replace("_", " ").strip()
    elif table == "allocations":
        name, track[-1] = "Free" if row["freed"] else "Allocate", "Allocations"
    elif table == "unfinished":
        times = {"start": start, "launch": row["launch_ns"], "end of recording": data.end_ns}
        arguments["shown_from"], start = next(item for item in times.items() if item[1] != -1)
        track[-1] += ", unfinished"
    track = groups[row["process"]], *track
    duration = -1 if end == -1 else end - start
    return Slice(track, table.removesuffix("s"), name, start, duration, arguments)


def expected_slices(data, groups):
    """`groups` are the names of the processes' groups."""
    return [
        _expected_slice(data, groups, table, dict(zip(rows.dtype.names, row, strict=True)))
        for table, rows in data.rows.items()
        if table in _ARGUMENTS
        for row in rows.tolist()
    ]
