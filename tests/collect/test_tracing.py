"""What a trace holds."""

import os
import sys
import threading
import time

import numpy as np
import pytest
from support.gpu import MILLISECOND, SPIN, durations, names
from support.stalls import LONG_NS
from support.waiting import wait_until

import pynvmlx
from pynvmlx import cupti
from pynvmlx._model import tables


def test_kernels_are_exactly_those_launched_in_the_block(gpu):
    gpu.spin(grid=(99, 1, 1))
    before = time.time_ns()
    with pynvmlx.trace() as t:
        gpu.spin(grid=(2, 3, 4), block=(8, 4, 2), shared=256)
        gpu.spin(name="f")
    gpu.spin(grid=(99, 1, 1))
    assert names(t) == [SPIN, "f"]
    first, second = t.kernels
    shape = ["grid_x", "grid_y", "grid_z", "block_x", "block_y", "block_z", "dynamic_shared"]
    assert first[shape].tolist() == (2, 3, 4, 8, 4, 2, 256)
    assert first[["process", "device", "thread"]].tolist() == (0, 0, threading.get_native_id())
    assert first[["graph", "range_id", "stack_id", "static_shared"]].tolist() == (-1, -1, -1, 0)
    assert first["registers"] > 0
    assert before < first["launch_ns"] < second["launch_ns"]
    assert before < first["start_ns"] < first["end_ns"] <= second["start_ns"] < time.time_ns()
    assert first["correlation"] < second["correlation"]
    assert not any(t.losses.values())
    assert repr(t) == "<Trace: 2 kernels>"


@pytest.mark.exclusive
def test_leaving_the_block_waits_for_its_work(gpu):
    with pynvmlx.trace() as t:
        gpu.spin(200 * MILLISECOND)
    assert durations(t.kernels) == pytest.approx([200 * MILLISECOND], rel=0.02)


def test_kernels_are_sorted_by_start_not_by_launch(gpu):
    slow, free = gpu.stream(), gpu.stream()
    with pynvmlx.trace() as t:
        gpu.spin(LONG_NS, grid=(1, 1, 1), stream=slow)
        gpu.spin(grid=(2, 1, 1), stream=slow)
        gpu.spin(grid=(3, 1, 1), stream=free)
    assert list(t.kernels["grid_x"]) in ([1, 3, 2], [3, 1, 2])
    assert (np.diff(t.kernels["start_ns"]) >= 0).all()
    streams = dict(t.kernels[["grid_x", "stream"]].tolist())
    assert streams[1] == streams[2] != streams[3]


def test_records_of_threads_that_interleave_are_sorted_together(gpu):
    with pynvmlx.trace() as t, gpu.another_thread_launching(), gpu.another_thread_launching():
        for _ in range(3000):
            gpu.spin()
    assert names(t).count(SPIN) == 3000
    assert len(set(t.kernels["correlation"])) == len(t.kernels)
    assert (np.diff(t.kernels["start_ns"]) >= 0).all()


def test_copies_and_memsets_have_their_sizes_and_kinds(gpu):
    address = gpu.allocate(1 << 20)
    with pynvmlx.trace() as t:
        gpu.upload(address, bytes(1 << 20))
        gpu.clear(address, 4096)
        gpu.download(address, bytearray(12345))
    host, device = cupti.ACTIVITY_MEMORY_KIND_PAGEABLE, cupti.ACTIVITY_MEMORY_KIND_DEVICE
    assert t.memcpys[["bytes", "direction", "src_kind", "dst_kind"]].tolist() == [
        (1 << 20, cupti.ACTIVITY_MEMCPY_KIND_HTOD, host, device),
        (12345, cupti.ACTIVITY_MEMCPY_KIND_DTOH, device, host),
    ]
    assert t.memsets[["bytes", "memory_kind"]].tolist() == [(4096, device)]
    assert {*t.memcpys["thread"], *t.memsets["thread"]} == {threading.get_native_id()}
    frame = t.to_pandas("memcpys")
    assert list(frame["direction"]) == ["host_to_device", "device_to_host"]
    assert list(frame["src_kind"]) == ["pageable", "device"]


