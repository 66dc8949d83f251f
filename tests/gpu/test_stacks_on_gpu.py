"""Whose time it is, in programs of CuPy, PyTorch and JAX, and in nvcc's."""

import json
import shutil
import subprocess

import pytest
from support import children, jobs
from support.frameworks import gpu_ns, lines, record
from support.gpu import durations
from support.stacks import by_name, frames

pytestmark = pytest.mark.gpu

# Each gives unit(), which is always the same work; finish(); and train(), a step of training.
_FRAMEWORKS = {
    "cupy": """
        import cupy as cp
        a = cp.ones((4096, 4096), "f")
        def unit(): return a @ a
        def finish(result): cp.cuda.runtime.deviceSynchronize()
        x, w, v = (cp.random.rand(512, 512, dtype="f") for _ in range(3))
        def train():
            hidden = cp.tanh(x @ w)
            error = hidden @ v - x
            w[:] -= 1e-9 * x.T @ (error @ v.T * (1 - hidden**2))
            v[:] -= 1e-9 * hidden.T @ error
        """,
    "torch": """
        import torch
        a = torch.ones(4096, 4096, device="cuda")
        def unit(): return a @ a
        def finish(result): torch.cuda.synchronize()
        layer = torch.nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
        model = torch.nn.TransformerEncoder(layer, 2).cuda()
        optimizer, x = torch.optim.AdamW(model.parameters()), torch.randn(8, 64, 256).cuda()
        def train():
            optimizer.zero_grad()
            loss = model(x).square().mean()
            loss.backward()
            optimizer.step()
        """,
    "jax": """
        import jax, jax.numpy as jnp
        a, product = jnp.ones((4096, 4096)), jax.jit(lambda a: jnp.dot(a, a, precision="highest"))
        def unit(): return product(a)
        def finish(result): jax.block_until_ready(result)
        x, weights = jnp.ones((512, 512)), [jnp.eye(512), jnp.eye(512)]
        gradient = jax.jit(jax.grad(lambda w: ((jnp.tanh(x @ w[0]) @ w[1] - x) ** 2).mean()))
        def train():
            weights[:] = [w - 1e-3 * g for w, g in zip(weights, gradient(weights))]
            return weights
        """,
}
_KNOWN_WORK = """
    import collections, json, time
    def light(): return [unit() for _ in range(4)]
    def heavy(): return [unit() for _ in range(12)]
    def only_waits(): finish(results)
    def loads(): time.sleep(0.02)
    def computes(): return sum(n * n for n in range(400_000))
    def steps(): return [train() for _ in range(50)]
    finish([unit(), train()])
    taken = collections.Counter()
    for _ in range(40):
        for part in light, heavy, only_waits, loads, computes:
            start = time.perf_counter_ns()
            results = part()
            taken[part.__name__] += time.perf_counter_ns() - start
    began_ns = time.time_ns()
    finish(steps())
    print(json.dumps([taken, began_ns]))
    """


@pytest.mark.parametrize("framework", _FRAMEWORKS)
@pytest.mark.exclusive
def test_known_work_and_known_host_times_come_back(framework, tmp_path):
    job, t = record(framework, [_FRAMEWORKS[framework], _KNOWN_WORK], tmp_path)
    (taken, began_ns), rows = json.loads(job.stdout), by_name(t)
    light, heavy = rows["light"]["total_ns"], rows["heavy"]["total_ns"]
    errors = {
        name: (rows[name]["wall_ns"] - ns) / sum(taken.values()) for name, ns in taken.items()
    }
    tables = t.kernels, t.memcpys, t.memsets
    late = [table[table["start_ns"] > began_ns] for table in tables]
    training_ns = sum(int(durations(table).sum()) for table in late)
    share = rows["steps"]["total_ns"] / training_ns
    print(f"FIGURES {framework}: heavy / light {heavy / light}, host {errors}, training {share}")
    assert rows["heavy"]["count"] == 3 * rows["light"]["count"] >= 480
    assert heavy / light == pytest.approx(3, rel=0.02)
    assert rows["only_waits"][["count", "total_ns"]].tolist() == (0, 0)
    assert max(map(abs, errors.values())) < 0.05
    assert 0.99 <= share <= 1
    assert t.summary("line")["self_ns"].sum() == gpu_ns(t)


def test_each_backward_pass_goes_to_its_own_line(tmp_path):
    """With a gradient given, the waiting thread launches nothing between the two."""
    code = """
        import torch
        x, one = torch.ones(1024, device="cuda", requires_grad=True), torch.ones(1024).cuda()
        def doubled(times):
            y = x
            for _ in range(times):
                y = y * 2
            return y
        few, many = doubled(3), doubled(10)
        for _ in range(200):
            torch.autograd.grad(few, x, one, retain_graph=True)
            torch.autograd.grad(many, x, one, retain_graph=True)
        torch.cuda.synchronize()
        """
    rows = lines(record("torch", [code], tmp_path)[1])
    for name, count in ("few", 3), ("many", 10):
        row = rows[f"torch.autograd.grad({name}, x, one, retain_graph=True)"]
        assert (row["count"], row["inferred_ns"]) == (200 * count, row["total_ns"])


