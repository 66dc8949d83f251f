"""Two ranks over real NCCL, which shares one GPU if each rank claims to be on its own host."""

import collections
import os
import signal
import sys
import textwrap

import numpy as np
import pytest
from support import children, jobs, live
from support.frameworks import need
from support.gpu import names
from support.keeping import keep

from pynvmlx._analysis.findings.stalls import MIN_STALL_NS, SECOND

pytestmark = pytest.mark.gpu

_START = """
    import os, signal, time
    signal.alarm(120)  # A rank that outlives its launcher must not spin on the GPU for good.
    rank = int(os.environ.get("RANK") or os.environ["OMPI_COMM_WORLD_RANK"])
    os.environ |= {f"NCCL_{name}_DISABLE": "1" for name in ("IB", "P2P", "SHM")}
    os.environ |= {"NCCL_HOSTID": f"host{rank}", "NCCL_SOCKET_IFNAME": "lo"}
    import torch, torch.distributed as dist
    dist.init_process_group("nccl", "file://" + os.path.abspath("store"), rank=rank, world_size=2)
    x = torch.ones(1000, device="cuda")
    def train(steps, extra=lambda: None):
        for _ in range(steps):
            x.fill_(1)
            extra()
            dist.all_reduce(x)
            x[0].item()
    train(3)
    """
_END = "dist.destroy_process_group()"


def write_job(folder, code):
    (folder / "job.py").write_text("".join(map(textwrap.dedent, [_START, code, _END])))


@pytest.fixture(params=["torchrun", "mpirun"])
def start(request, tmp_path):
    need("torch")
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2]
    launcher += [
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "localhost:0",
        "--local-addr",
        "127.0.0.1",
    ]
    if request.param == "mpirun":
        launcher = [*request.getfixturevalue("mpirun"), "-n", 2, sys.executable]

    def run(code):
        write_job(tmp_path, code)
        return jobs.start(jobs.record([*launcher, "job.py"], "-q"), tmp_path)

    return run


def finding(folder, kind):
    print(live.command(folder, "report", "run").stdout)
    return next((f for f in jobs.load(folder / "run").findings() if f.kind == kind), None)


def rank_and_source(folder, found):
    return jobs.load(folder / "run").processes["rank"][found.process], found.source.strip()


def test_counts_and_bytes_are_what_the_program_sent(start, tmp_path):
    code = """
        both = torch.ones(2000, device="cuda")
        dist.all_gather_into_tensor(both, x)
        dist.reduce_scatter_tensor(x, both)
        dist.broadcast(x[:500], 1)
        (dist.send, dist.recv)[rank](x[:250], 1 - rank)
        pairs = zip((dist.isend, dist.irecv), both.view(2, -1))
        calls = [dist.P2POp(call, part, 1 - rank) for call, part in pairs]
        for request in dist.batch_isend_irecv(calls):
            request.wait()
        torch.cuda.synchronize()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), capture_error_mode="thread_local"):
            dist.all_reduce(x[:100])
        for _ in range(5):
            graph.replay()
        torch.cuda.synchronize()
        del graph
        """
    children.finish(start(code))
    t = jobs.load(tmp_path / "run")
    print(live.command(tmp_path, "report", "run", "--by", "collective").stdout)
    assert collections.Counter(
        zip(names(t, "collectives"), t.collectives["bytes"], strict=True)
    ) == {
        ("AllReduce", 4000): 6,
        ("AllReduce", 400): 10,
        **{(kind, 4000): 2 for kind in ("AllGather", "ReduceScatter", "Send", "Recv")},
        ("Broadcast", 2000): 2,
        **{(kind, 1000): 1 for kind in ("Send", "Recv")},
    }
    rows = t.summary("collective")
    assert rows["count"].sum() == len(t.collectives)
    assert set(rows[["comm_size", "unmatched_ns"]].tolist()) == {(2, 0)}
    assert set(rows["name"][rows["buffered_ns"] > 0]) == {"Broadcast", "SendRecv"}