def test_tables_that_were_not_collected_are_empty_with_their_dtype(gpu):
    with pynvmlx.trace() as t:
        gpu.free(gpu.allocate(1024))
    for table in tables.DTYPES.keys() - {"processes", "devices"}:
        assert getattr(t, table).shape == (0,)
        assert getattr(t, table).dtype == tables.DTYPES[table]
        assert len(t.to_pandas(table)) == 0
    assert [len(t.summary(by)) for by in ("kernel", "range", "api")] == [0, 0, 0]
    assert len(t.busy()) == 0


def test_trace_says_where_it_was_taken(gpu, monkeypatch):
    monkeypatch.setenv("SLURM_PROCID", "7")
    monkeypatch.setenv("RANK", "3")
    with pynvmlx.trace() as t:
        pass
    assert t.processes[["pid", "rank", "ended_cleanly"]].tolist() == [(os.getpid(), 3, True)]
    assert sys.orig_argv[0] in t.processes["command"][0]
    assert list(t.devices["uuid"]) == [device.uuid for device in pynvmlx.devices()]


@pytest.mark.simulated
def test_device_column_is_cudas_number(second_gpu):
    with pynvmlx.trace() as t:
        second_gpu.spin()
    assert t.devices["nvml_index"][t.kernels["device"]].tolist() == [1]


def test_api_calls_share_their_kernels_correlation(gpu):
    before = time.time_ns()
    with pynvmlx.trace(api=True) as t:
        gpu.spin()
        gpu.free(gpu.allocate(1024))
        gpu.synchronize()
    assert names(t, "api") == ["cuLaunchKernel", "cuMemAlloc", "cuMemFree", "cuCtxSynchronize"]
    launch = t.api[0]
    assert launch["correlation"] == t.kernels["correlation"][0]
    assert launch[["thread", "status"]].tolist() == (threading.get_native_id(), 0)
    for moment in launch["start_ns"], t.kernels["launch_ns"][0]:
        assert before < moment < time.time_ns()
    assert t.summary("api")["total_ns"].sum() == durations(t.api).sum()


def test_allocations_and_frees_are_listed_with_their_range(gpu):
    with pynvmlx.trace(allocations=True) as t:
        with pynvmlx.annotate("load"):
            address = gpu.allocate(3 << 20)
        gpu.free(address)
    assert t.allocations[["address", "bytes", "freed", "range_id", "device"]].tolist() == [
        (address.value, 3 << 20, 0, t.ranges["id"][0], 0),
        (address.value, 3 << 20, 1, -1, 0),
    ]
    assert t.ranges["start_ns"][0] < t.allocations["time_ns"][0] < t.ranges["end_ns"][0]


def test_samples_are_taken_alongside_on_the_same_clock(gpu):
    with pynvmlx.trace(hz=500, metrics=["power_draw"]) as t:
        gpu.spin(LONG_NS)
    assert t.samples.dtype.names == ("time_ns", "device", "power_draw")
    times, kernel = t.samples["time_ns"], t.kernels[0]
    assert times[0] < kernel["launch_ns"]
    assert np.any((kernel["start_ns"] < times) & (times < kernel["end_ns"]))


@pytest.mark.exclusive
def test_busy_tells_communication_from_computing(gpu):
    with pynvmlx.trace() as t:
        gpu.spin(20 * MILLISECOND)
        gpu.spin(10 * MILLISECOND, name="nccl")
    rows = t.busy(hz=1000)
    assert rows["busy"].sum() / 100 == pytest.approx(20, abs=1.1)
    assert rows["communication"].sum() / 100 == pytest.approx(10, abs=1.1)


