"""`pynvmlx record` of what cannot run on the simulated driver: nvcc's programs, and frameworks."""

import collections
import importlib.util
import json
import shutil
import subprocess
import sys
import textwrap
import time

import numpy as np
import pytest
from support import children, jobs
from support.gpu import MILLISECOND, SPIN, durations, names
from support.jobs import load, losses, record
from support.waiting import wait_until

pytestmark = pytest.mark.gpu

COUNT = 200
STATUS_FROM_THREAD, STATUS_AFTER_FAULT = 7, 9


def needs(package):
    return pytest.mark.skipif(not importlib.util.find_spec(package), reason=f"needs {package}")


@pytest.fixture(scope="module")
def solver(tmp_path_factory):
    """nvcc links the runtime statically, so nothing but the driver can bring the recorder in."""
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    program = tmp_path_factory.mktemp("solver") / "solver"
    source = children.TESTS / "native/solver.cu"
    subprocess.run(["nvcc", "-std=c++17", "-g", source, "-o", program], check=True)
    return program


def finish(job, folder, status=0):
    """The job and its recording, both printed: a failure may not be there to be run again."""
    job = children.finish(job, status=status, timeout=60)
    print(job.stdout, job.stderr, sep="\n")
    t = load(folder / "run")
    print(t, losses(t), t._data.notes, t.processes[["pid", "rank", "ended_cleanly"]], sep="\n")
    return job, t


def run(words, folder, status=0, **variables):
    job = jobs.start(words, folder, XLA_PYTHON_CLIENT_PREALLOCATE="false", **variables)
    return finish(job, folder, status)


def launches_by_range(trace):
    return dict(trace.summary("range")[["name", "launches"]].tolist())


@pytest.mark.parametrize(
    ("steps", "flags"),
    [
        ("work", ""),
        ("work", "--api"),
        ("work synchronize", ""),
        ("work reset", ""),
        ("work synchronize reset work", ""),
        ("work synchronize reset work", "--api"),
        ("work exit_from_thread", ""),
    ],
)
def test_executable_is_recorded_whole_however_it_ends(steps, flags, solver, tmp_path):
    status = STATUS_FROM_THREAD if "exit_from_thread" in steps else 0
    words = record([solver, COUNT, MILLISECOND, *steps.split()], *flags.split())
    job, t = run(words, tmp_path, status)
    rounds = steps.count("work")
    assert (collections.Counter(names(t)), losses(t)) == ({SPIN: COUNT * rounds}, {})
    assert t.kernels["grid_x"].tolist() == [*range(1, COUNT + 1)] * rounds
    assert durations(t.kernels).min() >= 0.99 * MILLISECOND
    assert t.memcpys[["bytes", "direction"]].tolist() == [(4096, 1), (1024, 2)] * rounds
    assert t.processes["ended_cleanly"].tolist() == [True]
    if "built with NVTX" in job.stdout:
        assert launches_by_range(t) == {"solve": COUNT * rounds}
    if flags:
        assert collections.Counter(names(t, "api"))["cudaMemcpy"] == 2 * rounds
        assert np.isin(t.kernels["correlation"], t.api["correlation"]).all()


@pytest.mark.parametrize("flags", ["", "--api"])
@pytest.mark.exclusive
def test_executable_whose_kernel_faults_keeps_its_status(flags, solver, tmp_path):
    program = [solver, COUNT, 1000, "work", "synchronize", "fault"]
    words = record(program, "--timeout", "1", *flags.split())  # The last kernel never finishes.
    _, t = run(words, tmp_path, STATUS_AFTER_FAULT)
    assert t.processes["ended_cleanly"].tolist() == [True]
    # After a fault CUPTI may keep what it had not yet handed over, but that must then be said.
    assert names(t).count(SPIN) == COUNT or losses(t)


def test_deep_queue_arrives_with_each_kernel_once(solver, tmp_path):
    _, t = run(record([solver, 300, 10 * MILLISECOND, "work"], "--timeout", "50"), tmp_path)
    assert (t.kernels["grid_x"].tolist(), losses(t)) == ([*range(1, 301)], {})
    assert durations(t.kernels).min() >= 9.9 * MILLISECOND
    # Other processes' time slices make a kernel longer, but it never reaches into the next.
    assert (t.kernels["end_ns"][:-1] - t.kernels["start_ns"][1:]).max() < 0.1 * MILLISECOND
    assert np.isfinite(t.samples["memory_used"]).sum() > 10


