"""What only a real GPU shows: energy, CUPTI's leak, NCCL's ranges and the ranks of trainers."""

import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
from support import children, jobs
from support.gpu import MILLISECOND, durations, names
from support.jobs import load, losses, record

import pynvmlx

pytestmark = pytest.mark.gpu


def needs(package):
    return pytest.mark.skipif(not importlib.util.find_spec(package), reason=f"needs {package}")


@needs("cupy")
@pytest.mark.parametrize("period_s", [0.02, 0.05, 0.1, 0.2, 1.0])
@pytest.mark.exclusive
def test_energy_of_a_periodic_job_is_the_counters(period_s, tmp_path):
    code = f"""
        import cupy, pynvml
        pynvml.nvmlInit()
        gpu = pynvml.nvmlDeviceGetHandleByUUID(pynvmlx.devices()[0].uuid)
        cupy.cuda.runtime.getDeviceCount()  # The recording begins here.
        before = pynvml.nvmlDeviceGetTotalEnergyConsumption(gpu)
        x = cupy.random.rand(8192, 8192, dtype="f").astype("e")
        x @ x
        start = time.perf_counter()
        for burst in range(round(5 / {period_s})):
            while time.perf_counter() < start + (burst + 0.4) * {period_s}:
                x @ x
                cupy.cuda.Device().synchronize()
            time.sleep(max(0, start + (burst + 1) * {period_s} - time.perf_counter()))
        say((pynvml.nvmlDeviceGetTotalEnergyConsumption(gpu) - before) / 1000)
        os._exit(0)  # Python's clean-up would be recorded too.
        """
    truth = float(jobs.run(record(code, "-q"), tmp_path).stdout)
    report = json.loads(children.command("report", str(tmp_path / "run"), "--json").stdout)
    gpu = report["devices"][0]
    print(f"Period {period_s} s: {gpu['energy_j']:.0f} J against {truth:.0f} J")
    assert (gpu["energy_j"], gpu["energy_is_estimate"]) == (pytest.approx(truth, rel=0.03), False)


@pytest.mark.exclusive
def test_energy_of_a_40_ms_block_is_its_share_of_a_steady_load(gpu):
    gpu.fill(4000 * MILLISECOND)
    time.sleep(1.5)
    for _ in range(10):
        with pynvmlx.Sampler(metrics=["energy", "power_draw"]) as sampler:
            time.sleep(0.04)
        rows = sampler.read()
        watts = rows["energy"][-1] / (rows["time_ns"][-1] - rows["time_ns"][0]) * 1e9
        print(f"{rows['energy'][-1]:.2f} J, or {watts:.0f} W against {rows['power_draw'][-1]:.0f}")
        assert watts == pytest.approx(rows["power_draw"][-1], rel=0.15)


@pytest.mark.exclusive
def test_ten_thousand_traces_lose_little_gpu_memory():
    child = children.run(
        """
        from support.gpu import Gpu
        gpu = Gpu()
        def held_mib():
            rows = pynvmlx.processes(0)
            return rows["memory_used"][rows["is_self"]].item() / 2**20
        before = held_mib()
        for _ in range(10_000):
            with pynvmlx.trace() as t:
                gpu.spin()
            assert len(t.kernels) == 1
        print(held_mib() - before)
        """,
        timeout=280,
    )
    print("MiB lost:", child.stdout)
    assert 0 < float(child.stdout) <= 64
    assert child.stderr.count("CUPTI stays attached") == 1


_LAUNCHING = {
    "parent": "__global__ void parent() { child<<<1, 1>>>(); }",
    "plain": "__global__ void parent() {}",
}


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
@pytest.mark.parametrize("kind", _LAUNCHING)
def test_program_whose_kernels_launch_kernels_is_told_that_those_are_missing(kind, tmp_path):
    main = "int main() { parent<<<1, 1>>>(); return cudaDeviceSynchronize(); }"
    (tmp_path / "a.cu").write_text(f"__global__ void child() {{}}\n{_LAUNCHING[kind]}\n{main}\n")
    subprocess.run(["nvcc", "-arch=native", "-rdc=true", "a.cu"], cwd=tmp_path, check=True)
    job = jobs.run(record([tmp_path / "a.out"], "-q"), tmp_path)
    assert ("can launch work themselves" in job.stderr) == (kind == "parent")


# NCCL takes two ranks on one GPU if they seem to be on different hosts.
_LOOPBACK = dict.fromkeys(["NCCL_IB_DISABLE", "NCCL_P2P_DISABLE", "NCCL_SHM_DISABLE"], 1) | {
    "NCCL_SOCKET_IFNAME": "lo",
    "GLOO_SOCKET_IFNAME": "lo",
    "MASTER_ADDR": "127.0.0.1",
}
_SPAWNED = """\
import os, sys, time, torch
def work(rank, store, late_s):
    os.environ["NCCL_HOSTID"] = f"host{rank}"
    model = torch.nn.Linear(512, 512).cuda()
    torch.distributed.init_process_group("nccl", store, rank=rank, world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(model)
    x = torch.ones(64, 512, device="cuda")
    for _ in range(10):
        model(x).sum().backward()
    model.module.bias.data.add_(1)  # A kernel's first launch would wait for the collective.
    torch.cuda.synchronize()
    if rank == 1:
        print("late", flush=True)
        time.sleep(late_s)
    waiting = torch.distributed.all_reduce(x, async_op=True)
    for _ in range(20):
        model.module.bias.data.add_(1)
    waiting.wait()
    torch.cuda.synchronize()
    torch.distributed.destroy_process_group()
if __name__ == "__main__":
    torch.multiprocessing.spawn(work, (sys.argv[1], float(sys.argv[2])), nprocs=2)
"""