def test_block_that_raises_passes_it_on_and_keeps_what_ran(gpu):
    with pytest.raises(KeyError, match="mine"), pynvmlx.trace() as t:
        gpu.spin()
        raise KeyError("mine")
    assert names(t) == [SPIN]


def test_trace_explains_that_it_is_not_filled_yet(gpu):
    with pynvmlx.trace() as t, pytest.raises(pynvmlx.Error, match="when its with block ends"):
        _ = t.kernels


def test_many_buffers_of_kernels_all_arrive_with_their_launches(gpu):
    stream = gpu.stream()
    graph = gpu.graph(stream, kernels=500, ns=0)
    with pynvmlx.trace() as t:
        for _ in range(200):
            gpu.replay(graph, stream)
            for _ in range(50):
                gpu.spin(0, name="f", stream=stream)
    assert dict(t.summary()[["name", "count"]].tolist()) == {SPIN: 100_000, "f": 10_000}
    assert len(np.unique(t.kernels["correlation"])) == 10_200
    assert (t.kernels["launch_ns"] > 0).all()
    assert t.kernels.itemsize <= 128


class TestTracer:
    def test_reads_give_each_row_once_and_ids_stay(self, gpu):
        tracer = pynvmlx.Tracer().start()
        gpu.spin(name="f")
        gpu.synchronize()
        first = tracer.read()
        assert len(tracer.read().kernels) == 0
        gpu.spin()
        gpu.spin(name="f")
        rest = tracer.stop()
        assert (names(first), names(rest)) == (["f"], [SPIN, "f"])
        assert first.kernels["name_id"][0] == rest.kernels["name_id"][1]
        assert len(tracer.stop().kernels) == 0

    def test_read_does_not_wait_for_running_work(self, gpu):
        with pynvmlx.Tracer() as tracer:
            gpu.spin(LONG_NS)
            assert len(tracer.read().kernels) == 0
        assert names(tracer.read()) == [SPIN]

    @pytest.mark.exclusive
    def test_busy_of_successive_reads_is_one_timeline_without_false_idleness(self, gpu):
        batches = []
        with pynvmlx.Tracer() as tracer:
            gpu.spin(200 * MILLISECOND)
            for _ in range(3):
                batches.append(tracer.read())
                gpu.spin(200 * MILLISECOND)
                time.sleep(0.15)
        batches.append(tracer.read())
        rows = np.concatenate([batch.busy(hz=100) for batch in batches])
        assert (np.diff(rows["time_ns"]) > 0).all()
        for kernel in np.concatenate([batch.kernels for batch in batches]):
            first, last = kernel["start_ns"], kernel["end_ns"] - 10 * MILLISECOND
            during = rows["busy"][(first <= rows["time_ns"]) & (rows["time_ns"] <= last)]
            assert len(during) >= 18
            assert during == pytest.approx(100)

    def test_samples_are_shared_out_among_reads(self, gpu):
        rows = []
        with pynvmlx.Tracer(metrics="power_draw") as tracer:
            wait_until(lambda: rows.extend(tracer.read().samples) or len(rows) > 50)
        for device in {row["device"] for row in rows}:
            times = [row["time_ns"] for row in rows if row["device"] == device]
            assert times == sorted(set(times))

    def test_starting_twice_is_refused_and_loses_nothing(self, gpu):
        tracer = pynvmlx.Tracer()
        with pytest.raises(pynvmlx.Error, match="not been started"):
            tracer.stop()
        tracer.start()
        gpu.spin()
        with pytest.raises(pynvmlx.Error, match="already started"):
            tracer.start()
        assert names(tracer.stop()) == [SPIN]

    @pytest.mark.parametrize(
        ("options", "error", "message"),
        [
            ({"graphs": "node"}, ValueError, "Did you mean 'nodes'"),
            ({"timeout": -1}, ValueError, "timeout must be 0 or more"),
            ({"timeout": None}, TypeError, "timeout must be a number"),
            ({"hz": 0}, ValueError, "hz must be from"),
            ({"metrics": ["energie"]}, ValueError, "Did you mean 'energy'"),
            ({"max_bytes": -5}, ValueError, "max_bytes must be at least"),
        ],
    )
    def test_bad_options_are_refused_before_starting(self, options, error, message):
        with pytest.raises(error, match=message):
            pynvmlx.trace(**options)


