"""CuPy, PyTorch and JAX on a real GPU. Each runs in a child, since profilers keep CUPTI."""

import importlib.util
import textwrap

import pytest
from support import children

pytestmark = pytest.mark.gpu


def run(needs, code, **variables):
    if not importlib.util.find_spec(needs):
        pytest.skip(f"needs {needs}")
    prelude = "import collections, numpy as np, pytest; from support.gpu import durations, names\n"
    print(children.run(prelude + textwrap.dedent(code), timeout=90, **variables).stdout)


@pytest.mark.exclusive
def test_cupy_counts_shapes_sizes_ranges_and_times_against_cuda_events():
    run(
        "cupy",
        r"""
        import cupy
        from cupy.cuda import nvtx
        source = '''template <int N> __global__ void scale(float* x, int rounds) {
            __shared__ float tile[N]; tile[threadIdx.x] = x[threadIdx.x]; __syncthreads();
            float v = tile[N - 1 - threadIdx.x];
            for (int i = 0; i < rounds; ++i) v = v * 1.0001f + 0.5f;
            x[threadIdx.x] = v; }'''
        module = cupy.RawModule(code=source, name_expressions=["scale<64>"])
        scale = module.get_function("scale<64>")
        x = cupy.ones(1024, "f")
        scale((1,), (64,), (x, 1)); cupy.add(x, x, out=x)
        events = [cupy.cuda.Event() for _ in range(4)]
        with pynvmlx.trace(api=True, allocations=True) as t:
            nvtx.RangePush("adds")
            for _ in range(1000):
                cupy.add(x, x, out=x)
            nvtx.RangePop()
            scale((1,), (64,), (x, 10**6))  # Keeps the GPU busy while the rest is queued.
            for event, rounds in zip(events, [10**6, 4 * 10**6, 10**7, 0]):
                event.record()
                scale((5, 2), (64,), (x, rounds))
            x.set(np.zeros(1024, "f")); x.get()
            pointer = cupy.cuda.runtime.malloc(12345678); cupy.cuda.runtime.free(pointer)
        counts = collections.Counter(names(t))
        assert counts == {"cupy_add__float32_float32_float32": 1000,
                          "void scale<64>(float*, int)": 5}, counts
        timed = t.kernels[-4:-1]
        shapes = timed[["grid_x", "grid_y", "block_x", "static_shared"]].tolist()
        assert shapes == [(5, 2, 64, 256)] * 3
        by_events = [cupy.cuda.get_elapsed_time(a, b) * 1e6 for a, b in zip(events, events[1:])]
        print("traced", durations(timed), "events", by_events)
        assert list(durations(timed)) == pytest.approx(by_events, rel=0.002, abs=20_000)
        assert t.memcpys[["bytes", "direction"]].tolist() == [(4096, 1), (4096, 2)]
        assert (t.memcpys["launch_ns"] > 0).all()
        assert t.summary("range")[["name", "launches"]].tolist() == [("adds", 1000)]
        assert {"cudaMalloc", "cudaFree", "cuLaunchKernel"} <= set(t.summary("api")["name"])
        mine = t.allocations[t.allocations["address"] == pointer]
        assert mine[["bytes", "freed"]].tolist() == [(12345678, 0), (12345678, 1)]
        assert not any(t.losses.values())
        assert pynvmlx.sample(cupy.cuda.Device(0), duration=0.01)["memory_used"][0] > 0
        """,
    )


TRAINING = """
        import torch
        from torch.profiler import ProfilerActivity, profile
        layer = torch.nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
        model = torch.nn.TransformerEncoder(layer, 2).cuda()
        optimizer = torch.optim.AdamW(model.parameters())
        batch = torch.randn(8, 64, 256, device="cuda")
        def step():
            optimizer.zero_grad()
            loss = model(batch).square().mean()
            with pynvmlx.annotate("backward"):
                loss.backward()
            optimizer.step()
        def profiled():
            with profile(activities=[ProfilerActivity.CUDA]) as profiler:
                step(); torch.cuda.synchronize()
            work = [event.name() for event in profiler.profiler.kineto_results.events()
                    if "CUDA" in str(event.device_type())]
            return collections.Counter(n for n in work if not n.startswith(("Memcpy", "Memset")))
        step(); step(); torch.cuda.synchronize()
"""