def start_spawned(folder, late_s):
    (folder / "job.py").write_text(_SPAWNED)
    words = [sys.executable, "job.py", f"file://{folder}/store", late_s]
    return jobs.start(record(words, "-q"), folder, **_LOOPBACK)


def check_nccl_init_has_ended(t):
    inits = t.ranges[["ncclCommInit" in name for name in names(t, "ranges")]]
    assert len(inits) >= 2
    assert (inits["end_ns"] > 0).all()
    collectives = t.kernels[[name.startswith("nccl") for name in names(t)]]
    assert len(collectives) > 0
    for init in inits:
        own = collectives[collectives["process"] == init["process"]]
        assert init["end_ns"] < own["launch_ns"].max()
        assert init["id"] not in own["range_id"]


@pytest.mark.exclusive
@pytest.mark.parametrize("ends", [True, False])
def test_three_million_kernels_behind_a_long_one_are_all_kept_and_so_is_its_time(ends, tmp_path):
    code = f"""
        gpu = Gpu()
        first, second = gpu.stream(), gpu.stream()
        graph = gpu.graph(second, kernels=1000, ns=0)
        gpu.replay(graph, second)
        gpu.synchronize()
        gpu.spin({7 if ends else 60} * 1000 * MILLISECOND, name="nccl", stream=first)
        for _ in range(3000):
            gpu.replay(graph, second)
        gpu.synchronize({"" if ends else "second"})
        if not {ends}:
            os.kill(os.getpid(), signal.SIGTERM)
        """
    job = jobs.start(record(code, "-q"), tmp_path)
    job.communicate()
    t = load(tmp_path / "run")
    assert (len(t.kernels), t._data.notes) == (jobs.WARM_UP + 3_001_000 + ends, [])
    assert losses(t) == ({} if ends else {"unfinished": 1})
    assert (durations(t.kernels).max() == pytest.approx(7e9, rel=0.01)) == ends


@needs("torch")
def test_collective_that_waits_nine_seconds_for_a_rank_of_mp_spawn(tmp_path):
    children.finish(start_spawned(tmp_path, 9))
    t = load(tmp_path / "run")
    print(children.command("report", str(tmp_path / "run")).stdout)
    assert (sorted(jobs.kernels_by_rank(t)), losses(t), t._data.notes) == ([0, 1], {}, [])
    longest = t.kernels[durations(t.kernels).argmax()]
    assert t.names[longest["name_id"]].startswith("nccl")
    assert durations(longest) == pytest.approx(9e9, rel=0.05)
    check_nccl_init_has_ended(t)


@needs("torch")
def test_job_that_hangs_in_a_collective_ends_on_sigterm_and_keeps_what_had_finished(tmp_path):
    job = start_spawned(tmp_path, 1000)
    while job.stdout.readline() not in ("late\n", ""):
        pass
    time.sleep(2)
    sent = time.monotonic()
    os.killpg(job.pid, signal.SIGTERM)
    children.finish(job, status=-signal.SIGTERM, timeout=30)  # Its pipes close when all have gone.
    print(f"All processes had ended {time.monotonic() - sent:.2f} s after SIGTERM.")
    t = load(tmp_path / "run")
    print(children.command("report", str(tmp_path / "run")).stdout)
    assert [name[:4] for name in names(t, "unfinished")] == ["nccl"]
    assert losses(t) == {"unfinished": 1}
    after = t.kernels[t.kernels["launch_ns"] > t.unfinished["launch_ns"][0]]
    assert (after["process"] == t.unfinished["process"][0]).sum() == 20
    check_nccl_init_has_ended(t)


_LIGHTNING = """\
import os
os.environ["NCCL_HOSTID"] = "host" + os.environ.get("LOCAL_RANK", "0")
import lightning, torch
from lightning.pytorch.strategies import DDPStrategy
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(64, 64)
    def training_step(self, batch):
        return self.layer(batch).sum()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1e-3)
on_one_gpu = DDPStrategy(parallel_devices=[torch.device("cuda:0")] * 2)
trainer = lightning.Trainer(strategy=on_one_gpu, max_epochs=1, barebones=True)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(64, 64), 8))
"""


@needs("lightning")
def test_ranks_of_lightnings_own_ddp(tmp_path):
    (tmp_path / "job.py").write_text(_LIGHTNING)
    jobs.run(record([sys.executable, "job.py"], "-q"), tmp_path, **_LOOPBACK)
    t = load(tmp_path / "run")
    assert (sorted(jobs.kernels_by_rank(t)), losses(t), t._data.notes) == ([0, 1], {}, [])
    check_nccl_init_has_ended(t)
