"""What `record` keeps of the runtime's calls and of torch.compile, with no flags."""

import collections
import shutil
import subprocess

import pytest
from support import jobs
from support.frameworks import record
from support.gpu import names

pytestmark = pytest.mark.gpu

_RUNTIME_PROGRAM = """
#include <cuda_profiler_api.h>
__global__ void touch(int* value) { *value = 1; }
int main() {
  cudaEvent_t event;
  cudaEventCreate(&event);
  cudaProfilerStart();
  for (int step = 0; step < 20; ++step) {
    int* value;
    cudaMalloc(&value, sizeof *value);
    touch<<<1, 1>>>(value);
    cudaStreamSynchronize(0);
    cudaEventRecord(event);
    cudaEventSynchronize(event);
    cudaDeviceSynchronize();
    touch<<<1, 2048>>>(value);
    // CUDA 12's runtime rejects this launch by itself, with another error.
    printf("%d\\n", cudaGetLastError() == cudaErrorInvalidValue);
    cudaFree(value);
  }
  cudaProfilerStop();
}
"""


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_calls_of_the_runtime_are_kept_under_the_names_of_the_driver(tmp_path):
    (tmp_path / "job.cu").write_text("#include <cstdio>" + _RUNTIME_PROGRAM)
    subprocess.run(["nvcc", "job.cu", "-o", "job"], cwd=tmp_path, check=True)
    job = jobs.run(jobs.record(["./job"], "-q"), tmp_path)
    t = jobs.load(tmp_path / "run")
    calls = list(zip(names(t, "api"), t.api["status"].tolist(), strict=True))
    marked = calls[calls.index(("cuProfilerStart", 0)) + 1 : calls.index(("cuProfilerStop", 0))]
    kept = "MemAlloc", "StreamSynchronize", "EventSynchronize", "CtxSynchronize", "MemFree"
    expected = collections.Counter({(f"cu{name}", 0): 20 for name in kept})
    expected["cuLaunchKernel", 1] = job.stdout.count("1")
    assert collections.Counter(marked) == expected
    assert (len(t.kernels), jobs.losses(t)) == (20, {})
    assert (t.kernels["launch_ns"] > 0).all()


@pytest.mark.exclusive
def test_emptying_the_pool_in_the_loop_is_found_at_its_line(tmp_path):
    code = """
        import cupy
        x = cupy.ones(2**22)
        for step in range(2000):
            y = x * 2
            del y
            cupy.get_default_memory_pool().free_all_blocks()
        """
    _, t = record("cupy", [code], tmp_path)
    (finding,) = [each for each in t.findings() if each.kind == "allocation"]
    assert finding.source.endswith("free_all_blocks()")


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_kernels_of_torch_compile_have_their_source_nodes(mode, tmp_path):
    code = f"""
        import torch
        w = torch.ones(1024, 1024, device="cuda", requires_grad=True)
        @torch.compile(mode={mode!r})
        def layer(x):
            hidden = x @ w
            activated = torch.nn.functional.gelu(hidden)
            return activated
        def step():
            w.grad = None
            layer(torch.ones(1024, 1024, device="cuda")).sum().backward()
        for _ in range(50):
            step()
        torch.cuda.synchronize()
        """
    _, t = record("torch", [code], tmp_path)
    rows = {row["name"]: row for row in t.summary("function")}
    assert rows["hidden [mm]"]["count"] >= 50
    assert rows["activated [gelu]"]["count"] >= 50
    backward = [row for name, row in rows.items() if "gelu_backward" in name]
    assert sum(row["count"] for row in backward) >= 50
    assert all(row["backward_ns"] == row["total_ns"] for row in backward)
