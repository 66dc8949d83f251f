"""Made-up jobs, as tables."""

import random

import numpy as np

from pynvmlx._model import tables as _tables

EPOCH = 1_800_000_000 * 10**9  # Too large for a float to hold to the nanosecond.
HOUR = 3600 * 10**9
NAMES = ["a", "b", "c", "ncclDevKernel_AllReduce(ncclDevComm*)"]
NCCL = 3


def table(name, rows):
    result = np.full(len(rows), -1, _tables.DTYPES[name])
    for place, row in zip(result, rows, strict=True):
        for column, value in row.items():
            place[column] = value
    return result


def process(number=0, **changes):
    about = {"host": "node0", "pid": 100 + number, "rank": number, "command": "solver"}
    about |= {"visible_devices": None, "ended_cleanly": True}
    return about | {"start_ns": EPOCH, "end_ns": EPOCH + 1000} | changes


def device(number=0, host="node0"):
    return {"host": host, "uuid": f"GPU-{number}", "name": "Test GPU", "nvml_index": number}


def span(start, length, **more):
    """A row of process 0 that starts this long after the epoch."""
    return {"process": 0, "start_ns": EPOCH + start, "end_ns": EPOCH + start + length} | more


def kernel(start=0, length=10, **more):
    return span(start, length, **{"device": 0, "name_id": 0} | more)


def samples(times_s, device=0, **metrics):
    rows = np.empty(len(times_s), _tables.sample_dtype(list(metrics)))
    rows["time_ns"] = [EPOCH + round(time * 10**9) for time in times_s]
    rows["device"] = device
    for name, values in metrics.items():
        rows[name] = values
    return rows


def job(names=NAMES, **rows):
    """Tables from lists of dictionaries. It has one process and one GPU unless told otherwise."""
    rows = {"processes": [process()], "devices": [device()]} | rows
    tables = _tables.Tables(names=_tables.name_array(names))
    tables.start_ns = min((row["start_ns"] for row in rows["processes"]), default=EPOCH)
    tables.end_ns = max((row["end_ns"] for row in rows["processes"]), default=EPOCH)
    for name, own in rows.items():
        if name in (*_tables.WORK, "api", "ranges"):
            own = sorted(own, key=lambda row: row["start_ns"])
        tables.rows[name] = own if name == "samples" else table(name, own)
    return tables


def frame(text):
    """From `function:line`, in the user's app.py, or `file:function:line`. `/lib` is a library's.

    A function begins at the multiple of ten below its line. A module is `[path Class]`, and XLA's
    marker is `(traced) op_name`.
    """
    row = {"source": None, "module": None, "build_id": None, "is_user": False}
    if text.startswith("("):
        marker, _, op_name = text.partition(" jit")
        kind = {"(frames left out)": "cut"}.get(text, marker.strip("()"))
        return row | {
            "function": marker,
            "file": "",
            "kind": kind,
            "module": (op_name and f"jit{op_name}") or None,
        }
    if text.startswith("["):
        path, kind = text.strip("[]").split()
        return row | {"function": path, "file": "", "kind": "module", "module": kind}
    file, function, line = f"/home/app.py:{text}".split(":")[-3:]
    row |= {"function": function, "file": file, "kind": "python"}
    row |= {"line": int(line), "first_line": int(line) // 10 * 10}
    return row if file.startswith("/lib") else row | {"is_user": True, "source": f"do({line})"}


def stacked_job(names=NAMES, **rows):
    """As `job`, but a row may have a `stack`: frames from the outermost, with ` > ` between."""
    frames, stacks = {}, {}

    def with_id(row):
        row, stack_id = dict(row), -1
        for text in filter(None, row.pop("stack").split(" > ")):
            step = stack_id, frames.setdefault(text, len(frames))
            stack_id = stacks.setdefault(step, len(stacks))
        return row | {"stack_id": stack_id}

    rows = {name: [with_id(r) if "stack" in r else r for r in own] for name, own in rows.items()}
    rows["stacks"] = [{"parent": parent, "frame": frame_id} for parent, frame_id in stacks]
    return job(names, frames=[frame(text) for text in frames], **rows)


def sample(start, length, stack, process=0, **more):
    """A stack sample, of the main thread unless told otherwise."""
    return span(start, length, stack=stack, process=process, **{"thread": 100 + process} | more)


def random_rows(seed):
    """Ranks that share GPUs and reuse each other's ids, on hosts whose clocks are hours apart."""
    chance = random.Random(seed)
    rows = {name: [] for name in ("processes", "kernels", "memcpys", "memsets", "api", "ranges")}
    rows["devices"] = [device(number, f"node{number // 2}") for number in range(6)]
    for number in range(chance.randrange(1, 12)):
        host = chance.randrange(3)
        first = host * 5 * HOUR + chance.choice([0, 300, 1000, 2500])
        times = {"start_ns": EPOCH + first, "end_ns": EPOCH + first + 1000}
        rows["processes"].append(process(number, host=f"node{host}", **times))

        def timed(first=first, number=number):
            length = chance.choice([chance.randrange(100), 7])
            return span(first + chance.randrange(900), length, process=number)

        own = [timed() | {"id": n, "name_id": chance.randrange(3)} for n in range(3)]
        rows["ranges"] += own
        rows["api"] += [timed() | {"name_id": chance.randrange(2)} for _ in range(number % 4)]
        for name, most in ("kernels", 40), ("memcpys", 6), ("memsets", 3):
            for _ in range(chance.randrange(most)):
                row = timed() | {"device": 2 * host + chance.randrange(2)}
                if owner := chance.choice([None, *own]):
                    row |= {"range_id": owner["id"], "launch_ns": owner["start_ns"]}
                if name == "kernels":
                    row["name_id"] = chance.randrange(len(NAMES))
                else:
                    row["bytes"] = chance.randrange(2**40)
                if name == "memcpys":
                    row["direction"] = chance.choice([1, 2, 0])
                rows[name].append(row)
    return rows
