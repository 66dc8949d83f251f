"""`pynvmlx.measure`."""

import asyncio
import contextlib
import math
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import children, jobs
from support.gpu import MILLISECOND
from support.simulation import ENERGY_MILLIWATTS, GPU_IS_LOST, NO_PERMISSION, NOT_SUPPORTED, uuid
from support.waiting import wait_until

import pynvmlx

USED, ENERGY = "nvmlDeviceGetMemoryInfo_v2.used", "nvmlDeviceGetTotalEnergyConsumption"
UTILIZATION = "nvmlDeviceGetUtilizationRates.gpu"


@pytest.mark.simulated
@pytest.mark.parametrize("seconds", [0, 0.01, 0.12, 0.6])
def test_energy_is_never_0_and_the_truth_is_within_its_bound(seconds, sim):
    sim.set({ENERGY_MILLIWATTS: 650_000})
    with pynvmlx.measure() as m:
        time.sleep(seconds)
    assert m.seconds >= seconds
    assert 0 < m.energy_j == pytest.approx(650 * m.seconds, abs=m.energy_error_j)
    assert m.energy_error_j == pytest.approx(1050 * min(m.seconds, 0.2))


@pytest.mark.simulated
def test_gpus_add_up_and_utilization_leaves_out_what_came_before(sim):
    sim.set({ENERGY_MILLIWATTS: 300_000, f"0.{USED}": 5, f"1.{USED}": 9, f"*.{UTILIZATION}": 0})
    with pynvmlx.measure("all") as m:
        sim.set({f"0.{UTILIZATION}": 100, f"1.{UTILIZATION}": 50})
        time.sleep(0.7)
    assert m.devices[["device", "memory_peak"]].tolist() == [(0, 5), (1, 9)]
    assert (m.memory_peak, m.utilization_gpu, m.notes) == (9, 75, [])
    assert m.energy_j == pytest.approx(600 * m.seconds, abs=m.energy_error_j)
    assert m.energy_error_j == 2 * 210


@pytest.mark.simulated
def test_blocks_nest_and_have_the_peak_of_their_middle_and_their_very_end(sim):
    sim.set({f"*.{USED}": 1})
    with pynvmlx.measure() as outer:
        sim.set({f"*.{USED}": 9})
        calls = sim.calls("0.nvmlDeviceGetMemoryInfo_v2")
        wait_until(lambda: sim.calls("0.nvmlDeviceGetMemoryInfo_v2") > calls + 5)
        sim.set({f"*.{USED}": 2})
        with pynvmlx.measure() as inner:
            sim.set({f"*.{USED}": 3})
        sim.set({f"*.{USED}": 1})
    assert (outer.memory_peak, inner.memory_peak) == (9, 3)
    assert outer.seconds > inner.seconds


def test_it_waits_for_the_blocks_work_and_not_for_earlier_work(gpu):
    with pynvmlx.trace() as t:
        gpu.spin(100 * MILLISECOND)
        with pynvmlx.measure() as m:
            entered_ns = time.time_ns()
            gpu.spin(50 * MILLISECOND)
    assert m.seconds >= 0.05
    assert t.kernels["end_ns"][0] <= entered_ns + MILLISECOND


def test_it_works_under_record_and_initialises_no_cuda(tmp_path):
    code = """
        from pynvmlx._native import discovery
        with pynvmlx.measure() as m:
            pass
        assert not discovery.cuda_is_initialised()
        gpu = Gpu()
        with m:
            gpu.spin(20_000_000)
        assert m.seconds >= 0.02 and m.energy_j > 0 and m.memory_peak >= 0, m
        """
    jobs.run(jobs.record(code, "-q"), tmp_path)
    assert len(jobs.load(tmp_path / "run").kernels) == 4


@pytest.mark.simulated
def test_decorator_keeps_the_result_and_the_figures_of_the_last_call(sim):
    @pynvmlx.measure()
    def countdown(count):
        sim.set({f"*.{USED}": 7})
        return count and countdown(count - 1) + 1

    assert "no block" in repr(countdown.measurement)
    assert (countdown(2), countdown.measurement.memory_peak) == (2, 7)
    with pytest.raises(TypeError, match="parentheses"):
        pynvmlx.measure(lambda: None)
    with pytest.raises(TypeError, match="generator"):
        pynvmlx.measure()(lambda: (yield))


@pytest.mark.simulated
@pytest.mark.parametrize("error", [None, KeyError])
@pytest.mark.parametrize(
    ("before", "inside", "reason"),
    [
        ({f"*.{ENERGY}.status": NOT_SUPPORTED}, {}, "does not report energy for GPU 0"),
        ({f"*.{ENERGY}.status": NO_PERMISSION}, {}, "Insufficient Permissions"),
        ({}, {"0.status": GPU_IS_LOST}, "GPU is lost"),
    ],
)
def test_what_cannot_be_read_is_nan_with_the_reason(before, inside, reason, error, sim):
    sim.set({ENERGY_MILLIWATTS: 300_000} | before)
    expectation = pytest.raises(error) if error else contextlib.nullcontext()
    with expectation, pynvmlx.measure() as m:
        sim.set(inside)
        if error:
            raise error
    assert m.seconds > 0
    assert math.isnan(m.energy_j)
    assert math.isnan(m.energy_error_j)
    assert reason in repr(m)


@pytest.mark.simulated
def test_mig_instance_has_only_its_memory(scripted):
    instance = "MIG-" + uuid(4)[4:]
    machine = {"0.instances": 1, "0/0.nvmlDeviceGetUUID": instance, "cuda.devices": instance}
    machine |= {"0.nvmlDeviceGetMaxMigDeviceCount": 7}
    code = "with pynvmlx.measure() as m: pass\nprint(m.energy_j, m.memory_peak, *m.notes)"
    child = children.run(code, **scripted(machine | {f"0/0.{USED}": 5}, gpus=1))
    assert child.stdout.startswith("nan 5.0 NVML does not report energy, utilization_gpu for MIG")


@pytest.mark.simulated
def test_threads_that_share_a_measurement_each_end_their_own_block(sim):
    m = pynvmlx.measure()
    with ThreadPoolExecutor(1) as other:
        sim.set({f"*.{USED}": 9})
        with m:
            sim.set({f"*.{USED}": 1})
            other.submit(m.__enter__).result()
        assert m.memory_peak == 9
    m.__exit__(None)  # Its own thread has ended.
    assert m.memory_peak == 1


@pytest.mark.simulated
def test_tasks_that_share_a_measurement_each_end_their_own_block(sim):
    m = pynvmlx.measure()

    async def peak_of_block(used):
        sim.set({f"*.{USED}": used})
        with m:
            await asyncio.sleep(0)
        return m.memory_peak

    async def both():
        return await asyncio.gather(peak_of_block(9), peak_of_block(1))

    assert asyncio.run(both()) == [9, 1]


@pytest.mark.simulated
def test_gpu_that_is_lost_between_blocks_is_nan_with_the_reason(gpu, sim):
    sim.set({"0.status": GPU_IS_LOST})
    with pynvmlx.measure() as m:
        pass
    assert math.isnan(m.energy_j)
    assert "GPU is lost" in repr(m)


@pytest.mark.simulated
def test_gpu_that_was_lost_before_cuda_began_is_refused_with_the_reason(scripted):
    machine = scripted({"0.status": GPU_IS_LOST, "cuda.devices": ""}, gpus=1)
    child = children.run("with pynvmlx.measure(): pass", status=1, **machine)
    assert "There is no GPU 0. A GPU of this host is lost" in child.stderr
