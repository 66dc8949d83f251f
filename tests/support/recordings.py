"""Made-up recordings, and their chunks."""

import io
import random

import numpy as np

from pynvmlx import Trace, _pieces, _tables
from pynvmlx._formats.pnx import chunks
from support import made_up

_AWKWARD_NAMES = ["", 'a "b"\\\n\0', "é€🚀", "\udcff", "</script>", "=1+1", "x" * 70_000]


def random_trace(seed):
    """A job of several ranks, whose free columns hold numbers of every size."""
    chance, numbers = random.Random(seed), np.random.default_rng(seed)
    tables = made_up.job(names=_AWKWARD_NAMES, **made_up.random_rows(seed))
    rows = tables.rows
    rows["unfinished"] = np.sort(rows["kernels"][:3], order="process")
    rows["unfinished"][["start_ns", "end_ns"]] = -1, -1
    rows["unfinished"]["correlation"] = range(len(rows["unfinished"]))
    rows["allocations"] = made_up.table(
        "allocations", [{"time_ns": made_up.EPOCH + n, "process": 0} for n in range(5)]
    )
    tables.other_ranges = rows["ranges"][:1].copy()
    tables.other_ranges["id"] = 99
    fixed = ("process", "name_id", "range_id", "id", "parent")
    for name in *_tables.WORK, "api", "allocations":
        for column in rows[name].dtype.names:
            if column not in fixed and not column.endswith(("_ns", "device")):
                limit = 2 ** chance.randrange(8 * rows[name].dtype[column].itemsize)
                rows[name][column] = numbers.integers(-limit, limit, len(rows[name]))
    values = [np.nan, np.inf, -0.0, 1e-300, 0.1, 2.0**60]
    rows["samples"] = made_up.samples(np.arange(9) * 1e-7, power_draw=numbers.choice(values, 9))
    rows["samples"]["device"] = numbers.integers(0, 6, 9)
    rows["processes"]["visible_devices"][0] = "1,0"
    tables.losses["dropped"] = seed
    tables.job = _tables.Job("solver 'a b'", -seed, 5, is_partial=bool(seed % 2))
    tables.notes = ["A note."]
    return Trace(tables)


def contents(trace):
    """Something to compare, in which rows that start together may come in any order."""
    data = trace._data
    found = {name: data.rows[name].tolist() for name in ("processes", "devices")}
    for name in *_pieces.OF_A_PROCESS, "samples":
        found[name] = data.rows[name].dtype, sorted(row.tobytes() for row in data.rows[name])
    found |= {"names": list(data.names), "other_ranges": data.other_ranges.tolist()}
    return found | {name: getattr(data, name) for name in ("start_ns", "end_ns", "job")}


def chunks_of(data):
    return list(chunks.scan(io.BytesIO(data)))


def rewritten(data, change):
    """The file with valid checksums, after `change(chunk, body)` has given each chunk's body."""
    file, parts = io.BytesIO(data), [chunks.FILE_HEADER]
    for chunk in chunks_of(data):
        if (body := change(chunk, chunks.body(file, chunk))) is not None:
            span = chunk.first_ns, chunk.last_ns
            parts.append(chunks.pack(chunk.kind, chunk.source, body, chunk.rows, span))
    return b"".join(parts)
