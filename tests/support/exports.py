"""Jobs to export to other tools' formats, and ways to compare what comes out."""

import collections
import contextlib
import io
import json
import random
import warnings

import pynvmlx
from pynvmlx._cli import main
from support import children, made_up

DATA = children.TESTS / "data"
CUT_JOB, H100_JOB = DATA / "format-1/job", DATA / "format-1/job-h100"
RECORDINGS = [
    *(DATA / "xla-graphs.pnx", DATA / "xla-no-graphs.pnx", DATA / "format-1/demo-h100.pnx"),
    *(H100_JOB, CUT_JOB),
]

HOSTILE_NAMES = [
    "void f<int, 2>(float*, \"a\", 'b')",
    "'); DROP TABLE StringIds; --",
    '"rank": 7, "traceEvents": [',
    "</script>{}%s%b%\\",
    "=1+2,\t\r\n\x1b[31m\u2028",
    "nul\0in the middle",
    "ядро 核 🙂",
    "",
    "long" * 20_000,
]


def load(path, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pynvmlx.LossWarning)
        return pynvmlx.load(path, **options)


def export(tables, path, **options):
    """Returns the warnings."""
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always", pynvmlx.LossWarning)
        pynvmlx.Trace(tables).export(path, **options)
    return [str(warning.message).removeprefix("pynvmlx: ") for warning in said]


def command(*words):
    """The status of `pynvmlx export`, run in this process."""
    with warnings.catch_warnings():
        warnings.simplefilter("always", pynvmlx.LossWarning)
        return main(["export", *map(str, words)])


def report(*words):
    with contextlib.redirect_stdout(printed := io.StringIO()):
        assert main(["report", *map(str, words), "--json"]) == 0
    return json.loads(printed.getvalue())


def kernel_rows(path):
    """The report's rows. It sums autotuning as one row, so there they come from the kernels."""
    rows = report(path)["kernels"]
    if all(row["name"] != "(compiling)" for row in rows):
        return rows
    durations = collections.defaultdict(list)
    for name, _, duration in rows_of(load(path), "kernels"):
        durations[name].append(duration)
    rows = [
        {"name": name, "count": len(own), "total_ns": sum(own)}
        | {"min_ns": min(own), "max_ns": max(own)}
        for name, own in durations.items()
    ]
    return sorted(rows, key=lambda row: -row["total_ns"])


def assert_same_reports(sources, target, *choice, tables=((),)):
    assert command(*sources, "-o", target, *choice) == 0
    # Only a .pnx holds the text of source lines.
    flags = *choice, *["--no-source"] * (target.suffix != ".pnx")
    for table in tables:
        assert report(target, *table) == report(*sources, *flags, *table)


def rows_of(trace, table, *more):
    """In order, each row's name, start, duration and more. A rank and a GPU's UUID go by name."""
    rows = getattr(trace, table)
    names = trace.names[rows["name_id"]] if "name_id" in rows.dtype.names else [table] * len(rows)
    columns = [names, rows["start_ns"].tolist(), (rows["end_ns"] - rows["start_ns"]).tolist()]
    for column in more:
        if column == "rank":
            columns.append(trace.processes["rank"][rows["process"]].tolist())
        elif column == "uuid":
            columns.append(trace.devices["uuid"][rows["device"]].tolist())
        else:
            columns.append(rows[column].tolist())
    return sorted(zip(*columns, strict=True))


def random_job(seed):
    """Ranks that share GPUs and pids, with numbers of every width, and work that overlaps."""
    chance, rows = random.Random(seed), made_up.random_rows(seed)

    def number(bits):
        return chance.randrange(2 ** chance.randrange(1, bits))

    for device in rows["devices"]:
        device["uuid"] = f"GPU-{device['nvml_index']:08}-1234-5678-9abc-def012345678"
    for process in rows["processes"]:
        process["pid"] = chance.choice([1, 4711, 2**22])
    for row in *rows["kernels"], *rows["memcpys"], *rows["memsets"]:
        row["start_ns"] += chance.choice([0, number(45), -2000])
        row["end_ns"] = row["start_ns"] + chance.choice([0, number(45)])
        row["stream"], row["correlation"] = number(32), chance.choice([-1, number(50)])
    for row in rows["kernels"]:
        row["name_id"] = chance.randrange(len(HOSTILE_NAMES))
        row |= {f"{kind}_{axis}": number(32) for kind in ("grid", "block") for axis in "xyz"}
    for row in *rows["api"], *rows["ranges"]:
        row["thread"] = number(23)
    return made_up.job(HOSTILE_NAMES, **rows)


def small_job():
    """One row of each kind that a timeline has, with all its columns."""
    where = {"device": 0, "stream": 7, "thread": 101}
    shape = {"grid_x": 4, "grid_y": 2, "grid_z": 1, "block_x": 32, "block_y": 8, "block_z": 3}
    shape |= {"registers": 16, "static_shared": 64, "dynamic_shared": 128}
    launch = {"correlation": 5, "launch_ns": made_up.EPOCH + 20, "range_id": 1, "graph": 9}
    copy = {"bytes": 4096, "direction": 1, "src_kind": 2, "dst_kind": 3}
    return made_up.job(
        ["void ns::add<float>(float*)", "cudaLaunchKernel", "step"],
        kernels=[made_up.kernel(100, 250, **launch, **where, **shape)],
        memcpys=[made_up.span(400, 128, correlation=6, **where, **copy)],
        memsets=[made_up.span(600, 8, correlation=7, bytes=16, memory_kind=3, **where)],
        api=[made_up.span(20, 30, correlation=5, name_id=1, thread=101, status=0)],
        ranges=[made_up.span(10, 900, id=1, name_id=2, thread=101)],
    )


def snapshot(folder):
    return {path: path.is_dir() or path.read_bytes() for path in folder.rglob("*")}
