"""Programs of known proportions behind a jit, a graph, a backward pass and a trainer."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from support import children, jobs
from support.frameworks import gpu_ns, lines, need, record
from support.stacks import by_name

pytestmark = pytest.mark.gpu


def by_module(trace):
    return {row["name"]: row for row in trace.summary("module")}


def steady_ns(row):
    return int(row["total_ns"] - row["compile_ns"])


_NO_COMMAND_BUFFERS = 'import os; os.environ["XLA_FLAGS"] = "--xla_gpu_enable_command_buffer="\n'
_CACHED = """
    import jax
    jax.config.update("jax_compilation_cache_dir", "cache")
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    """
_SCAN = """
    import jax, jax.numpy as jnp
    def pair_forces(x):
        apart = x[:, None] - x[None]
        squared = jnp.sum(apart * apart, -1) + 1
        return jnp.sum(apart / squared[..., None], 1)
    def energy(x):
        return jnp.sum(x * x)
    def heavy(a):
        for _ in range(3):
            a = jnp.dot(a, a, precision="highest")
        return a
    def light(a):
        return jnp.dot(a, a, precision="highest")
    @jax.jit
    def simulate(x):
        def step(x, _):
            x = x + 1e-3 * pair_forces(x)
            return x, energy(x)
        return jax.lax.scan(step, x, None, length=20)
    @jax.jit
    def multiply(a):
        return jax.lax.scan(lambda a, _: (light(heavy(a)), None), a, None, length=5)[0]
    x, a = jax.random.normal(jax.random.key(0), (16384, 3)), jnp.eye(4096)
    for _ in range(3):
        jax.block_until_ready([simulate(x), multiply(a)])
    """


@pytest.mark.exclusive
@pytest.mark.parametrize(
    "start", ["", _NO_COMMAND_BUFFERS, _CACHED], ids=["default", "no graphs", "cached"]
)
def test_jax_scan_goes_to_the_functions_that_were_traced(start, tmp_path):
    _, t = record("jax", [start, _SCAN], tmp_path)
    if start is _CACHED:
        assert any((tmp_path / "cache").iterdir())
        shutil.rmtree(tmp_path / "run")
        _, t = record("jax", [start, _SCAN], tmp_path)
    rows = {row["name"]: steady_ns(row) for row in t.summary("function")}
    forces, ratio = rows["pair_forces"] / rows["jit(simulate)"], rows["heavy"] / rows["light"]
    print(f"FIGURES scan: pair_forces {forces}, heavy / light {ratio}")
    assert t._data.notes == []
    assert forces > 0.95
    assert ratio == pytest.approx(3, rel=0.03)
    assert rows["simulate"] + rows["multiply"] > 0.97 * (
        rows["jit(simulate)"] + rows["jit(multiply)"]
    )


@pytest.mark.exclusive
def test_flax_modules_have_their_forward_and_backward_time(tmp_path):
    code = """
        import flax.linen as nn, jax, jax.numpy as jnp
        class Part(nn.Module):
            layers: int
            @nn.compact
            def __call__(self, x):
                for _ in range(self.layers):
                    x = nn.Dense(4096, use_bias=False, precision="highest")(x)
                return x
        class Net(nn.Module):
            @nn.compact
            def __call__(self, x):
                return Part(1, name="small")(Part(4, name="large")(x))
        x = jnp.ones((4096, 4096))
        shapes = jax.eval_shape(Net().init, jax.random.key(0), x)
        weights = jax.tree.map(lambda _: jnp.eye(4096), shapes)
        step = jax.jit(jax.value_and_grad(lambda w, x: (Net().apply(w, x) ** 2).sum(), (0, 1)))
        for _ in range(5):
            jax.block_until_ready(step(weights, x))
        """
    rows = by_module(record("flax", [code], tmp_path)[1])
    large, small = rows["Net.large"], rows["Net.small"]
    assert large["total_ns"] / small["total_ns"] == pytest.approx(4, rel=0.03)
    assert large["backward_ns"] / large["total_ns"] == pytest.approx(2 / 3, rel=0.03)
    assert rows["Net.large.Dense_*"]["instances"] == 4


_GRAPHS = {
    "torch": """
        import torch
        a = torch.ones(4096, 4096, device="cuda")
        def unit(): return a @ a
        def capture(work):
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                work()
            return graph.replay
        finish = torch.cuda.synchronize
        """,
    "cupy": """
        import cupy as cp
        a, stream = cp.ones(1 << 26, "f"), cp.cuda.Stream(non_blocking=True)
        def unit(): cp.sin(a, out=a)
        def capture(work):
            with stream:
                stream.begin_capture()
                work()
                return stream.end_capture().launch
        finish = cp.cuda.runtime.deviceSynchronize
        """,
}


@pytest.mark.exclusive
@pytest.mark.parametrize("framework", _GRAPHS)
def test_replays_go_to_the_functions_that_were_captured(framework, tmp_path):
    code = """
        def heavy():
            for _ in range(3):
                unit()
        def light(): unit()
        def work():
            heavy()
            light()
        unit()
        finish()
        replay = capture(work)
        for _ in range(50):
            replay()
        finish()
        """
    _, t = record(framework, [_GRAPHS[framework], code], tmp_path)
    rows = by_name(t)
    ratio = rows["heavy"]["total_ns"] / rows["light"]["total_ns"]
    print(f"FIGURES graph of {framework}: heavy / light {ratio}")
    assert t._data.notes == []
    assert ratio == pytest.approx(3, rel=0.03)
    assert rows["work"]["total_ns"] > 0.97 * lines(t)["replay()"]["total_ns"]


_MODEL = """
    import torch
    from torch import nn
    from torch.utils.checkpoint import checkpoint
    def layers(count):
        return nn.Sequential(*(nn.Linear(4096, 4096, bias=False) for _ in range(count)))
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.large, self.small = layers(4), layers(1)
        def forward(self, x):
            x = call(self.large, x)
            return call(self.small, x)
    def call(module, x): return module(x)
    model, x = Net().cuda(), torch.ones(4096, 4096, device="cuda", requires_grad=True)
    def step():
        model.zero_grad()
        loss = model(x).square().sum()
        loss.backward()
    """
_WAYS = {
    "eager": "",
    "checkpointed": "def call(module, x): return checkpoint(module, x, use_reentrant=True)",
    "distributed": """
        store = torch.distributed.HashStore()
        torch.distributed.init_process_group("nccl", store=store, rank=0, world_size=1)
        model = nn.parallel.DistributedDataParallel(model)
        """,
    "captured": """
        side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            step()
        torch.cuda.synchronize()
        x.grad = None
        with torch.cuda.graph(graph):
            step()
        step = graph.replay
        """,
}


@pytest.mark.exclusive
@pytest.mark.parametrize("way", _WAYS)
def test_backward_time_goes_to_the_forward_module(way, tmp_path):
    steps = "\nfor _ in range(10): step()\ntorch.cuda.synchronize()"
    _, t = record("torch", [_MODEL, _WAYS[way], steps], tmp_path, NCCL_SOCKET_IFNAME="lo")
    rows = {name.removeprefix("module."): row for name, row in by_module(t).items()}
    ratio = rows["large"]["total_ns"] / rows["small"]["total_ns"]
    backward = rows["large"]["backward_ns"] / rows["large"]["total_ns"]
    line = lines(t)["loss.backward()"]
    print(f"FIGURES {way}: large / small {ratio}, backward {backward}, {line}")
    assert t._data.notes == []
    assert ratio == pytest.approx(4, rel=0.03)
    assert backward == pytest.approx(3 / 4 if way == "checkpointed" else 2 / 3, rel=0.03)
    assert line["self_ns"] < 0.03 * line["total_ns"]


def test_graphs_of_torch_compile_stay_below_the_line_that_replays_them(tmp_path):
    code = """
        import torch
        layer, x = torch.nn.Linear(256, 256).cuda(), torch.ones(256, 256, device="cuda")
        model = torch.compile(torch.nn.Sequential(layer, torch.nn.GELU()), mode="reduce-overhead")
        def step():
            model.zero_grad()
            loss = model(x).sum()
            loss.backward()
        def first():
            for _ in range(3):
                step()
        def later():
            for _ in range(100):
                step()
        first()
        later()
        torch.cuda.synchronize()
        """
    _, t = record("torch", [code], tmp_path)
    rows, (compiled, *_) = by_name(t), (row for row in t.summary("module") if row["type"])
    assert (t._data.notes, "captured" in t.frames["kind"]) == ([], True)
    assert rows["first"]["count"] + rows["later"]["count"] == rows["step"]["count"]
    assert 0 < compiled["backward_ns"] < compiled["total_ns"]


def test_scopes_are_not_doubled_under_emit_nvtx(tmp_path):
    code = """
        import torch
        x = torch.ones(8, device="cuda")
        with torch.autograd.profiler.emit_nvtx(), torch.profiler.record_function("scope"):
            x.add_(1)
        """
    _, t = record("torch", [code], tmp_path)
    assert sum(row["count"] for row in t.summary("range") if row["name"].startswith("scope")) == 1


@pytest.mark.exclusive
@pytest.mark.parametrize(
    ("model", "door", "classes"),
    [
        ("llama", "trainer.train()", ["LlamaAttention", "LlamaMLP", "LlamaRMSNorm", "Linear"]),
        ("resnet", "trainer.fit(model, loader)", ["Conv2d", "BatchNorm2d", "ResNetBasicLayer"]),
    ],
)
def test_trainer_is_opened_and_agrees_with_torch_profiler(model, door, classes, tmp_path):
    need("lightning", "transformers")
    words = [sys.executable, shutil.copy(Path(__file__).with_name("trainings.py"), tmp_path), model]
    outputs = jobs.run(jobs.record(words, "-q"), tmp_path), jobs.run([*words, "compare"], tmp_path)
    (recorded,), (plain, ours, theirs) = (
        json.loads(job.stdout.splitlines()[-1]) for job in outputs
    )
    print(children.command("report", "run", cwd=tmp_path).stdout)
    assert recorded == plain

    t = jobs.load(tmp_path / "run")
    rows = t.summary("line")
    line = rows[rows["source"] == door]
    vague = line["self_ns"][
        ~line["is_inside"] | [f"{name}".startswith("Trainer.") for name in line["function"]]
    ]
    operators = [name for name, ns in theirs[0].items() if ns > 0.03 * sum(theirs[0].values())]
    ratios = {name: ours[0][name] / theirs[0][name] for name in operators}
    ratios |= {name: ours[1][name] / theirs[1][name] for name in classes}
    print(
        f"FIGURES {model}: {vague.sum() / gpu_ns(t)} at the trainer; over torch.profiler {ratios}"
    )
    assert (t._data.notes, jobs.losses(t)) == ([], {})
    assert vague.sum() < 0.03 * gpu_ns(t)
    assert any(name.endswith(".step") for name in line["function"])
    assert len(operators) > 2
    assert ratios == pytest.approx(dict.fromkeys(ratios, 1), rel=0.05)
