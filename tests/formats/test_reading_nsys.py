"""Nsight Systems' SQLite exports."""

import pytest
from support.other_tools import (
    EPOCH,
    SIZE,
    UUID,
    global_id,
    nsys,
    nsys_call,
    nsys_kernel,
    public,
    report,
    spelled,
)

import pynvmlx

WORK = {"deviceId": 0, "streamId": 7, "globalPid": global_id(100)}


@pytest.fixture
def load(tmp_path):
    return lambda **changes: pynvmlx.load(nsys(tmp_path / "run.sqlite", **changes))


def nvtx(start, end, text=None, kind=59, thread=101, **more):
    row = {"start": start, "end": end, "eventType": kind, "text": text}
    return row | {"globalTid": global_id(100, thread), "textId": None} | more


def test_kernels_are_in_order_and_tied_to_their_launches(load):
    t = load()
    assert spelled(t, "kernels", "name start_ns end_ns launch_ns correlation thread") == [
        ("gemm", 2000, 3000, 1000, 1, 101),
        ("relu", 5000, 5300, 4000, 2, 101),
        ("gemm", 9000, 11_000, 8000, 3, 101),
    ]
    shape = "grid_x grid_y grid_z block_x registers static_shared dynamic_shared"
    assert set(spelled(t, "kernels", shape)) == {(4, 2, 1, 128, 32, 256, 1024)}
    rest = "process device stream graph range_id stack_id"
    assert set(spelled(t, "kernels", rest)) == {(0, 0, 7, -1, -1, -1)}
    assert spelled(t, "api", "name end_ns thread status")[0] == ("cudaLaunchKernel", 1100, 101, 0)
    assert t.devices[["uuid", "name"]].tolist() == [(f"GPU-{UUID}", "Made-up GPU")]


def test_copies_and_memsets_have_cupti_s_numbers_for_their_kinds(load):
    def copy(start, direction, source, target):
        row = {"start": start, "end": start + 5, "bytes": 2**33, "copyKind": direction}
        return (
            WORK | row | {"srcKind": source, "dstKind": target, "srcDeviceId": 0, "dstDeviceId": 1}
        )

    t = load(
        MEMCPY=[copy(10, 1, 0, 2), copy(20, 10, 2, 2), copy(30, 12, 4, 7), copy(40, 99, None, 1)],
        MEMSET=[WORK | {"start": 50, "end": 60, "bytes": 64, "memKind": 2}],
    )
    assert spelled(t, "memcpys", "bytes direction src_kind dst_kind src_device dst_device") == [
        (2**33, 1, 1, 3, -1, -1),
        (2**33, 10, 3, 3, 0, 1),
        (2**33, 2, 5, 5, -1, -1),
        (2**33, -1, -1, 2, -1, -1),
    ]
    assert spelled(t, "memsets", "end_ns bytes memory_kind launch_ns") == [(60, 64, 3, -1)]


def test_migration_with_no_kinds_of_memory_leaves_pageable_copies_checked(load):
    copy = WORK | {"start": 10, "end": 20, "bytes": 64, "copyKind": 1, "srcKind": 0, "dstKind": 2}
    t = load(MEMCPY=[copy, copy | {"copyKind": 11, "srcKind": None, "dstKind": None}])
    assert "pageable" not in t.findings().unchecked


@pytest.mark.parametrize(("available", "sms"), [(None, 132), (0, 132), (16, 16)])
def test_gpu_has_the_sms_that_its_process_could_use(available, sms, load):
    gpu = {"id": 3, "name": "H100", "smCount": 132, "computeMajor": 9, "computeMinor": 0}
    own = {"pid": 100, "gpuId": 3, "cudaId": 0, "numMultiprocessors": available}
    t = load(TARGET_INFO_GPU=[gpu], TARGET_INFO_CUDA_DEVICE=[own])
    assert t.devices[SIZE].tolist() == [(sms, 9, 0)]


def test_ranges_without_cuda_are_read_and_said_to_be_so(tmp_path, capsys):
    path = nsys(tmp_path / "run.sqlite", KERNEL=None, RUNTIME=None, NVTX_EVENTS=[nvtx(1, 9, "a")])
    assert spelled(pynvmlx.load(path), "ranges", "name") == [("a",)]
    assert "an export of Nsight Systems with no CUDA activity" in report(capsys, path)