@pytest.mark.parametrize("form", ["record mpirun", "mpirun record"])
def test_four_ranks_of_an_executable(form, mpirun, solver, tmp_path):
    launcher, program = [*mpirun, "-n", 4], [solver, COUNT, 100_000, "work"]
    words = record(launcher + program) if form == "record mpirun" else launcher + record(program)
    _, t = run(words, tmp_path)
    assert jobs.kernels_by_rank(t) == {rank: COUNT + rank for rank in range(4)}
    assert (len(t.memcpys), losses(t), t._data.notes) == (8, {}, [])


@pytest.mark.parametrize(("kernel_ns", "flags"), [(20_000, ""), (0, "--detach")])
@pytest.mark.exclusive
def test_part_of_a_program_that_launches_without_pause(kernel_ns, flags, solver, tmp_path):
    """The longer kernels keep the queue full, so that their thread is always inside a launch."""
    part = "--delay", "3", "--duration", "0.7", *flags.split()
    words = record([solver, COUNT, kernel_ns, "loop"], *part)
    job = jobs.start(words, tmp_path)

    def has_let_go():
        if not any(tmp_path.glob("run/*-????????????????.pnx")):
            return False
        return load(tmp_path / "run").processes["ended_cleanly"].any()

    try:
        wait_until(lambda: job.poll() is not None or has_let_go(), seconds=25, pause=0.2)
        time.sleep(0.3)
    finally:
        job, t = finish(job, tmp_path)  # This ends its input, and so its loop.
    assert int(job.stdout.split()[-1]) < t.processes["start_ns"][0], "CUDA took over 3 s to start"
    assert (set(names(t)), losses(t)) == ({SPIN}, {})
    assert len(t.kernels) > COUNT
    grids = t.kernels["grid_x"][np.argsort(t.kernels["correlation"])]
    assert set(np.diff(grids) % COUNT) == {1}  # None is missing in between.


@needs("cupy")
def test_cupy_with_its_nvtx_ranges(tmp_path):
    code = """
        import cupy, numpy
        from cupy.cuda import nvtx
        x, one = (cupy.asarray(numpy.full(1024, value, "f")) for value in (0, 1))
        nvtx.RangePush("adds")
        for _ in range(1000):
            cupy.add(x, one, out=x)
        nvtx.RangePop()
        assert (x.get() == 1000).all()
        """
    _, t = run(record(code), tmp_path)
    assert collections.Counter(names(t)) == {"cupy_add__float32_float32_float32": 1000}
    assert t.memcpys[["bytes", "direction"]].tolist() == [(4096, 1), (4096, 1), (4096, 2)]
    assert (launches_by_range(t)["adds"], losses(t)) == (1000, {})


# All its kernels are launched in train(). Each epoch forks new workers, after CUDA has started.
_TRAINING = """
    import collections, json, torch
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 2).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    data = torch.utils.data.TensorDataset(torch.randn(64, 64, 256))
    def train(**options):
        loader = torch.utils.data.DataLoader(data, 8, pin_memory=True, **options)
        for epoch in range(2):
            for (batch,) in loader:
                with torch.cuda.nvtx.range("step"):
                    optimizer.zero_grad()
                    model(batch.cuda(non_blocking=True)).square().mean().backward()
                    optimizer.step()
        torch.cuda.synchronize()
    """
_TORCH_PROFILER = """
    from torch.profiler import ProfilerActivity, profile
    def profiled(work):
        with profile(activities=[ProfilerActivity.CUDA]) as profiler:
            work()
        events = profiler.profiler.kineto_results.events()
        on_gpu = (event.name() for event in events if "CUDA" in str(event.device_type()))
        return [name for name in on_gpu if not name.startswith(("Memcpy", "Memset"))]
    """


@needs("torch")
def test_torch_training_with_forked_loaders_has_the_kernels_that_torch_profiler_sees(tmp_path):
    judge = children.start(_TRAINING + _TORCH_PROFILER + "print(json.dumps(profiled(train)))")
    try:
        code = _TRAINING + "train(num_workers=2, multiprocessing_context='fork')"
        _, t = run(record(code), tmp_path)
    finally:
        theirs = json.loads(children.finish(judge, timeout=60).stdout.splitlines()[-1])
    assert len(theirs) > 1000
    assert collections.Counter(names(t)) == collections.Counter(theirs)
    assert (len(t.processes), losses(t), names(t, "ranges").count("step")) == (1, {}, 16)
    assert launches_by_range(t)["step"] >= len(t.kernels)  # Those of autograd's thread too.


