"""Made-up recordings, and their chunks."""

import io
import random

import numpy as np

from pynvmlx import Trace
from pynvmlx._formats.pnx import chunks, columns
from pynvmlx._model import tables as _tables
from pynvmlx._model.batches import OF_A_PROCESS
from pynvmlx._model.frames import Frame
from support import made_up

_AWKWARD_NAMES = ["", 'a "b"\\\n\0', "é€🚀", "\udcff", "</script>", "=1+1", "x" * 70_000]


def random_stacks(chance, frame_count=12, stack_count=40):
    """The two tables, with no row twice."""
    frames = [Frame("(inferred)", kind="inferred")]
    for line in range(1, frame_count):
        function, file, source = (chance.choice(_AWKWARD_NAMES[1:-1]) for _ in range(3))
        frame = Frame(function, file, line, 1, is_user=bool(line % 2), source=source)
        native = Frame(function, kind="native", module="/no/a.out", build_id="", address=line)
        frames.append(frame if line % 4 else native)
    stacks = {}
    while len(stacks) < stack_count:
        stacks[chance.randrange(-1, len(stacks)), chance.randrange(frame_count)] = None
    return {
        "frames": np.array(frames, _tables.DTYPES["frames"]),
        "stacks": np.array(list(stacks), _tables.DTYPES["stacks"]),
    }


def spelled_stacks(trace):
    """The frames of each stack, outermost first, and last an empty one for the id -1."""
    frames, paths = [Frame(*row) for row in trace.frames.tolist()], []
    for parent, frame in trace.stacks.tolist():
        paths.append((*(paths[parent] if parent >= 0 else ()), frames[frame]))
    return [*paths, ()]


def random_memory(chance, processes, devices, stack_count):
    """Both tables of memory, for each process on the GPUs of its host."""
    totals, changes = [], []
    for process, (host, start_ns) in enumerate(processes[["host", "start_ns"]].tolist()):
        for device in np.flatnonzero(devices["host"] == host)[: chance.randrange(1, 3)]:
            held, stacks = {}, chance.sample(range(-1, stack_count), 6)
            for time in sorted(chance.sample(range(1000), chance.randrange(1, 12))):
                key = {"time_ns": start_ns + time, "process": process, "device": device}
                for stack in chance.sample(stacks, chance.randrange(4)):
                    held[stack] = size = chance.choice([0, chance.randrange(2**36)])
                    figures = {"live_bytes": size, "allocated_bytes": 2 * size, "count": time}
                    changes.append(key | figures | {"stack_id": stack})
                row = {"live_bytes": 2**20 + sum(held.values()), "cached_bytes": time}
                row |= {"capacity_bytes": 2**40, "moment": chance.choice([1, 1, 2, 2, 3])}
                if row["moment"] == 3:
                    row |= {"requested_bytes": 2**41, "stack_id": stacks[0]}
                totals.append(key | row)
    return {
        name: np.sort(made_up.table(name, rows), order="time_ns")
        for name, rows in (("memory_totals", totals), ("memory_by_stack", changes))
    }


def random_collectives(chance, ranges):
    """A call at the start of each range."""
    calls = [
        {"time_ns": start_ns, "range_id": range_id, "process": process, "thread": 5}
        | {"communicator": chance.choice([-1, 2**63 - 1]), "bytes": chance.randrange(-1, 2**40)}
        | {"sequence": range_id, "name_id": chance.randrange(3), "replayed": chance.randrange(2)}
        | {"comm_size": 12, "comm_rank": process, "peer": chance.randrange(-1, 12)}
        for start_ns, range_id, process in ranges[["start_ns", "id", "process"]].tolist()
    ]
    return np.sort(made_up.table("collectives", calls), order=["time_ns", "range_id"])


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
    rows |= random_stacks(chance)
    waits = [made_up.span(10 * n, 10, thread=5) for n in range(20)]
    rows["stack_samples"] = made_up.table("stack_samples", waits)
    found = {"process": 0, "device": 0, "offset": 2**40, "count": 2**33}
    rows["pc_samples"] = made_up.table(
        "pc_samples",
        [
            found | {"time_ns": made_up.EPOCH + n, "name_id": n % 4, "reason_id": n}
            for n in range(6)
        ],
    )
    for name in *_tables.WORK, "unfinished", "api", "allocations", "stack_samples", "pc_samples":
        rows[name]["stack_id"] = numbers.integers(-1, len(rows["stacks"]), len(rows[name]))
    rows["collectives"] = random_collectives(chance, rows["ranges"])
    rows |= random_memory(chance, rows["processes"], rows["devices"], len(rows["stacks"]))
    values = [np.nan, np.inf, -0.0, 1e-300, 0.1, 2.0**60]
    rows["samples"] = made_up.samples(np.arange(9) * 1e-7, power_draw=numbers.choice(values, 9))
    rows["samples"]["device"] = numbers.integers(0, 6, 9)
    rows["processes"]["visible_devices"][0] = "1,0"
    tables.losses["dropped"] = seed
    tables.job = _tables.Job("solver 'a b'", -seed, 5, is_partial=bool(seed % 2))
    tables.job.was_interrupted = bool(seed % 3)
    tables.notes = ["A note."]
    return Trace(tables)


def contents(trace):
    """Something to compare, in which rows that start together may come in any order."""
    data = trace._data
    found = {
        name: data.rows[name].tolist() for name in ("processes", "devices", "frames", "stacks")
    }
    for name in *OF_A_PROCESS, "samples":
        found[name] = data.rows[name].dtype, sorted(row.tobytes() for row in data.rows[name])
    found |= {"names": list(data.names), "other_ranges": data.other_ranges.tolist()}
    return found | {name: getattr(data, name) for name in ("start_ns", "end_ns", "job")}


def stack_file(frames, parents, own_frames, launches=None, source=1, **facts):
    """A process's file as the core writes it, with a kernel from each stack unless told which."""
    launches = range(len(parents)) if launches is None else launches
    kernels = [made_up.kernel(n, stack_id=stack) for n, stack in enumerate(launches)]
    rows, span = made_up.table("kernels", kernels), (made_up.EPOCH, made_up.EPOCH + 1000)
    objects = {
        "facts": {"start_ns": span[0], "end_ns": span[1], **facts},
        "names": {"names": ["kernel"]},
        "frames": {"first": 0, "frames": frames},
        "stacks": {"first": 0, "parents": parents, "frames": own_frames},
    }
    parts = [chunks.pack_object(kind, source, value) for kind, value in objects.items()]
    parts.append(chunks.pack("kernels", source, columns.encode(rows), len(rows), span))
    return b"".join([chunks.FILE_HEADER, *parts, chunks.pack_end(source)])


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
