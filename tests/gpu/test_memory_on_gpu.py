"""The memory tables against the frameworks' own figures."""

import json
import signal
import textwrap

import pytest
from support import children, jobs
from support.frameworks import need, record
from support.pools import MIB, failures, function_of, held, peak

pytestmark = pytest.mark.gpu

_TORCH = """
    import json, threading, torch
    torch.cuda.set_per_process_memory_fraction(0.5)  # Or expandable segments would fill the GPU.
    def leak(): return torch.empty(8 << 20, dtype=torch.uint8, device="cuda")
    def too_much(): return torch.empty(1 << 40, dtype=torch.uint8, device="cuda")
    model, kept = torch.nn.LayerNorm(1024).cuda(), []
    def work(rows):
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(5):
                loss = model(torch.ones(rows, 1024, device="cuda")).sum()
                torch.autograd.grad(loss, model.weight)
                kept.append(leak())
    threads = [threading.Thread(target=work, args=(rows,)) for rows in (100, 3000, 9000)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    torch.cuda.synchronize()
    graph, x = torch.cuda.CUDAGraph(), torch.ones(1 << 20, device="cuda")
    with torch.cuda.graph(graph):
        y = (x * 2 + 1).sin()
    graph.replay()
    try:
        too_much()
    except torch.OutOfMemoryError:
        pass
    torch.ones(4 << 20, device="cuda")
    torch.cuda.empty_cache()
    figures = "max_memory_allocated", "memory_allocated", "memory_reserved"
    print(json.dumps([getattr(torch.cuda, figure)() for figure in figures]))
    """
_CUPY = """
    import json, threading, cupy
    pool, kept = cupy.get_default_memory_pool(), []
    def leak(): return cupy.empty(8 << 20, "B")
    def too_much(): return cupy.empty(1 << 40, "B")
    def work(size):
        with cupy.cuda.Stream():
            for _ in range(5):
                cupy.ones(size) * 2 + 1
                kept.append(leak())
    threads = [threading.Thread(target=work, args=(size,)) for size in (100, 3000, 900_000)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    largest = cupy.empty(200 << 20, "B")
    most = pool.used_bytes()
    del largest
    try:
        too_much()
    except cupy.cuda.memory.OutOfMemoryError:
        pass
    pool.free_all_blocks()
    print(json.dumps([most, pool.used_bytes(), pool.total_bytes()]))
    """

_JAX = """
    import json, os
    os.environ["XLA_PYTHON_CLIENT_MEM_FRACTION"] = "0.02"
    import jax, jax.numpy as jnp, numpy as np
    @jax.jit
    def step(w):
        return jnp.sort(jnp.sin(w), 0)[:1024] + 1
    update = jax.jit(lambda w: w * 2, donate_argnums=0)
    def upload(): return jax.device_put(np.ones((8192, 2048), "f"))
    def leak(): return step(w)
    def donate(w): return update(w)
    def too_much(): return jnp.ones(1 << 36, "B").block_until_ready()
    w, kept = upload(), []
    for _ in range(15):
        kept.append(leak())
        w = donate(w)
    try:
        too_much()
    except jax.errors.JaxRuntimeError:
        pass
    needs, stats = step.lower(w).compile().memory_analysis(), jax.devices()[0].memory_stats()
    figures = [stats[name] for name in ("peak_bytes_in_use", "bytes_in_use", "pool_bytes")]
    print(json.dumps([figures, needs.temp_size_in_bytes]))
    """


def check_lines(t):
    assert all(held(t, row).total() == row["live_bytes"] for row in t.memory_totals)
    assert held(t, t.memory_totals[-1], "leak")["leak"] == 15 * 8 * MIB


def check(job, t):
    """The programs avoid libraries such as cuBLAS, whose own blocks no pool counts."""
    live, cached = t.memory_totals[-1][["live_bytes", "cached_bytes"]].tolist()
    assert [peak(t)["live_bytes"], live, live + cached] == json.loads(job.stdout)
    check_lines(t)
    (failure,) = failures(t)
    assert failure["requested_bytes"] == 2**40
    assert function_of(t, failure["stack_id"], ["too_much"])
    assert failure["live_bytes"] < failure["used_bytes"] < failure["capacity_bytes"]