def test_allocations(load):
    row = WORK | {"address": 2**47, "bytes": 512, "memKind": 2, "correlationId": 1}
    events = [row | {"start": 70 + n, "memoryOperationType": n} for n in (0, 1)]
    t = load(CUDA_GPU_MEMORY_USAGE_EVENTS=events)
    assert spelled(t, "allocations", "time_ns address bytes memory_kind freed thread") == [
        (70, 2**47, 512, 3, 0, 101),
        (71, 2**47, 512, 3, 1, 101),
    ]


def test_ranges_nest_and_own_what_their_thread_launches(load):
    long = "x" * 9000
    t = load(
        NVTX_EVENTS=[
            nvtx(3500, 4500, textId=4),
            nvtx(500, 7000, "step"),
            nvtx(600, None, "mark", kind=34),
            nvtx(700, None, "a domain's name", kind=75),
            nvtx(7500, 9000, long, kind=60, thread=102),
            nvtx(9500, None, "left open"),
        ]
    )
    assert spelled(t, "ranges", "name start_ns end_ns id parent thread") == [
        ("step", 500, 7000, 0, -1, 101),
        ("mark", 600, 600, 1, 0, 101),
        ("registered", 3500, 4500, 2, 0, 101),
        (long, 7500, 9000, 3, -1, 102),
        ("left open", 9500, -1, 4, -1, 101),
    ]
    assert list(t.kernels["range_id"]) == [0, 2, -1]


def test_backward_kernels_count_toward_the_range_that_waits_for_them(load):
    t = load(
        RUNTIME=[nsys_call(1000, 1100, 1), nsys_call(4000, 4200, 2, thread=102)],
        NVTX_EVENTS=[nvtx(3000, 7000, "backward")],
        ThreadNames=[{"nameId": 5, "globalTid": global_id(100, 102)}],
    )
    assert spelled(t, "kernels", "thread range_id") == [(101, -1), (102, 0), (-1, -1)]


def test_each_process_has_its_own_correlations_gpu_numbers_and_rank(tmp_path):
    path = nsys(
        tmp_path / "run.sqlite",
        KERNEL=[nsys_kernel(2000, 3000, pid=100), nsys_kernel(2500, 2600, pid=200)],
        RUNTIME=[nsys_call(1000, 1100, 1), nsys_call(1500, 1600, 1, pid=200, thread=201)],
        TARGET_INFO_GPU=[{"id": n, "name": f"GPU {n}", "uuid": f"GPU-{n}"} for n in (0, 1)],
        TARGET_INFO_CUDA_DEVICE=[{"pid": 100 + 100 * n, "gpuId": n, "cudaId": 0} for n in (0, 1)],
        MPI_RANKS=[{"rank": 4 + n, "globalTid": global_id(100 + 100 * n, 1)} for n in (0, 1)],
        PROCESSES=[{"name": "sshd", "globalPid": global_id(1)}],
    )
    t = pynvmlx.load(path)
    assert t.processes[["pid", "rank"]].tolist() == [(100, 4), (200, 5)]
    assert spelled(t, "kernels", "process launch_ns thread") == [(0, 1000, 101), (1, 1500, 201)]
    assert list(t.devices["name"][t.kernels["device"]]) == ["GPU 0", "GPU 1"]
    assert spelled(pynvmlx.load(path, ranks=5), "kernels", "start_ns") == [(2500,)]


def test_only_rank_and_visible_devices_are_taken_from_the_environment(load, tmp_path):
    variables = 'OMPI_COMM_WORLD_RANK="6"', 'CUDA_VISIBLE_DEVICES="2"', 'API_TOKEN="hunter2"'
    said = [("COMMAND", "./app"), ("ARGUMENT_0", "a b")]
    said += [("ENVIRONMENT_VARIABLE", variable) for variable in variables]
    t = load(
        META_DATA_CAPTURE=[{"name": f"PROCESS_0:{key}", "value": value} for key, value in said],
        PROCESSES=[{"name": "./app", "globalPid": global_id(100)}],
        TARGET_INFO_SYSTEM_ENV=[{"name": "Hostname", "value": "node1", "globalVid": 1 << 48}],
    )
    who = t.processes[["host", "rank", "command", "visible_devices"]].tolist()
    assert who == [("node1", 6, "./app 'a b'", "2")]
    assert "hunter2" not in repr(t._data)


