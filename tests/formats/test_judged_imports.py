"""What we read from other profilers' files equals what nsys, nvprof and HTA read."""

import collections
import csv
import json
import random
import re
from pathlib import Path

import pytest
from support import judges, other_tools
from support.other_tools import nvprof_call, nvprof_kernel, nvprof_marker, nvprof_work

import pynvmlx
from pynvmlx._formats.readers.sqlite.nvprof import calls

SAMPLE = "nsys_fuser_2024.6.sqlite"


def statistics(trace, by):
    rows = trace.summary(by)[["name", "count", "total_ns", "min_ns", "max_ns"]].tolist()
    return {name: tuple(figures) for name, *figures in rows}


def add_row(sums, name, figures):
    """The count, the total, the least and the most. All versions of a call are one to us."""
    key = re.sub(r"(_v\d+|_ptsz|_ptds)+$", "", name)
    pairs = zip(sums.get(key, (0, 0, figures[2], 0)), figures, strict=True)
    sums[key] = tuple(join(pair) for join, pair in zip((sum, sum, min, max), pairs, strict=True))


def copies(trace):
    """The count, the time and the bytes, by direction. A memset's is 0."""
    sums = collections.defaultdict(lambda: [0, 0, 0])
    for rows, directions in (trace.memcpys, trace.memcpys["direction"]), (trace.memsets, None):
        for at, (start, end, size) in enumerate(rows[["start_ns", "end_ns", "bytes"]].tolist()):
            key = 0 if directions is None else directions[at]
            sums[key] = [a + b for a, b in zip(sums[key], (1, end - start, size), strict=True)]
    return sums


@pytest.mark.parametrize(
    ("by", "report", "name", "count"),
    [
        ("kernel", "cuda_gpu_kern_sum", "Name", "Instances"),
        ("api", "cuda_api_sum", "Name", "Num Calls"),
    ],
)
def test_sums_of_a_real_export_equal_those_of_nsys_stats(by, report, name, count):
    path, theirs = other_tools.public(SAMPLE), {}
    for row in judges.nsys_stats(path, report):
        figures = row[count], row["Total Time (ns)"], row["Min (ns)"], row["Max (ns)"]
        add_row(theirs, row[name], figures)
    assert len(theirs) > 10
    assert statistics(pynvmlx.load(path), by) == theirs


def test_ranges_of_a_real_export_equal_those_of_nsys_stats(capsys):
    path = other_tools.public(SAMPLE)
    # Before the colon is the range's domain.
    theirs = {
        row["Range"].removeprefix(":"): (row["Instances"], row["Total Time (ns)"])
        for row in judges.nsys_stats(path, "nvtx_sum")
    }
    rows = json.loads(other_tools.report(capsys, path, "--json"))["ranges"]
    assert len(theirs) > 10
    # nsys adds up the calls, while `wall_ns` counts nested ones of one name once.
    assert {row["name"]: (row["count"], row["wall_mean_ns"]) for row in rows} == {
        name: (count, pytest.approx(total / count, abs=1))
        for name, (count, total) in theirs.items()
    }


def test_copies_of_a_real_export_equal_those_of_nsys_stats():
    path = other_tools.public(SAMPLE)
    times = judges.nsys_stats(path, "cuda_gpu_mem_time_sum")
    sizes = {row["Operation"]: row for row in judges.nsys_stats(path, "cuda_gpu_mem_size_sum")}
    directions = {"[CUDA memset]": 0, "[CUDA memcpy Device-to-Host]": 2}
    assert copies(pynvmlx.load(path)) == {
        directions[kind]: [row["Count"], row["Total Time (ns)"], sizes[kind]["Total (B)"]]
        for row in times
        for kind in [row["Operation"]]
    }


def test_launches_of_a_real_export_equal_those_of_nsys_stats():
    path = other_tools.public(SAMPLE)
    t, rows = pynvmlx.load(path), judges.nsys_stats(path, "cuda_kern_exec_trace")
    ours = zip(t.kernels["start_ns"] - t.kernels["launch_ns"], t.kernels["thread"], strict=True)
    theirs = [(row["Kernel Start (ns)"] - row["API Start (ns)"], row["TID"]) for row in rows]
    assert list(ours) == theirs