def recorded(package, code, folder, *flags, **variables):
    need(package)
    job = jobs.run(jobs.record(textwrap.dedent(code), "-q", *flags), folder, **variables)
    t = jobs.load(folder / "run")
    assert jobs.losses(t) == {}
    assert not [note for note in t._data.notes if "the driver gave" in note]
    return job, t


@pytest.mark.parametrize("setting", [None, "expandable_segments:True"])
def test_pytorchs_figures_are_met_to_the_byte(tmp_path, setting):
    check(*recorded("torch", _TORCH, tmp_path, PYTORCH_CUDA_ALLOC_CONF=setting))


def test_pytorchs_async_backend_is_followed_through_the_driver(tmp_path):
    setting = "backend:cudaMallocAsync"
    check_lines(recorded("torch", _TORCH, tmp_path, PYTORCH_CUDA_ALLOC_CONF=setting)[1])


def test_cupys_figures_are_met_to_the_byte(tmp_path):
    check(*recorded("cupy", _CUPY, tmp_path, "--small-arrays"))


def test_jaxs_arrays_and_temporaries_add_up_to_its_figures(tmp_path):
    job, t = recorded("jax", _JAX, tmp_path)
    figures, temporaries = json.loads(job.stdout)
    live, cached = t.memory_totals[-1][["live_bytes", "cached_bytes"]].tolist()
    print(f"FIGURES jax: {peak(t)['live_bytes'], live, live + cached} against {figures}")
    assert [peak(t)["live_bytes"], live, live + cached] == pytest.approx(figures, rel=0.01)
    by_function = held(t, t.memory_totals[-1], "upload", "leak", "donate")
    assert (by_function["leak"], by_function["donate"]) == (15 * 8 * MIB, 64 * MIB)
    assert "upload" not in by_function
    assert held(t, peak(t), "leak")["leak"] == 15 * 8 * MIB + temporaries > 15 * 8 * MIB
    (failure,) = failures(t)
    assert failure["requested_bytes"] == 2**36
    assert function_of(t, failure["stack_id"], ["too_much"])


def test_a_gradient_belongs_to_its_forward_line(tmp_path):
    code = """
        import torch
        w = torch.ones(1 << 20, device="cuda", requires_grad=True)
        def forward(): return w.sin()
        forward().sum().backward()
        """
    _, t = record("torch", [code], tmp_path)
    assert held(t, t.memory_totals[-1], "forward")["forward"] == 4 * MIB


def test_torch_profiler_still_sees_memory_after_a_trace():
    need("torch")
    children.run("""
        import torch
        earlier = torch.ones(1 << 20, device="cuda")
        with pynvmlx.trace(memory=True) as t:
            later = torch.ones(1 << 21, device="cuda")
        assert t.memory_totals[-1]["live_bytes"] == torch.cuda.memory_allocated() == 12 << 20
        assert t.memory_by_stack["allocated_bytes"].sum() == 8 << 20
        with torch.profiler.profile(profile_memory=True) as profiler:
            last = torch.empty(1 << 22, device="cuda")
        assert max(event.device_memory_usage for event in profiler.events()) == 16 << 20
        """)


@pytest.mark.exclusive
def test_the_last_snapshot_before_a_kill_is_at_most_two_seconds_old(tmp_path):
    code = """
        gpu, deadline = Gpu(), time.monotonic() + 3
        while time.monotonic() < deadline:
            gpu.free(gpu.allocate(2**20))
        say(time.time_ns())
        os.kill(os.getpid(), signal.SIGKILL)
        """
    job = jobs.run(jobs.record(code, "-q"), tmp_path, status=-signal.SIGKILL)
    assert int(job.stdout) - jobs.load(tmp_path / "run").memory_totals["time_ns"][-1] <= 2e9
