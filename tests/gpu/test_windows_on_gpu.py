"""Captures and windows of programs in real frameworks."""

import sys
import textwrap

import numpy as np
import pytest
from support import children, jobs, live
from support.frameworks import need
from support.waiting import wait_until

from pynvmlx._cli.capture import request
from pynvmlx._formats.pnx.following import Follower

pytestmark = pytest.mark.gpu

# Each program defines `step`, which returns the same number every time.
_LOOP = """
    import select
    expected = step()
    print("ready", flush=True)
    while not is_over(bool(select.select([0], [], [], 0)[0])):
        assert step() == expected
    import time; time.sleep(0.1)
    """
_START = "is_over = bool\n"
_CUPY = """
    import cupy
    x = cupy.ones((1024, 1024), "f")
    def step():
        y = x @ x
        return float(cupy.tanh(y).max())
    """
_JAX = """
    import jax, jax.numpy as jnp
    x, f = jnp.ones((1024, 1024)), jax.jit(lambda x: jnp.tanh(x @ x).max())
    def step():
        return float(f(x))
    """
_MODEL = """
    import torch
    model = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(4))).cuda()
    x = torch.ones(1024, 1024, device="cuda")
    def work():
        model.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        return loss.detach()
    """
_EAGER = "def step(): return work().item()\n"
_GRAPHED = """
    with torch.cuda.stream(torch.cuda.Stream()):
        work()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = work()
    def step():
        graph.replay()
        return result.item()
    """
_RECAPTURED = """
    import cupy, threading
    x, stream = cupy.ones(1024, "f"), cupy.cuda.Stream(non_blocking=True)
    y, z = cupy.empty_like(x), cupy.empty_like(x)
    def launch():
        with cupy.cuda.Stream(non_blocking=True) as own:
            while threading.main_thread().is_alive():
                cupy.add(x, x, out=z)
                own.synchronize()
    cupy.add(x, x, out=y)
    threading.Thread(target=launch).start()
    def step():
        with stream:
            stream.begin_capture()
            cupy.add(x, x, out=y)
            stream.end_capture().launch(stream)
            return y.get().sum()
    """
# Each graph is traced in some windows, and replayed between others.
_ALTERNATING = """
    import cupy, time
    x, stream, graphs = cupy.ones(1024, "f"), cupy.cuda.Stream(non_blocking=True), []
    y = x + x
    for _ in range(3):
        with stream:
            stream.begin_capture()
            cupy.add(x, x, out=y)
            cupy.add(y, x, out=y)
            graphs.append(stream.end_capture())
    def step():
        with stream:
            graphs[int(time.monotonic() / 0.037) % 3].launch(stream)
            return y.get().sum()
    """
# As in pipeline parallelism, a kernel waits for one that is launched later. It gives up after 10 s.
_WAITING = '''
    import cupy, time
    wait = cupy.RawKernel(r"""extern "C" __global__ void wait(volatile int* flags) {
        for (int i = 0; i < 100000 && !flags[0]; ++i) __nanosleep(100000);
        flags[1] = flags[0];
    }""", "wait")
    flags, (first, second) = cupy.zeros(2, "i"), (cupy.cuda.Stream(non_blocking=True) for _ in "ab")
    release = cupy.ElementwiseKernel("", "int32 flag", "flag = 1", "release")
    release(flags[:1])  # Loading it would wait for the other.
    def step():
        time.sleep(0.002)
        with first:
            flags.fill(0)
            first.synchronize()
            wait((1,), (1,), (flags,))
        time.sleep(0.002)
        with second:
            release(flags[:1])
        with first:
            return int(flags[1])
    '''
_NCCL = """
    import os, torch.distributed as dist
    rank = int(os.environ["RANK"])
    dist.init_process_group("nccl", "file://" + os.path.abspath("store"), rank=rank, world_size=2)
    def step():
        dist.all_reduce(loss := work())
        return loss.item()
    def is_over(is_own_over):
        dist.all_reduce(count := torch.tensor(int(is_own_over), device="cuda"))
        return count.item() > 0
    """