class TestLosses:
    def test_rows_past_max_bytes_are_counted_and_the_first_are_kept(self, gpu):
        warns = pytest.warns(pynvmlx.LossWarning, match="raise max_bytes")
        with warns as caught, pynvmlx.trace(max_bytes=4096) as t:
            for index in range(100):
                gpu.spin(grid=(index + 1, 1, 1))
        assert caught[0].filename == __file__
        assert 4096 - 300 < t.kernels.nbytes <= 4096
        assert list(t.kernels["grid_x"]) == list(range(1, len(t.kernels) + 1))
        assert len(t.kernels) + t.losses["over_max_bytes"] == 100

    def test_warning_that_is_set_to_raise_does_not_replace_the_blocks_exception(self, gpu):
        with pytest.raises(KeyError), pynvmlx.trace(max_bytes=4096) as t:
            for _ in range(100):
                gpu.spin()
            raise KeyError
        assert t.losses["over_max_bytes"] > 0

    def test_reading_makes_room_and_a_loss_is_warned_of_once(self, gpu):
        def overflow():
            for _ in range(100):
                gpu.spin()
            gpu.synchronize()

        with pynvmlx.Tracer(max_bytes=4096) as tracer:
            overflow()
            with pytest.raises(pynvmlx.LossWarning):  # Tests turn warnings into errors.
                tracer.read()
            first = tracer.read()
            overflow()
            second = tracer.read()
        assert len(first.kernels) == len(second.kernels) == 100 - second.losses["over_max_bytes"]

    @pytest.mark.simulated
    def test_records_without_timestamps_are_counted_not_listed(self, gpu, sim):
        with pytest.warns(pynvmlx.LossWarning, match="no timestamps"), pynvmlx.trace() as t:
            gpu.spin(name="f")
            sim.set({"loses_timestamps": 1})
            gpu.spin()
            gpu.clear(gpu.allocate(16), 16)
        assert (names(t), len(t.memsets), len(t.unfinished)) == (["f"], 0, 0)
        assert t.losses["no_timestamps"] == 2

    @pytest.mark.simulated
    def test_records_that_cupti_dropped_are_counted(self, gpu, sim):
        with pytest.warns(pynvmlx.LossWarning, match="17 records"), pynvmlx.trace() as t:
            sim.set({"dropped_records": 17})
            gpu.spin()
        assert t.losses["dropped"] == 17

    @pytest.mark.simulated
    def test_record_with_no_matching_launch_is_kept(self, gpu, sim):
        with pynvmlx.trace() as t, pynvmlx.annotate("step"):
            sim.set({"skips_callbacks": 1})
            gpu.spin()
            sim.set({"skips_callbacks": 0})
        assert t.kernels[["launch_ns", "thread", "range_id"]].tolist() == [(-1, -1, -1)]


class TestCorrelation:
    def test_ids_are_unique_across_traces(self, gpu):
        ids = []
        for _ in range(3):
            with pynvmlx.trace() as t:
                gpu.spin()
            ids += list(t.kernels["correlation"])
        assert ids[0] < ids[1] < ids[2]

    @pytest.mark.simulated
    def test_ids_go_on_past_32_bits(self, gpu, sim):
        sim.set({"first_correlation": 2**32 - 5})
        with pynvmlx.trace() as t:
            for _ in range(10):
                gpu.spin()
        assert list(np.diff(t.kernels["correlation"])) == [1] * 9
        assert (t.kernels["launch_ns"] > 0).all()
