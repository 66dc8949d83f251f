"""What the counters and PC sampling say of known work, which only hardware can show."""

import importlib.util
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from support import children, jobs
from support.gpu import MILLISECOND, durations

import pynvmlx

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("monitors")]

HOT = """\
extern "C" __global__ void planted(const int* next, int* out) {
    int at = blockIdx.x * blockDim.x + threadIdx.x;
    int sum = at * 3;
    for (int step = 0; step < 2000; ++step) {
        sum ^= step;
        at = next[(at * 1031 + step) & 0xffffff] + at + 1;
    }
    out[blockIdx.x * blockDim.x + threadIdx.x] = sum + at;
}
"""
HOT_LINE = 6


def needs(package):
    return pytest.mark.skipif(not importlib.util.find_spec(package), reason=f"needs {package}")


def recorded(command, folder, *flags):
    if isinstance(command, str):
        (folder / "job.py").write_text(command)
        command = [sys.executable, "job.py"]
    print(jobs.run(jobs.record(command, *flags), folder).stderr)
    t = jobs.load(folder / "run")
    assert (jobs.losses(t), t._data.notes) == ({}, [])
    return t


@pytest.mark.parametrize("hz", [1000, 10_000])
def test_load_that_is_busy_2_ms_of_every_5_has_a_mean_of_40(gpu, hz):
    with pynvmlx.trace(hz=hz, metrics="sm_active,sm_occupancy") as t:
        gpu.bursts(101)
    rows, (first, *_, last) = t.samples[t.samples["device"] == 0], t.kernels["start_ns"]
    mean = rows["sm_active"][(first < rows["time_ns"]) & (rows["time_ns"] <= last)].mean()
    print(f"mean {mean:.2f}%", t.summary()[["sm_active", "sm_occupancy", "sampled_ns"]])
    assert mean == pytest.approx(40, abs=2)


def test_one_second_of_every_counter_at_100_khz_is_whole():
    rows = pynvmlx.sample(0, 100_000, "counters", duration=1)
    assert len(rows) == 100_000
    assert np.abs(np.diff(rows["time_ns"]) - 10_000).max() < 1000


def test_one_thread_keeps_nvml_at_100_but_not_the_counters(gpu):
    with pynvmlx.trace(metrics="utilization_gpu,sm_active,sm_occupancy") as t:
        gpu.spin(600 * MILLISECOND, name="f")
        gpu.fill(20 * MILLISECOND)
    one, everywhere = t.summary()
    print(one, everywhere)
    assert t.samples["utilization_gpu"].max() == 100
    assert 0 < one["sm_active"] < 5
    assert 24 < everywhere["sm_occupancy"] < 51  # Sixteen warps, of 32 to 64.


def test_process_that_only_watches_sees_others_and_takes_no_gpu_memory(gpu):
    watcher = children.start(
        """
        from pynvmlx import nvml
        before = pynvmlx.sample(0, 10, "memory_used", duration=0.1)["memory_used"][0]
        with pynvmlx.Sampler(0, 1000, "sm_active,memory_used") as sampler:
            print(flush=True)
            time.sleep(0.5)
            handle = nvml.deviceGetHandleByUUID(pynvmlx.devices()[0].uuid)
            assert os.getpid() not in nvml.deviceGetComputeRunningProcesses(handle)["pid"]
        rows = sampler.read()
        print(rows["sm_active"].sum() / 100, rows["memory_used"].max() - before)
        """
    )
    watcher.stdout.readline()
    gpu.fill(100 * MILLISECOND)
    busy_ms, added_bytes = map(float, children.finish(watcher).stdout.split())
    print(busy_ms, added_bytes)
    assert busy_ms == pytest.approx(100, rel=0.02)
    assert added_bytes < 2**23


@needs("cupy")
def test_copy_kernels_bandwidth_is_its_bytes_over_its_time():
    import cupy

    source, target = cupy.ones(2**29, "f"), cupy.empty(2**29, "f")
    cupy.positive(source, out=target)
    with pynvmlx.trace(hz=10_000, metrics="counters") as t:
        for _ in range(5):
            cupy.positive(source, out=target)
    expected = source.nbytes / durations(t.kernels).mean() * 1e9
    measured = t.summary()[["dram_read", "dram_write"]][0].tolist()
    print(np.divide(measured, expected), expected)
    del source, target
    cupy.get_default_memory_pool().free_all_blocks()
    assert measured == pytest.approx([expected] * 2, rel=0.05)