def test_torch_compile_counts_toward_its_callers_with_compiling_apart(tmp_path):
    code = """
        import torch
        x = torch.randn(4096, 256, device="cuda", requires_grad=True)
        @torch.compile
        def loss_of(x): return torch.nn.functional.gelu(x).square().mean()
        def step():
            loss = loss_of(x)
            loss.backward()
        def first(): step()
        def later():
            for _ in range(50):
                step()
        first()
        later()
        torch.cuda.synchronize()
        """
    _, t = record("torch", [code], tmp_path)
    rows, by_line = by_name(t), lines(t)
    assert rows["first"]["compile_wall_ns"] > 0.5 * rows["first"]["wall_ns"]
    assert rows["later"][["compile_ns", "compile_wall_ns"]].tolist() == (0, 0)
    assert min(by_line[line]["count"] for line in ("loss = loss_of(x)", "loss.backward()")) > 50
    compiled = rows["compile(loss_of)"]
    assert by_line["loss = loss_of(x)"]["self_ns"] >= compiled["total_ns"] > compiled["compile_ns"]
    assert by_line["loss.backward()"]["inferred_ns"] > 0
    assert rows["step"]["total_ns"] > 0.95 * gpu_ns(t)


def test_jax_simulation_is_shown_below_its_line_with_compiling_apart(tmp_path):
    code = """
        import jax, jax.numpy as jnp
        mix = jax.jit(lambda u, w: jnp.tanh(u @ w))
        @jax.jit
        def simulate(u, w):
            def step(u, _):
                with jax.named_scope("react"):
                    u = mix(u, w)
                return jnp.fft.ifft2(jnp.fft.fft2(u)).real, None
            return jax.lax.scan(step, u, None, length=20)[0]
        u, w = jnp.ones((512, 512)), jnp.eye(512)
        def first(): simulate(u, w).block_until_ready()
        def later():
            for _ in range(20):
                simulate(u, w).block_until_ready()
        first()
        later()
        """
    _, t = record("jax", [code], tmp_path)
    rows, named = by_name(t), {row["name"]: row for row in t.summary("function")}
    first, later = rows["first"], rows["later"]
    assert later["count"] >= 20 * 20 * 3
    assert later[["compile_ns", "compile_wall_ns"]].tolist() == (0, 0)
    assert first["compile_wall_ns"] > 0.5 * first["wall_ns"]
    assert first["compile_ns"] >= first["inferred_ns"]
    # The first call also makes cuFFT's plans, with a few copies.
    assert 0 <= named["jit(simulate)"]["count"] - later["count"] // 20 * 21 < 20
    assert 0 < named["jit(simulate)/react"]["total_ns"] < named["jit(simulate)"]["total_ns"]
    assert first["total_ns"] + later["total_ns"] > 0.99 * gpu_ns(t)


def test_torchrun_workers_have_their_lines(tmp_path):
    code = """
        import os, torch
        x = torch.zeros(1024).cuda()
        for _ in range(100 + int(os.environ["RANK"])):
            x.add_(1)
        torch.cuda.synchronize()
        """
    launcher = (
        "-m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d --local-addr 127.0.0.1"
    )
    _, t = record("torch", [code], tmp_path, *launcher.split(), "--rdzv-endpoint", "127.0.0.1:0")
    assert jobs.kernels_by_rank(t) == {0: 100, 1: 101}
    assert lines(t)["x.add_(1)"]["count"] == 201


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_cuda_program_under_mpirun_gets_its_own_functions_and_lines(mpirun, tmp_path):
    source, program = children.TESTS / "native/solver.cu", tmp_path / "solver"
    subprocess.run(["nvcc", "-std=c++17", "-g", "-O2", source, "-o", program], check=True)
    words = [*mpirun, "-n", 2, *jobs.record([program, 100, 100_000, "work"], "--native-stacks")]
    print(jobs.run(words, tmp_path).stderr)
    program.unlink()
    print(children.command("report", "run", "--tree", "--libraries", cwd=tmp_path).stdout)
    t = jobs.load(tmp_path / "run")
    for stack_id in set(t.kernels["stack_id"]):
        stack = frames(t, stack_id)
        print(stack[["function", "file", "line", "is_user"]])
        names = " ".join(stack["function"][stack["is_user"]])
        assert names.index("main") < names.index("work") < names.index("launch")
    rows = lines(t)
    (launching,) = (row for text, row in rows.items() if "spin<<<grid, 1>>>" in text)
    assert launching["count"] == 201
    assert launching["total_ns"] == durations(t.kernels).sum()
    assert [row["count"] for text, row in rows.items() if "cudaMemcpy(" in text] == [2, 2]


_SLOW_HOST = """\
__global__ void advance(float* field) { field[blockIdx.x * blockDim.x + threadIdx.x] += 1; }
volatile double sink;
__attribute__((noinline)) void boundary() {
  for (int i = 1; i < 5000000; i++) sink = sink + 1.0 / i;
}
int main() {
  float* field;
  if (cudaMalloc(&field, 4 << 24)) return 1;
  for (int step = 0; step < 100; step++) {
    advance<<<1 << 16, 256>>>(field);
    if (cudaDeviceSynchronize()) return 1;
    boundary();
  }
}
"""


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_slow_host_function_of_a_cuda_program_gets_the_finding(tmp_path):
    source, program = tmp_path / "slow_host.cu", tmp_path / "slow_host"
    source.write_text(_SLOW_HOST)
    subprocess.run(["nvcc", "-g", "-O2", source, "-o", program], check=True)
    print(jobs.run(jobs.record([program], "--native-stacks"), tmp_path).stderr)
    print(children.command("report", "run", "--all", cwd=tmp_path).stdout)
    t = jobs.load(tmp_path / "run")
    assert len(t.kernels) == 100
    (idle,) = (finding for finding in t.findings() if finding.kind == "idle")
    assert (idle.file, idle.line) == (str(source), 4)
