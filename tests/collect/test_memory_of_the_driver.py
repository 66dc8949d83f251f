"""The snapshots of the blocks that the driver gives out."""

import collections
import contextlib
import ctypes
import os
import random
from ctypes import c_size_t, c_ulonglong

import numpy as np
import pytest
from support.gpu import names, on_thread
from support.pools import FAILURE, LATEST, MIB, PEAK, failures, function_of, held, peak

import pynvmlx

TOO_MUCH = 2**50


def first(gpu, size):
    return gpu.allocate(size)


def second(gpu, size):
    return gpu.allocate(size)


def refused(gpu, size=TOO_MUCH):
    with pytest.raises(pynvmlx.Error, match=r"\(2\)"):
        gpu.allocate(size)


@pytest.fixture
def small_gpu(gpu, sim):
    """Other tests have left far less than a terabyte allocated."""
    sim.set({"cuda.memory_bytes": 100 * 2**40})
    return gpu


def test_nothing_is_followed_unless_asked(gpu):
    with pynvmlx.trace(stacks=True) as t:
        gpu.free(gpu.allocate(MIB))
    assert len(t.memory_totals) == len(t.memory_by_stack) == 0


def test_every_snapshot_is_a_state_that_the_program_was_in(gpu):
    chance, live, states, allocated = random.Random(1), [], [], collections.Counter()
    with pynvmlx.trace(memory=True) as t:
        for step in range(600):
            if len(live) > chance.randrange(2 + step // 20):
                gpu.free(live.pop(chance.randrange(len(live)))[0])
            else:
                function, size = chance.choice([first, second]), chance.randrange(1, 4 * MIB)
                live.append((function(gpu, size), function.__name__, size))
                allocated.update({function.__name__: size, "count": 1})
            states.append(
                sum((collections.Counter({f: n}) for _, f, n in live), collections.Counter())
            )
    for address, *_ in live:
        gpu.free(address)
    totals, rows = t.memory_totals, t.memory_by_stack
    seen = [held(t, row, "first", "second") for row in totals]
    assert [state.total() for state in seen] == totals["live_bytes"].tolist()
    order = iter(states + states[-1:])
    assert all(state in order for state in seen)
    assert peak(t)["live_bytes"] == max(state.total() for state in states)
    assert (peak(t)["moment"], totals[-1]["moment"], seen[-1]) == (PEAK, LATEST, states[-1])
    assert (np.diff(totals["time_ns"]) > 0).all()
    assert set(rows["time_ns"]) <= set(totals["time_ns"])
    assert totals[-1]["time_ns"] <= t.processes[0]["end_ns"]
    assert rows["count"].sum() == allocated.pop("count")
    assert rows["allocated_bytes"].sum() == allocated.total()


def test_a_quick_leak_leaves_a_curve_and_a_steady_loop_few_rows(gpu):
    with pynvmlx.Tracer(memory=True) as tracer:
        kept = [gpu.allocate(2 * MIB) for _ in range(20)]
        leaking = tracer.read()
        for _ in range(500):
            gpu.free(gpu.allocate(1024))
    steady = tracer.read().memory_totals
    for address in kept:
        gpu.free(address)
    assert set(leaking.memory_totals["live_bytes"]) == set(range(2 * MIB, 42 * MIB, 2 * MIB))
    assert len(steady) <= 3 + np.ptp(steady["time_ns"]) / 50e6


def test_each_read_is_complete_and_a_free_of_an_earlier_block_changes_nothing(gpu):
    earlier = gpu.allocate(8 * MIB)
    with pynvmlx.Tracer(memory=True) as tracer:
        block = first(gpu, MIB)
        tracer.read()
        gpu.free(earlier)
        other = second(gpu, 2 * MIB)
    t = tracer.read()
    gpu.free(block), gpu.free(other)
    assert held(t, t.memory_totals[-1], "first", "second") == {"first": MIB, "second": 2 * MIB}
    assert t.memory_totals[-1]["live_bytes"] == 3 * MIB
    assert len(tracer.read().memory_totals) == 0


def test_managed_pitched_and_stream_ordered_blocks_count(gpu):
    pitch, stream = c_size_t(), gpu.stream()
    with pynvmlx.trace(memory=True, api=True) as t:
        managed = gpu.create("cuMemAllocManaged", c_size_t(MIB), 1)
        rows = gpu.create("cuMemAllocPitch_v2", ctypes.byref(pitch), c_size_t(1000), c_size_t(7), 4)
        ordered = gpu.create("cuMemAllocAsync", c_size_t(4 * MIB), stream)
        gpu.call("cuMemFreeAsync", ordered, stream)
        gpu.free(managed), gpu.free(rows)
    assert peak(t)["live_bytes"] == 5 * MIB + 7 * pitch.value
    assert t.memory_totals[-1]["live_bytes"] == 0
    assert "cuDeviceGetUuid" not in names(t, "api")


def test_created_memory_lives_until_it_is_both_released_and_unmapped(gpu):
    on_gpu_0, size, zero = (ctypes.c_int * 8)(1, 0, 1, 0), c_size_t(2 * MIB), c_ulonglong(0)
    address = gpu.create("cuMemAddressReserve", size, zero, zero, zero)
    with pynvmlx.Tracer(memory=True) as tracer:
        handle = gpu.create("cuMemCreate", size, on_gpu_0, zero)
        gpu.call("cuMemMap", address, size, zero, handle, zero)
        gpu.call("cuMemRelease", handle)
        assert tracer.read().memory_totals[-1]["live_bytes"] == 2 * MIB
        gpu.call("cuMemUnmap", address, size)
    assert tracer.read().memory_totals[-1]["live_bytes"] == 0


@pytest.mark.simulated
def test_each_gpu_has_its_own_snapshots_and_figures_from_nvml(gpu, second_gpu, sim):
    listed = "1.nvmlDeviceGetComputeRunningProcesses"
    sim.set({f"{listed}.length": 2, "1.nvmlDeviceGetMemoryInfo_v2.used": 9 * MIB})
    for n, (pid, size) in enumerate([(1, 2 * MIB), (os.getpid(), 7 * MIB)]):
        sim.set({f"{listed}.{n}.pid": pid, f"{listed}.{n}.usedGpuMemory": size})
    with pynvmlx.trace(memory=True) as t:
        on_thread(second_gpu, lambda: second(second_gpu, 3 * MIB))
        on_thread(gpu, lambda: first(gpu, MIB))
    last = {row["device"]: row for row in t.memory_totals}
    assert [held(t, last[n], "first", "second") for n in (0, 1)] == [
        {"first": MIB},
        {"second": 3 * MIB},
    ]
    assert last[1][["process_bytes", "used_bytes"]].tolist() == (7 * MIB, 9 * MIB)
    assert last[0][["process_bytes", "capacity_bytes"]].tolist() == (-1, 85520809984 - 480 * MIB)
    assert len(set(t.memory_totals["time_ns"])) == len(t.memory_totals)


@pytest.mark.simulated
def test_a_failure_has_its_request_and_the_holders_of_that_moment(small_gpu, sim):
    with pynvmlx.trace(memory=True) as t:
        block = first(small_gpu, MIB)
        sim.set({"0.nvmlDeviceGetMemoryInfo_v2.used": 12345})
        refused(small_gpu)
        sim.set({"0.nvmlDeviceGetMemoryInfo_v2.used": 0})
        small_gpu.free(block)
    (failure,) = failures(t)
    assert (failure["requested_bytes"], held(t, failure, "first")) == (TOO_MUCH, {"first": MIB})
    assert function_of(t, failure["stack_id"], ["refused"])
    assert failure["used_bytes"] == 12345
    assert t.memory_totals[-1]["live_bytes"] == 0


@pytest.mark.simulated
def test_a_request_that_succeeds_once_a_cache_is_freed_is_no_failure(small_gpu):
    size = 60 * 2**40
    with pynvmlx.trace(memory=True) as t:
        cached = first(small_gpu, size)
        refused(small_gpu, size)
        small_gpu.free(cached)
        block = second(small_gpu, size)
    small_gpu.free(block)
    totals = t.memory_totals
    assert FAILURE not in totals["moment"] or np.ptp(totals["time_ns"]) > 1e9
    assert held(t, totals[-1], "first", "second") == {"second": size}


@pytest.mark.simulated
def test_frequent_failures_are_thinned_but_keep_the_last_and_the_peak(small_gpu):
    with pynvmlx.trace(memory=True) as t:
        for attempt in range(200):
            block = first(small_gpu, 9000 if attempt == 150 else 1000 + attempt)
            with contextlib.suppress(pynvmlx.Error):
                small_gpu.allocate(TOO_MUCH + attempt)
            small_gpu.free(block)
    most = 17 + np.ptp(t.memory_totals["time_ns"]) / 1e9
    assert 16 <= len(failures(t)) <= most + 1
    assert len(t.memory_totals) <= 3 * most + np.ptp(t.memory_totals["time_ns"]) / 50e6
    assert failures(t)[-1][["requested_bytes", "live_bytes"]].tolist() == (TOO_MUCH + 199, 1199)
    assert (peak(t)["live_bytes"], t.memory_by_stack["count"].sum()) == (9000, 200)
    assert all(held(t, row).total() == row["live_bytes"] for row in t.memory_totals)