def test_files_of_torch_profiler_have_the_counts_and_bytes_that_were_sent(tmp_path):
    need("torch")
    code = """
        received = torch.ones(250, device="cuda")
        def step():
            dist.all_reduce(x)
            dist.broadcast(x[:500], 1)
            pairs = (dist.isend, x[:250]), (dist.irecv, received)
            calls = [dist.P2POp(call, part, 1 - rank) for call, part in pairs]
            for request in dist.batch_isend_irecv(calls):
                request.wait()
            torch.cuda.synchronize()
        step()
        with torch.profiler.profile() as profile:
            for _ in range(3):
                step()
        profile.export_chrome_trace(f"nccl_rank{rank}.json")
        """
    write_job(tmp_path, code)
    for job in [jobs.start([sys.executable, "job.py"], tmp_path, RANK=rank) for rank in (0, 1)]:
        children.finish(job, timeout=60)
    paths = [tmp_path / f"nccl_rank{rank}.json" for rank in (0, 1)]
    keep(*paths)
    t = jobs.load(paths)
    print(
        t.collectives.dtype.names,
        *zip(names(t, "collectives"), t.collectives, strict=True),
        sep="\n",
    )
    print(live.command(tmp_path, "report", *paths, "--by", "collective").stdout)
    ranks = t.processes["rank"][t.collectives["process"]]
    sizes = {"AllReduce": 4000, "Broadcast": 2000, "Send": 1000, "Recv": 1000}
    assert collections.Counter(
        zip(ranks, names(t, "collectives"), t.collectives["bytes"], strict=True)
    ) == {(rank, *call): 3 for rank in (0, 1) for call in sizes.items()}
    rows = np.sort(t.summary("collective"), order="name")
    assert rows[["name", "count", "bytes", "comm_size"]].tolist() == [
        ("AllReduce", 6, 24_000, 2),
        ("Broadcast", 6, 12_000, 2),
        ("SendRecv", 12, 6000, 2),
    ]
    # Only some releases of PyTorch number their calls. A small broadcast never has a wait.
    is_numbered = '"Seq"' in paths[0].read_text()
    assert (rows["wait_ns"] >= 0).tolist() == [is_numbered, False, is_numbered]


@pytest.mark.exclusive
@pytest.mark.parametrize("delay", ["time.sleep(0.05)", "torch.cuda._sleep(10**8)"])
def test_straggler_has_its_rank_and_line(delay, start, tmp_path):
    code = f"""
        def extra():
            if rank == 1:
                {delay}
        train(40, extra)
        """
    children.finish(start(code))
    assert rank_and_source(tmp_path, finding(tmp_path, "lag")) == (1, delay)


@pytest.mark.parametrize(
    ("fault", "title"),
    [
        ("time.sleep(1000)", "rank 1 never entered"),
        ("dist.all_reduce(torch.ones(10**6, device='cuda')); x[0].item()", "disagree"),
    ],
)
def test_hang_is_found_while_the_job_runs(fault, title, start, tmp_path):
    job = start(f"if rank == 1:\n    {fault}\ntrain(1)\n")
    jobs.wait_for(tmp_path / "run", lambda t: any(f.kind == "hang" for f in t.findings()))
    found = finding(tmp_path, "hang")
    os.killpg(job.pid, signal.SIGTERM)
    job.wait(60)
    assert title in found.title
    assert rank_and_source(tmp_path, found) == (1, fault)


def test_killed_rank_is_named(start, tmp_path):
    fault = "time.sleep(6); os.kill(os.getpid(), signal.SIGKILL)"
    start(f"if rank == 1:\n    {fault}\ntrain(1)\n").wait(100)
    found = finding(tmp_path, "hang")
    assert "rank 1 ended" in found.title
    assert rank_and_source(tmp_path, found) == (1, fault)


def test_long_checkpoint_is_no_hang(start, tmp_path):
    def has_waited_long(t):
        ends = t.processes["end_ns"][t.unfinished["process"]]
        return (ends - t.unfinished["launch_ns"] > MIN_STALL_NS + SECOND).any()

    code = """
        def save_checkpoint():
            while not os.path.exists("saved"):
                time.sleep(0.1)
        if rank == 0:
            save_checkpoint()
        train(1)
        """
    job = start(code)
    jobs.wait_for(tmp_path / "run", has_waited_long)
    found = finding(tmp_path, "hang")
    (tmp_path / "saved").touch()
    children.finish(job)
    assert not found