@needs("torch")
def test_spawned_worker_is_a_process_of_its_own(tmp_path):
    code = """
        import multiprocessing
        def add(count):
            import torch
            x = torch.zeros(1024).cuda()
            for _ in range(count):
                x.add_(1)
            assert (x.cpu() == count).all()
        if __name__ == "__main__":
            worker = multiprocessing.get_context("spawn").Process(target=add, args=(300,))
            worker.start()
            add(100)
            worker.join()
            assert worker.exitcode == 0
            print(worker.pid)
        """
    (tmp_path / "job.py").write_text(textwrap.dedent(code))
    job, t = run(record([sys.executable, "job.py"]), tmp_path)
    is_worker = t.processes["pid"][t.kernels["process"]] == int(job.stdout)
    assert (is_worker.sum(), (~is_worker).sum()) == (300, 100)
    assert (len(t.processes), losses(t)) == (2, {})


@needs("jax")
def test_jax_with_xlas_ranges(tmp_path):
    code = """
        import jax, jax.numpy as jnp
        diffuse = jax.jit(lambda u: u + 0.1 * (jnp.roll(u, 1, 0) + jnp.roll(u, -1, 0) - 2 * u))
        field = diffuse(jnp.ones((256, 256))).block_until_ready()
        say(time.time_ns())  # Compiling may try kernels out.
        for _ in range(500):
            diffuse(field).block_until_ready()
        """
    job, t = run(record(code), tmp_path)
    counted = t.kernels[t.kernels["launch_ns"] > int(job.stdout)]
    assert set(collections.Counter(t.names[counted["name_id"]]).values()) == {500}
    assert (len(t.processes), losses(t)) == (1, {})
    assert max(n for name, n in launches_by_range(t).items() if "jit_" in name) >= 500


# Each gives upload(), add_one(), which is one kernel, download() and profiled().
_WITH_OWN_PROFILER = {
    "torch": _TORCH_PROFILER
    + """
    import torch
    def upload(array):
        return torch.from_numpy(array).cuda()
    def add_one(x):
        return x + 1
    def download(x):
        return x.cpu().numpy()
    """,
    "jax": """
    import glob, gzip, json, jax, numpy
    upload, add_one, download = jax.device_put, jax.jit(lambda x: x + 1), numpy.asarray
    def profiled(work):
        with jax.profiler.trace("profile"):
            work()
        files = glob.glob("profile/**/*.trace.json.gz", recursive=True)
        events = [event for file in files for event in json.load(gzip.open(file))["traceEvents"]]
        return [event for event in events if "kernel_details" in event.get("args", ())]
    """,
}
# A profiler may take CUPTI's clock over, so the three parts are told apart by their grids.
_AROUND_A_PROFILER = """
    import numpy
    def count_to(count, size):
        x = upload(numpy.zeros(size, "f"))
        for _ in range(count):
            x = add_one(x)
        assert (download(x) == count).all()
    small, medium, large = 2**10, 2**15, 2**19
    for size in small, medium, large:
        count_to(1, size)
    say(time.time_ns())
    count_to(100, small)
    say("The profiler saw", len(profiled(lambda: count_to(200, medium))), "of 200 kernels.")
    count_to(300, large)
    """


@pytest.mark.parametrize("framework", [pytest.param(f, marks=needs(f)) for f in _WITH_OWN_PROFILER])
def test_job_that_runs_its_own_profiler_is_recorded_or_told_not_to_be(framework, tmp_path, capsys):
    code = _WITH_OWN_PROFILER[framework] + _AROUND_A_PROFILER
    job, t = run(record(code, "-q"), tmp_path)
    warmed_ns, launched_ns = int(job.stdout.splitlines()[0]), t.kernels["launch_ns"]
    counted = t.kernels[(launched_ns > warmed_ns) | (launched_ns < 0)]
    counts = np.unique(counted["grid_x"], return_counts=True)[1].tolist()
    with capsys.disabled():  # The docs have to say what became of both.
        print(f"\n{framework}'s profiler under record:\n{job.stderr}{job.stdout}")
        print(f"Of 100 before, 200 during and 300 after, we have {counts}; losses {losses(t)}.")
    if not losses(t):
        assert counts == [100, 200, 300]
        assert warmed_ns < counted["start_ns"].min() < counted["end_ns"].max() < time.time_ns()
