"""`measure`, this process's memory and GPM, against Zeus, nvidia-smi and the counters."""

import os
import re
import subprocess
import sys
import time

import numpy as np
import pytest
from support import children
from support.frameworks import need
from support.gpu import MILLISECOND

import pynvmlx
from pynvmlx import nvml

pytestmark = [pytest.mark.gpu, pytest.mark.exclusive]


@pytest.fixture
def multiply():
    """Queues products of matrices, each of which takes about 1.5 ms at full power."""
    cupy = pytest.importorskip("cupy")
    x = cupy.random.rand(8192, 8192, dtype="f").astype("e")
    y = x @ x

    def queue(count):
        for _ in range(count):
            cupy.matmul(x, x, out=y)

    queue.wait = cupy.cuda.Device().synchronize
    yield queue
    queue.wait()


def counter_j():
    handle = nvml.deviceGetHandleByUUID(pynvmlx.devices()[0].uuid)
    return nvml.deviceGetTotalEnergyConsumption(handle) / 1000


def test_energy_is_that_of_zeus():
    need("zeus", "cupy")
    code = """
        import cupy
        from zeus.monitor import ZeusMonitor
        zeus = ZeusMonitor([0], cpu_indices=[], sync_execution_with="cupy")
        x = cupy.random.rand(4096, 4096, dtype="f").astype("e")
        def work(seconds):
            end = time.perf_counter() + seconds
            while time.perf_counter() < end:
                x @ x
                cupy.cuda.Device().synchronize()
        x @ x
        work(0.5)
        # Zeus counts whole steps of the counter, so it is exact only for whole tenths of a second.
        for seconds in 1, 1, 1, 2:
            with pynvmlx.measure() as m:
                start = time.perf_counter()
                zeus.begin_window("block")
                work(seconds - (time.perf_counter() - start))
                theirs = zeus.end_window("block").total_energy
            print("block", m.seconds, m.energy_j, theirs)
        """
    blocks = re.findall(r"^block (.*) (.*) (.*)", children.run(code).stdout, re.M)
    seconds, ours, theirs = np.array(blocks, float).T
    steps = theirs / (ours.sum() / seconds.sum() * 0.1)
    print("FIGURES measure / Zeus:", ours / theirs, "Zeus's steps of the counter:", steps)
    # A reading just beside a step of the counter gives Zeus one step more or fewer.
    assert np.sort(abs(ours / theirs - 1))[-2] <= 0.02
    assert ours / seconds == pytest.approx(theirs / (0.1 * steps.round()), rel=0.02)


@pytest.mark.parametrize(("count", "repeats"), [(7, 20), (30, 10), (100, 5), (400, 3)])
def test_true_energy_of_a_block_after_a_pause_is_within_the_bound(count, repeats, multiply):
    time.sleep(0.3)
    idle = pynvmlx.sample(hz=20, metrics="power_draw_instant", duration=0.2)
    idle_w = idle["power_draw_instant"].mean()
    start, before, blocks = time.perf_counter(), counter_j(), []
    for _ in range(repeats):
        with pynvmlx.measure() as m:
            multiply(count)
        blocks.append((m.seconds, m.energy_j, m.energy_error_j))
        time.sleep(0.11)
    seconds, joules, errors = np.transpose(blocks)
    pauses_s = time.perf_counter() - start - seconds.sum()
    truth = (counter_j() - before - idle_w * pauses_s) / repeats
    print(f"FIGURES {seconds.mean():.3f} s, {truth:.1f} J:", joules.round(1), errors.mean())
    assert truth > 1.5 * idle_w * seconds.mean()
    assert (abs(joules - truth) <= errors).all()


def test_long_range_and_the_steps_have_the_energy_of_the_counter(multiply):
    with pynvmlx.trace(hz=10) as t:
        time.sleep(0.3)
        with pynvmlx.measure() as m, pynvmlx.annotate("epoch"):
            for _ in range(100):
                with pynvmlx.annotate("step"):
                    multiply(15)
        time.sleep(0.3)
    rows = t.summary("range")
    print("FIGURES", m, rows[["name", "energy_j", "energy_error_j"]])
    rows = rows[np.isin(rows["name"], ["epoch", "step"])]
    assert list(rows["energy_j"]) == pytest.approx(
        [m.energy_j] * 2, abs=rows["energy_error_j"].min()
    )
    assert m.utilization_gpu > 95


_OWN_MEMORY = """
import math, os, subprocess, pynvmlx
from support.gpu import Gpu
gpu = Gpu()
gpu.allocate(13 * 2**30 + 12345)
sampled = pynvmlx.sample(metrics="process_memory", duration=0.01)["process_memory"][-1]
rows = pynvmlx.processes()
theirs = subprocess.getoutput("nvidia-smi --query-compute-apps=pid,used_memory --format=csv")
print("FIGURES", os.getpid(), sampled / 2**20, rows, theirs)
(own,) = rows[rows["memory_used"] // 2**30 == 13]
assert f"{own['pid']}, {own['memory_used'] / 2**20:.0f} MiB" in theirs.splitlines()
# Under the host's pids, this process cannot be told from pytest, which may have a context too.
is_known = own["pid"] == os.getpid() or len(rows) == 1
assert list(rows["pid"][rows["is_self"]]) == ([own["pid"]] if is_known else [])
assert sampled == own["memory_used"] if is_known else math.isnan(sampled)
"""


@pytest.mark.parametrize("launcher", ["env", "unshare --pid --fork --mount-proc"])
def test_own_memory_is_that_of_nvidia_smi(launcher):
    if subprocess.run([*launcher.split(), "true"]).returncode:
        pytest.skip("needs the right to make a PID namespace")
    words = [*launcher.split(), sys.executable, "-c", _OWN_MEMORY]
    subprocess.run(words, env=children.environment(), check=True)


def test_gpm_agrees_with_the_counters_on_a_steady_load(multiply, monitors):
    if not pynvmlx.metrics(source="gpm")[0].supported:
        pytest.skip("needs GPM")
    names = ["sm_active", "sm_occupancy", "tensor_active"]
    means = []
    for metrics in [f"gpm_{name}" for name in names], names:
        with pynvmlx.Sampler(hz=100, metrics=metrics) as sampler:
            multiply(700)
            multiply.wait()
        rows = sampler.read()[-60:-20]
        means.append([rows[name].mean() for name in metrics])
    print("FIGURES GPM and the counters:", means)
    assert means[0] == pytest.approx(means[1], abs=5)
    assert means[0][0] > 80


def test_gpm_needs_no_root(gpu):
    if not pynvmlx.metrics(source="gpm")[0].supported:
        pytest.skip("needs GPM")
    code = f"""
        sample = pynvmlx.sample
        if {os.getuid() == 0}:
            os.setgroups([]), os.setgid(65534), os.setuid(65534)
        print(sample(hz=10, metrics="gpm_sm_active", duration=0.6)["gpm_sm_active"][-1])
        """
    child = children.start(code)
    while child.poll() is None:
        gpu.fill(200 * MILLISECOND)
        gpu.synchronize()
    active = float(children.finish(child).stdout)
    print("FIGURES GPM without root:", active)
    assert active > 90