@pytest.fixture
def schema():
    """nvprof's own statements for its tables, which are in the program."""
    text = Path(judges.program_of("PYNVMLX_NVPROF")).read_bytes()
    found = re.findall(rb"CREATE TABLE IF NOT EXISTS [ -~]+", text)
    return b";".join([*found, b"INSERT INTO Version VALUES (11)"]).decode()


def nvprof_tables(path, *options):
    """Each section's rows by heading, with times in nanoseconds."""
    printed = judges.nvprof(path, "--csv", "--normalized-time-unit", "ns", *options)
    whole_run = printed.partition("NVTX result")[0]
    rows = [row for row in csv.reader(whole_run.splitlines()) if len(row) == 8]
    sections = collections.defaultdict(dict)
    for kind, _, total, count, _, least, most, name in rows[2:]:
        if count.isdigit():
            add_row(sections[kind], name, [round(float(n)) for n in (count, total, least, most)])
    assert sections, printed
    return sections


def test_sums_of_a_file_in_nvprof_s_schema_equal_those_of_nvprof(schema, tmp_path):
    chance, tables = random.Random(0), collections.defaultdict(list)
    for key in range(1, 301):
        start = 10_000 * key
        times = start + 1000, start + 1000 + chance.randrange(1, 8000)
        if key % 5:
            tables["CONCURRENT_KERNEL"].append(nvprof_kernel(*times, chance.choice([1, 2]), key))
        elif key % 10:
            kinds = {"copyKind": chance.choice([1, 2]), "srcKind": 3, "dstKind": 3}
            tables["MEMCPY"].append(nvprof_work(*times, key, bytes=key, **kinds))
        else:
            tables["MEMSET"].append(nvprof_work(*times, key, bytes=key, memoryKind=3))
        cbid = 211 if key % 5 else 31 if key % 10 else 49
        tables["RUNTIME"].append(nvprof_call(start, start + chance.randrange(1, 900), key, cbid))
    tables["MARKER"] = [nvprof_marker(2, 5000, 1, 3), nvprof_marker(4, 1_005_000, 1)]
    path = other_tools.nvprof(tmp_path / "run.nvvp", schema, **tables)
    theirs, t = nvprof_tables(path), pynvmlx.load(path)
    work = theirs["GPU activities"]
    labels = "[CUDA memset]", "[CUDA memcpy HtoD]", "[CUDA memcpy DtoH]"
    ours = {kind: tuple(sums[:2]) for kind, sums in copies(t).items()}
    assert ours == {kind: work.pop(label)[:2] for kind, label in enumerate(labels)}
    assert statistics(t, "kernel") == work
    assert statistics(t, "api") == theirs["API calls"]


@pytest.mark.parametrize("table", ["RUNTIME", "DRIVER"])
def test_every_call_has_the_name_that_nvprof_gives_it(table, schema, tmp_path):
    names = getattr(calls, f"_{table}")
    numbers = [n for n, name in enumerate(names.split(), 1) if name != "?"]
    rows = [nvprof_call(10_000 * n, 10_000 * n + n, n, n) for n in numbers]
    path = other_tools.nvprof(tmp_path / "run.nvvp", schema, **{"RUNTIME": None, table: rows})
    theirs = nvprof_tables(path, "--print-api-summary")["API calls"]
    assert statistics(pynvmlx.load(path), "api") == theirs


def test_overlap_of_communication_equals_that_of_hta():
    paths = [other_tools.public(f"kineto_nccl_rank{rank}.json.gz") for rank in (0, 1)]
    # By default HTA leaves out the last step, and these traces have only two.
    code = """
        whole = TraceAnalysis(trace_dir="input", include_last_profiler_step=True)
        result = whole.get_comm_comp_overlap(visualize=False).values
    """
    theirs = dict(judges.hta(code, *paths))
    assert len(theirs) == 2
    for rank, percent in theirs.items():
        rows = pynvmlx.load(paths, ranks=int(rank)).summary("collective")
        ours = 100 * (1 - rows["exposed_ns"].sum() / rows["total_ns"].sum())
        assert ours == pytest.approx(percent, abs=0.005)