@needs("cupy")
def test_short_kernels_bandwidth_is_estimated_from_their_many_launches():
    import cupy

    # Each launch reads another part, so that nothing is in the cache. Stores never happen.
    read = cupy.RawModule(
        code="".join(
            f"""extern "C" __global__ void {name}(const float4* x, float* y) {{
                float v = x[blockIdx.x * 256 + threadIdx.x].x;
                for (int i = 0; i < {rounds}; ++i) v = v * v + 0.1f;
                if (v == 12345.0f) *y = v;
            }}"""
            for name, rounds in (("fast", 0), ("slow", 500))
        )
    )
    data, megabytes = cupy.zeros((8, 2**26), "f"), {"fast": 224, "slow": 48}
    kernels = {name: read.get_function(name) for name in megabytes}
    with pynvmlx.trace(hz=10_000, metrics="dram_read") as t:
        for launch in range(2000):
            name = [*megabytes][launch % 2]
            kernels[name]((megabytes[name] * 256,), (256,), (data[launch % 8], data))
    rows = t.summary()[["name", "mean_ns", "dram_read", "dram_read_error"]]
    del data
    cupy.get_default_memory_pool().free_all_blocks()
    for name, mean_ns, measured, error in rows.tolist():
        expected = megabytes[name] * 2**20 / mean_ns * 1e9
        print(f"FIGURES {name}, {mean_ns} ns: {measured / expected} +/- {error / expected}")
        assert abs(measured - expected) <= error
        assert measured == pytest.approx(expected, rel=0.1)


@needs("torch")
def test_bf16_product_uses_the_tensor_cores_and_an_elementwise_kernel_none(tmp_path):
    program = """\
import time, torch, pynvmlx
x = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
y = torch.ones(2**29, device="cuda")
time.sleep(1.5)
for _ in range(5):
    with pynvmlx.annotate("product"):
        x @ x
    with pynvmlx.annotate("elementwise"):
        y.sin_()
torch.cuda.synchronize()
"""
    t = recorded(program, tmp_path, "--hz", "10000", "--metrics", "counters")
    tensor = dict(t.summary("range")[["name", "tensor_active"]].tolist())
    print(tensor)
    assert (tensor["product"] > 50, tensor["elementwise"]) == (True, 0)


def assert_hottest(t, kernel, line):
    lines = t.summary("cuda-line")
    hottest = lines[lines["kernel"] == kernel][0]
    print(hottest)
    assert (hottest["line"], hottest["reason"]) == (line, "long_scoreboard")
    assert hottest["kernel_share"] > 50
    return hottest


@needs("cupy")
def test_planted_line_comes_first_in_a_raw_kernel_that_was_loaded_earlier():
    import cupy

    kernel = cupy.RawKernel(HOT, "planted", options=("-lineinfo",))
    arguments = cupy.zeros(2**24, "i"), cupy.zeros(2**16, "i")
    kernel((256,), (256,), arguments)
    with pynvmlx.trace(pc_sampling=True) as t:
        kernel((256,), (256,), arguments)
    assert assert_hottest(t, "planted", HOT_LINE) == t.summary("cuda-line")[0]


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_planted_line_comes_first_in_an_executable(tmp_path):
    main = """
int main() {
    int *next, *out;
    cudaMalloc(&next, 4 << 24), cudaMalloc(&out, 4 << 16), cudaMemset(next, 0, 4 << 24);
    planted<<<256, 256>>>(next, out);
}
"""
    (tmp_path / "hot.cu").write_text(HOT + main)
    subprocess.run(["nvcc", "-g", "-lineinfo", "hot.cu", "-o", "hot"], cwd=tmp_path, check=True)
    hottest = assert_hottest(recorded(["./hot"], tmp_path, "--pc-sampling"), "planted", HOT_LINE)
    assert hottest["source"] == HOT.splitlines()[HOT_LINE - 1].strip()
    report = children.command("report", "run", "--by", "cuda-line", "--json", cwd=tmp_path)
    assert json.loads(report.stdout)["cuda_lines"][0]["name"] == f"{tmp_path}/hot.cu:{HOT_LINE}"


@needs("triton")
def test_planted_line_comes_first_in_triton_and_a_librarys_kernel_is_one_row(tmp_path):
    program = """\
import torch, triton, triton.language as tl
@triton.jit
def planted(following, out):
    place = tl.program_id(0) * 256 + tl.arange(0, 256)
    at = place
    for step in range(2000):
        at = tl.load(following + ((at * 1031 + step) & 0xFFFFFF)) + at + 1
    tl.store(out + place, at)
tensors = [torch.zeros(size, dtype=torch.int32, device="cuda") for size in (2**24, 2**16)]
planted[(256,)](*tensors)
torch.ones(2**28, device="cuda").sin_()
torch.cuda.synchronize()
"""
    t = recorded(program, tmp_path, "--pc-sampling")
    assert assert_hottest(t, "planted", 7)["file"] == str(tmp_path / "job.py")
    assert [row["line"] for row in t.summary("cuda-line") if "sin_" in row["kernel"]] == [-1]


@needs("cupy")
@needs("matplotlib")
def test_example_draws_the_three_utilizations(tmp_path):
    example = children.TESTS.parent / "examples/three_utilizations.py"
    jobs.run([sys.executable, example, "plot.png"], tmp_path)
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