_PROGRAMS = {
    "cupy": ("cupy", _CUPY),
    "jax": ("jax", _JAX),
    "eager": ("torch", _MODEL, _EAGER),
    "graphed": ("torch", _MODEL, _GRAPHED),
    "nccl": ("torch", _MODEL, _NCCL),
    "recaptured": ("cupy", _RECAPTURED),
    "alternating": ("cupy", _ALTERNATING),
    "waiting": ("cupy", _WAITING),
}
_ON_ONE_GPU = {f"NCCL_{name}_DISABLE": 1 for name in ("IB", "P2P", "SHM")}


def start(name, folder, *flags, **limits):
    package, *code = _PROGRAMS[name]
    need(package)
    (folder / "job.py").write_text("".join(map(textwrap.dedent, [_START, *code, _LOOP])))
    words = live.record([sys.executable, "job.py"], "-q", "--run-id", "one", *flags, **limits)
    variables = [{"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}]
    if name == "nccl":
        shared = _ON_ONE_GPU | {"NCCL_SOCKET_IFNAME": "lo", "WORLD_SIZE": 2}
        variables = [shared | {"RANK": rank, "NCCL_HOSTID": f"host{rank}"} for rank in range(2)]
    ranks = [jobs.start(words, folder, **own) for own in variables]
    for rank in ranks:
        assert any(line == "ready\n" for line in iter(rank.stdout.readline, "")), rank.stderr.read()
    return ranks


def finish(ranks, folder):
    for rank in ranks:
        print(children.finish(rank).stderr)
    print(live.command(folder, "report", "run").stdout)
    t = jobs.load(folder / "run")
    assert jobs.losses(t) == {}
    return t


@pytest.mark.parametrize("name", ["cupy", "jax", "eager", "graphed", "nccl"])
def test_captures_have_every_kernel_of_their_steps(name, tmp_path):
    ranks = start(name, tmp_path, "--standby")
    for _ in range(2):
        print(live.command(tmp_path, "capture", "run", "--duration", 1).stdout)
    print(live.command(tmp_path, "top", "run").stdout)
    t = finish(ranks, tmp_path)
    assert t.intervals["capture"].tolist() == [1, 2] * len(ranks)
    assert not [note for note in t._data.notes if "stayed attached" in note]
    steps = t.summary("step")
    launches = steps["launches"][steps["is_steady"]]
    assert len(launches) >= 10
    assert np.ptp(launches) == 0


@pytest.mark.timeout(900)
@pytest.mark.parametrize("mode", ["--standby", "--continuous"])
@pytest.mark.parametrize(
    ("name", "count"),
    [("recaptured", 550), ("eager", 400), ("nccl", 60), ("alternating", 40), ("waiting", 40)],
)
def test_two_thousand_windows_change_no_result(name, count, mode, tmp_path):
    """Standby finalizes CUPTI after each. With this budget --continuous only switches it off."""
    flags = [mode, "--max-overhead", 50] if mode == "--continuous" else [mode]
    ranks = start(name, tmp_path, *flags, MOST_FINALIZATIONS=count)
    job = Follower(tmp_path / "run")

    def has_begun():
        assert all(rank.poll() is None for rank in ranks), finish(ranks, tmp_path)
        job.update()
        return all(
            any(own.capture == number for own in source.intervals.values())
            for source in job.having("process")
        )

    for number in range(1, count + 1):
        with request.asking(tmp_path / "run", number, 10**7, 10**11, None):
            wait_until(has_begun)
    t = finish(ranks, tmp_path)
    assert (t.intervals["capture"] > 0).sum() >= (count - 1) * len(ranks)
    assert len(t.kernels) > count


@pytest.mark.exclusive
def test_continuous_shares_are_those_of_a_full_trace(tmp_path):
    for folder in "whole", "windows":
        (tmp_path / folder).mkdir()
    ranks = start("cupy", tmp_path / "whole")
    jobs.wait_for(tmp_path / "whole/run", lambda t: len(t.kernels) > 30_000)
    lines = finish(ranks, tmp_path / "whole").summary("line")
    truth = dict(zip(lines["source"], 100 * lines["self_ns"] / lines["self_ns"].sum(), strict=True))
    ranks = start("cupy", tmp_path / "windows", "--continuous", "--max-overhead", 30)
    jobs.wait_for(tmp_path / "windows/run", lambda t: len(t.intervals) > 12)
    for row in finish(ranks, tmp_path / "windows").summary("estimate")[:2]:
        print(f"FIGURES {row}: {truth[row['source']]}")
        assert row["share"] == pytest.approx(truth[row["source"]], abs=row["share_error"] + 0.5)