def test_graph_that_was_traced_whole_is_one_kernel(tmp_path, capsys):
    replay = WORK | {"start": 20_000, "end": 25_000, "graphId": 3, "correlationId": 3}
    path = nsys(tmp_path / "run.sqlite", GRAPH_TRACE=[replay])
    last = spelled(pynvmlx.load(path), "kernels", "name end_ns graph grid_x")[-1]
    assert last == ("CUDA graph 3", 25_000, 3, -1)
    assert "--cuda-graph-trace=node" in report(capsys, path)


def test_file_with_only_kernels_and_strings_says_that_it_has_no_date(tmp_path, capsys):
    path = nsys(
        tmp_path / "run.sqlite",
        KERNEL=[{"start": 10, "end": 30, "shortName": 1}, {"start": 40, "end": 45, "shortName": 9}],
        **dict.fromkeys(["RUNTIME", "TARGET_INFO_GPU", "TARGET_INFO_SESSION_START_TIME"]),
    )
    sums = pynvmlx.load(path).summary()[["name", "total_ns"]].tolist()
    assert sums == [("gemm", 20), ("(name lost)", 5)]
    assert "has no date" in report(capsys, path)


def test_rows_whose_times_cannot_be_true_are_counted(load):
    kernels = [nsys_kernel(10, 20), nsys_kernel(30, 25), nsys_kernel(None, 5), nsys_kernel(9, None)]
    with pytest.warns(pynvmlx.LossWarning, match="3 records have no timestamps"):
        t = load(KERNEL=kernels)
    assert spelled(t, "kernels", "start_ns end_ns") == [(10, 20)]


def test_report_tells_of_what_is_not_read_and_of_nsys_s_own_warnings(tmp_path, capsys):
    warnings = [{"text": "Not all NVTX events might have been collected."}, {"text": "Started."}]
    path = nsys(tmp_path / "run.sqlite", OSRT_API=[{"start": 1}], DIAGNOSTIC_EVENT=warnings)
    text = report(capsys, path)
    assert "not read: calls of the operating system." in text
    assert "Nsight Systems warned: Not all NVTX events" in text
    assert "Started." not in text


def test_many_rows_of_interleaved_processes(load):
    count = 20_000
    pids = [100 + 100 * (n % 2) for n in range(count)]
    t = load(
        KERNEL=[nsys_kernel(10 * n + 5, 10 * n + 9, 1, n // 2, pids[n]) for n in range(count)][
            ::-1
        ],
        RUNTIME=[nsys_call(10 * n, 10 * n + 1, n // 2, pids[n]) for n in range(count)],
    )
    assert list(t.kernels["start_ns"] - EPOCH) == list(range(5, 10 * count, 10))
    assert set(t.kernels["start_ns"] - t.kernels["launch_ns"]) == {5}
    assert list(t.processes["pid"][t.kernels["process"]]) == pids


def test_real_export(capsys):
    path = public("nsys_fuser_2024.6.sqlite")
    t = pynvmlx.load(path)
    assert (len(t.kernels), t.summary()["total_ns"].sum()) == (19, 393_539)
    assert [len(rows) for rows in (t.api, t.ranges, t.memcpys, t.memsets)] == [968, 652, 1, 1]
    assert t.kernels["start_ns"][0] == 1733877925987393218 + 770742793
    assert (t.kernels["launch_ns"] > 0).all()
    assert t.processes[["host", "pid"]].tolist() == [("e9ce1d13d1dc", 30156)]
    assert list(t.devices["name"]) == ["NVIDIA H200"]
    assert "22.2% 87.5 us 1 87.5 us 87.5 us 87.5 us 87.5 us nvjet_hsh" in report(capsys, path)
