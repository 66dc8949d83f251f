"""nvprof's SQLite files."""

import pytest
from support.other_tools import (
    EPOCH,
    SIZE,
    UUID,
    nvprof,
    nvprof_call,
    nvprof_kernel,
    nvprof_marker,
    nvprof_work,
    report,
    spelled,
)

import pynvmlx
from pynvmlx._symbols import demangling

GEMM = "gemm(float*, int)"


@pytest.fixture
def load(tmp_path):
    return lambda **changes: pynvmlx.load(nvprof(tmp_path / "run.nvvp", **changes))


def test_every_table(load):
    t = load()
    assert spelled(t, "kernels", "name start_ns end_ns launch_ns thread range_id") == [
        (GEMM, 2000, 3000, 1000, 101, 0),
        ("relu", 5000, 5300, 4000, 101, 0),
        (GEMM, 9000, 11_000, 8000, 101, -1),
    ]
    shape = "device stream grid_x grid_y block_x registers static_shared dynamic_shared"
    assert set(spelled(t, "kernels", shape)) == {(0, 7, 4, 2, 128, 32, 256, 1024)}
    copy = "launch_ns end_ns bytes direction src_kind dst_kind"
    assert spelled(t, "memcpys", copy) == [(11_500, 12_700, 4096, 1, 1, 3)]
    assert spelled(t, "memsets", "launch_ns bytes memory_kind") == [(12_900, 64, 3)]
    assert spelled(t, "ranges", "name start_ns end_ns thread") == [("step", 500, 4500, 101)]
    calls = t.summary("api")[["name", "count", "total_ns"]].tolist()
    assert calls == [("cudaMemcpy", 1, 1300), ("cudaLaunchKernel", 3, 600), ("cudaMemset", 1, 50)]
    assert list(t.processes["pid"]) == [100]
    assert t.devices[["uuid", "name"]].tolist() == [(f"GPU-{UUID}", "Made-up GPU")]


def test_kernels_of_a_run_that_serialised_them(load):
    t = load(CONCURRENT_KERNEL=None, KERNEL=[nvprof_kernel(10, 30, 2, 1)])
    assert spelled(t, "kernels", "name start_ns end_ns") == [("relu", 10, 30)]


def test_driver_calls_and_calls_of_a_later_cuda(load):
    t = load(RUNTIME=[nvprof_call(1, 2, 9, cbid=9999)], DRIVER=[nvprof_call(3, 4, 1, cbid=307)])
    assert spelled(t, "api", "name") == [("(runtime call 9999)",), ("cuLaunchKernel",)]
    assert spelled(t, "kernels", "launch_ns")[0] == (3,)


def test_thread_ids_are_the_same_in_calls_and_ranges_when_their_top_bit_is_set(load):
    call = nvprof_call(1000, 1100, 1) | {"threadId": 101 - 2**31}
    assert spelled(load(RUNTIME=[call]), "kernels", "thread range_id")[0] == (101, 0)


def test_markers_pair_up_in_any_order(load):
    start, end, mark = 2, 4, 1
    markers = [(end, 90, 1), (start, 10, 1, 3), (mark, 20, 2, 2), (start, 30, 3), (end, 40, 77)]
    t = load(MARKER=[nvprof_marker(*marker) for marker in markers])
    assert spelled(t, "ranges", "name start_ns end_ns parent") == [
        ("step", 10, 90, -1),
        ("relu", 20, 20, 0),
        ("", 30, -1, 0),
    ]


def test_peer_copies_and_migrations_of_unified_memory(load):
    peer = {"copyKind": 10, "bytes": 8, "srcDeviceId": 0, "dstDeviceId": 1}

    def counter(start, kind, source, target):
        times = {"start": EPOCH + start, "end": EPOCH + start + 1}
        return times | {"counterKind": kind, "value": 4096, "srcId": source, "dstId": target}

    page_faults = counter(40, 4, 0, 0)
    t = load(
        MEMCPY=None,
        MEMCPY2=[nvprof_work(10, 15, 9, **peer)],
        UNIFIED_MEMORY_COUNTER=[counter(20, 1, 0, 1), counter(30, 2, 1, 0), page_faults],
    )
    assert spelled(t, "memcpys", "start_ns bytes direction device dst_device") == [
        (10, 8, 10, 0, 1),
        (20, 4096, 1, 1, -1),
        (30, 4096, 2, 1, -1),
    ]


def test_allocation_that_was_never_freed_has_one_row(load):
    rows = [nvprof_work(10, 20, 0, address=64, bytes=5), nvprof_work(15, -EPOCH, 0, address=128)]
    found = spelled(load(MEMORY=rows), "allocations", "time_ns address freed")
    assert found == [(10, 64, 0), (15, 128, 0), (20, 64, 1)]


def test_rank_is_in_the_name_that_the_process_was_given(load):
    assert list(load(NAME=[{"objectKind": 1, "name": 5}]).processes["rank"]) == [3]


def test_kernel_without_times_is_counted(load):
    with pytest.warns(pynvmlx.LossWarning, match="1 records have no timestamps"):
        t = load(KERNEL=[nvprof_kernel(-EPOCH, -EPOCH, 1, 9)])
    assert len(t.kernels) == 3


def test_names_stay_mangled_where_nothing_demangles(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(demangling, "_RUNTIME", "libabsent.so")
    text = report(capsys, nvprof(tmp_path / "run.nvp"))
    assert "_Z4gemmPfi" in text
    assert "C++ names stay mangled" in text


def test_gpu_has_its_sm_count_and_compute_capability(tmp_path):
    gpu = {"id": 0, "numMultiprocessors": 80, "computeCapabilityMajor": 7}
    path = nvprof(tmp_path / "run.nvp", DEVICE=[gpu | {"computeCapabilityMinor": 0}])
    assert pynvmlx.load(path).devices[SIZE].tolist() == [(80, 7, 0)]
