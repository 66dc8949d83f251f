"""The SQLite and JSON exports, as other people's scripts read them."""

import contextlib
import gzip
import json
import sqlite3

import pytest
from support import exports, made_up, other_tools, recordings
from support.made_up import EPOCH, kernel, process, span

from pynvmlx._formats.writers.nsys.events import short_name

GLOBAL_PID = 1 << 48 | 100 << 24
BASE_NS = (EPOCH // (24 * made_up.HOUR) - 1) * 24 * made_up.HOUR


def query(path, sql):
    with contextlib.closing(sqlite3.connect(path)) as database:
        return database.execute(sql).fetchall()


def known_columns(path, table):
    """Of the table's one row."""
    names = [name for _, name, *_ in query(path, f"PRAGMA table_info({table})")]
    (row,) = query(path, f"SELECT * FROM {table}")
    known = {name: value for name, value in zip(names, row, strict=True) if value is not None}
    return {name: value for name, value in known.items() if not name.startswith("pynvmlx_")}


def test_sqlite_rows_have_nsight_s_columns_and_numbers(tmp_path):
    exports.export(exports.small_job(), path := tmp_path / "run.sqlite")
    assert query(path, "PRAGMA integrity_check") == [("ok",)]
    assert query(path, "SELECT utcEpochNs FROM TARGET_INFO_SESSION_START_TIME") == [(EPOCH,)]
    strings = ["void ns::add<float>(float*)", "cudaLaunchKernel", "step", "add"]
    assert query(path, "SELECT id, value FROM StringIds") == list(enumerate(strings))
    where = {"deviceId": 0, "streamId": 7, "globalPid": GLOBAL_PID}
    launch = {"start": 100, "end": 350, "correlationId": 5, "demangledName": 0, "shortName": 3}
    launch |= {"gridX": 4, "gridY": 2, "gridZ": 1, "blockX": 32, "blockY": 8, "blockZ": 3}
    launch |= {"registersPerThread": 16, "staticSharedMemory": 64, "dynamicSharedMemory": 128}
    assert known_columns(path, "CUPTI_ACTIVITY_KIND_KERNEL") == where | launch | {"graphId": 9}
    copy = {"start": 400, "end": 528, "correlationId": 6, "bytes": 4096, "copyKind": 1}
    copy |= {"srcKind": 1, "dstKind": 2}
    assert known_columns(path, "CUPTI_ACTIVITY_KIND_MEMCPY") == where | copy
    memset = {"start": 600, "end": 608, "correlationId": 7, "bytes": 16, "memKind": 2}
    assert known_columns(path, "CUPTI_ACTIVITY_KIND_MEMSET") == where | memset
    thread = {"globalTid": GLOBAL_PID | 101}
    call = {"start": 20, "end": 50, "eventClass": 0, "correlationId": 5, "nameId": 1}
    assert known_columns(path, "CUPTI_ACTIVITY_KIND_RUNTIME") == thread | call | {"returnValue": 0}
    step = {"start": 10, "end": 910, "eventType": 59, "text": "step", "domainId": 0}
    assert known_columns(path, "NVTX_EVENTS") == thread | step


def test_sqlite_has_every_column_of_a_real_export(tmp_path):
    real = other_tools.public("nsys_fuser_2024.6.sqlite")
    (tmp_path / "real.sqlite").write_bytes(real.read_bytes())
    exports.export(exports.small_job(), tmp_path / "ours.sqlite")
    for table in "CUPTI_ACTIVITY_KIND_KERNEL", "CUPTI_ACTIVITY_KIND_RUNTIME", "NVTX_EVENTS":
        sql = f"SELECT name FROM pragma_table_info('{table}')"
        theirs, ours = query(tmp_path / "real.sqlite", sql), query(tmp_path / "ours.sqlite", sql)
        assert len(theirs) >= 8
        assert ours[: len(theirs)] == theirs


def test_sqlite_tells_marks_pushed_started_and_open_ranges_apart(tmp_path):
    ranges = [
        span(0, 100, id=1, name_id=0),
        span(10, 0, id=2, parent=1, name_id=1),
        span(50, 100, id=3, parent=1, name_id=2),
        span(200, 0, id=4, name_id=0, end_ns=-1),
    ]
    exports.export(made_up.job(ranges=ranges), tmp_path / "run.sqlite")
    found = query(tmp_path / "run.sqlite", "SELECT text, start, end, eventType FROM NVTX_EVENTS")
    assert found == [
        ("a", 0, 100, 59),
        ("b", 10, None, 34),
        ("c", 50, 150, 60),
        ("a", 200, None, 59),
    ]


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("loop_add_fusion", "loop_add_fusion"),
        ("spin(long long)", "spin"),
        ("void at::native::k<4, f<a::b(int)>>(int, g<c>)", "k"),
        ("void (anonymous namespace)::softmax<float>(float*)", "softmax"),
        ("CUDA graph 3", "CUDA graph 3"),
        ("", ""),
    ],
)
def test_short_name(name, short):
    assert short_name(name) == short