def test_torch_training_has_torch_profilers_kernels_and_backward_in_its_range():
    run(
        "torch",
        TRAINING
        + """
        from pynvmlx._native import discovery
        with pynvmlx.trace() as t:
            with torch.cuda.nvtx.range("step"):
                step()
        assert [source for _, source, _ in discovery.report("cupti")[1]] == ["already loaded"]
        launches = dict(t.summary("range")[["name", "launches"]].tolist())
        assert launches["step"] == len(t.kernels) + len(t.memsets) + len(t.memcpys), launches
        by_autograd = t.kernels[t.kernels["thread"] != os.getpid()]
        assert 20 < len(by_autograd) <= launches["backward"] < launches["step"], launches
        assert pynvmlx.Sampler(batch.device)._gpus == pynvmlx.devices()[:1]

        graph = torch.cuda.CUDAGraph()
        with pynvmlx.trace() as captured:
            with torch.cuda.graph(graph):
                doubled = batch * 2 + 1
        with pynvmlx.trace() as replayed:
            graph.replay()
        assert (replayed.kernels["graph"] >= 0).sum() == 2
        assert torch.equal(doubled, batch * 2 + 1)

        loader = torch.utils.data.DataLoader(range(64), 8, num_workers=2, pin_memory=True)
        with pynvmlx.trace(hz=1000) as loading:
            for numbers in loader:
                numbers.cuda()
        assert list(loading.memcpys["bytes"]) == [64] * 8

        theirs = profiled()
        assert collections.Counter(names(t)) == theirs
        print(sum(theirs.values()), "kernels in both")
        with pytest.raises(pynvmlx.ProfilerBusyError, match="TEARDOWN_CUPTI=1"):
            pynvmlx.Tracer().start()
        assert profiled() == theirs
        """,
    )


def test_cure_for_torch_profiler_keeping_cupti_works():
    run(
        "torch",
        TRAINING
        + """
        theirs = profiled()
        for _ in range(20):  # It lets go from a thread of its own.
            time.sleep(0.01); step(); torch.cuda.synchronize()
        with pynvmlx.trace() as t:
            step()
        assert collections.Counter(names(t)) == theirs
        """,
        TEARDOWN_CUPTI="1",
    )


def test_jax_is_traced_before_and_after_jax_profiler(tmp_path):
    run(
        "jax",
        f"""
        import glob, gzip, json
        assert pynvmlx.enable_nvtx()
        import jax, jax.numpy as jnp
        diffuse = jax.jit(lambda u: u + 0.1 * (jnp.roll(u, 1, 0) + jnp.roll(u, -1, 0) - 2 * u))
        field = diffuse(jnp.ones((256, 256))).block_until_ready()
        def work():
            for _ in range(50):
                diffuse(field).block_until_ready()
        with pynvmlx.trace() as t, pynvmlx.annotate("loop"):
            work()
        ours = collections.Counter(names(t))
        assert set(ours.values()) == {{50}}, ours
        ranges = dict(t.summary("range")[["name", "launches"]].tolist())
        assert ranges["loop"] == len(t.kernels) and any("jit_" in name for name in ranges), ranges
        with jax.profiler.trace({str(tmp_path)!r}):
            work()
        (path,) = glob.glob({str(tmp_path)!r} + "/**/*.trace.json.gz", recursive=True)
        events = json.load(gzip.open(path))["traceEvents"]
        kernels = [event for event in events if "kernel_details" in event.get("args", ())]
        theirs = collections.Counter(event["name"] for event in kernels)
        assert theirs == ours, (theirs, ours)
        with pynvmlx.trace() as t:
            work()
        assert collections.Counter(names(t)) == ours
        assert pynvmlx.Sampler(jax.devices()[0])._gpus == pynvmlx.devices()[:1]
        """,
        XLA_PYTHON_CLIENT_PREALLOCATE="false",
    )