def test_json_events_are_kineto_s(tmp_path):
    exports.export(exports.small_job(), tmp_path / "run.json")
    text = (tmp_path / "run.json").read_text("ascii")
    assert '"distributedInfo": {"rank": 0}' in text
    document = json.loads(text)
    assert document["baseTimeNanoseconds"] == BASE_NS
    assert document["deviceProperties"] == [{"id": 0, "name": "Test GPU", "uuid": "GPU-0"}]
    found = {
        event["cat"]: (
            *(event["name"], event["pid"], event["tid"]),
            *(round(event["ts"] * 1000) + BASE_NS - EPOCH, event["dur"], event["args"]),
        )
        for event in document["traceEvents"]
        if event["ph"] == "X"
    }
    where, speed = {"device": 0, "stream": 7, "thread": 101}, "memory bandwidth (GB/s)"
    launch = where | {"correlation": 5, "graph id": 9, "registers per thread": 16}
    launch |= {"shared memory": 192, "grid": [4, 2, 1], "block": [32, 8, 3]}
    launch |= {"launch_ns": EPOCH + 20, "range_id": 1, "static_shared": 64, "dynamic_shared": 128}
    copy = where | {"correlation": 6, "bytes": 4096, speed: 32, "stack_id": -1}
    memset = where | {"correlation": 7, "bytes": 16, speed: 2, "stack_id": -1}
    call = {"correlation": 5, "status": 0, "stack_id": -1}
    assert found == {
        "Trace": ("pynvmlx", "Spans", "pynvmlx", 0, 1, {}),
        "user_annotation": ("step", 100, 101, 10, 0.9, {"id": 1, "parent": -1}),
        "cuda_runtime": ("cudaLaunchKernel", 100, 101, 20, 0.03, call),
        "kernel": ("void ns::add<float>(float*)", 0, 7, 100, 0.25, launch),
        "gpu_memcpy": ("Memcpy HtoD (Pinned -> Device)", 0, 7, 400, 0.128, copy),
        "gpu_memset": ("Memset (Device)", 0, 7, 600, 0.008, memset),
        "pynvmlx": ("End of recording", 100, 100, 1000, 0, {"correlation": 2**53 - 1}),
    }


def test_json_range_with_no_end_only_begins(tmp_path):
    exports.export(made_up.job(ranges=[span(5, 0, name_id=0, end_ns=-1)]), tmp_path / "run.json")
    last = json.loads((tmp_path / "run.json").read_text())["traceEvents"][-1]
    assert (last["name"], last["ph"], "dur" in last) == ("a", "B", False)


def test_gzipped_json_has_the_same_events(tmp_path):
    for name in "run.json", "RUN.JSON.GZ":
        exports.export(exports.small_job(), tmp_path / name)
    plain = json.loads((tmp_path / "run.json").read_bytes())
    packed = json.loads(gzip.decompress((tmp_path / "RUN.JSON.GZ").read_bytes()))
    assert packed["traceEvents"] == plain["traceEvents"]


def test_other_tools_are_told_the_gpu_s_size_and_the_world_size(tmp_path):
    tables = exports.small_job()
    tables.rows["devices"][other_tools.SIZE], tables.world_size = (28, 8, 6), 4
    for name in "run.sqlite", "run.json":
        exports.export(tables, tmp_path / name)
    sql = "SELECT smCount, computeMajor, computeMinor FROM TARGET_INFO_GPU"
    assert query(tmp_path / "run.sqlite", sql) == [(28, 8, 6)]
    document = json.loads((tmp_path / "run.json").read_text())
    (gpu,) = document["deviceProperties"]
    assert (gpu["numSms"], gpu["computeMajor"], gpu["computeMinor"]) == (28, 8, 6)
    assert document["distributedInfo"] == {"rank": 0, "world_size": 4}


@pytest.mark.parametrize("seed", range(4))
def test_files_are_valid_whatever_numbers_the_rows_hold(seed, tmp_path):
    tables = recordings.random_trace(seed)._data
    streams = sorted(tables.rows["kernels"]["stream"].tolist())
    for name in "run.sqlite", "run.json":
        exports.export(tables, tmp_path / name)
    sql = "SELECT coalesce(streamId, -1) FROM CUPTI_ACTIVITY_KIND_KERNEL ORDER BY 1"
    assert [stream for (stream,) in query(tmp_path / "run.sqlite", sql)] == streams
    texts = [path.read_text() for path in tmp_path.rglob("*.json") if path.is_file()]
    events = [event for text in texts for event in json.loads(text)["traceEvents"]]
    assert sorted(event["tid"] for event in events if event.get("cat") == "kernel") == streams


def test_each_json_file_has_a_rank_of_its_own(tmp_path):
    ranks, kernels = [3, 3, 3, -1, -1, 5], [1, 2, 0, 3, 0, 0]
    tables = made_up.job(
        processes=[process(number, rank=rank) for number, rank in enumerate(ranks)],
        kernels=[kernel(process=p) for p, count in enumerate(kernels) for _ in range(count)],
    )
    assert exports.export(tables, tmp_path / "run.json") == [
        "Each JSON file needs a rank, so the processes with none of their own (2) are numbered "
        "from 6.",
        "The processes with no GPU work and no rank of their own (2) have no file.",
    ]
    found = {}
    for path in (tmp_path / "run.json").glob("*.json"):
        document = json.loads(path.read_text())
        count = sum(event.get("cat") == "kernel" for event in document["traceEvents"])
        found[path.stem] = document["distributedInfo"]["rank"], count
    assert found == {"rank-3": (3, 2), "rank-5": (5, 0), "rank-6": (6, 1), "rank-7": (7, 3)}


def test_files_say_that_the_job_was_cut_short(tmp_path):
    for name in "run.sqlite", "run.json":
        assert exports.command(exports.CUT_JOB, "-o", tmp_path / name) == 0
    sentence = "1 of the processes got cut short or had not ended, so the end is missing."
    assert (sentence,) in query(tmp_path / "run.sqlite", "SELECT text FROM DIAGNOSTIC_EVENT")
    assert sentence in json.loads((tmp_path / "run.json/rank-1.json").read_text())["WARNING"]
