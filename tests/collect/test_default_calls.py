"""The CUDA calls that `record` keeps without --api."""

import collections

import numpy as np
import pytest
from support import children, jobs, made_up
from support.gpu import MILLISECOND, durations, names
from support.pools import function_of
from support.stacks import frames

import pynvmlx
from pynvmlx._analysis.views.api import has_only_default_calls
from pynvmlx._formats.pnx import chunks
from pynvmlx._model.tables import Job

INVALID_VALUE = 1
_START = """
from ctypes import c_size_t
gpu = Gpu()
gpu.call("cuProfilerStart")
"""


def recorded(code, folder, *flags, **variables):
    """The trace, and its calls from cuProfilerStart on, counted by name and status."""
    jobs.run(jobs.record(_START + code, "-q", "--hz", "0", *flags), folder, **variables)
    t = jobs.load(folder / "run")
    calls = list(zip(names(t, "api"), t.api["status"].tolist(), strict=True))
    return t, collections.Counter(calls[calls.index(("cuProfilerStart", 0)) + 1 :])


def test_calls_that_synchronize_allocate_free_or_fail_are_kept(tmp_path):
    code = """
stream = gpu.stream()
for step in range(5):
    address = gpu.allocate(1024)
    gpu.upload(address, bytes(1024))
    gpu.create("cuMemAllocAsync", c_size_t(1024), stream)
    gpu.spin(stream=stream)
    gpu.synchronize(stream)
    gpu.free(address)
for step in range(2):
    try:
        gpu.spin(block=(2048, 1, 1))
    except pynvmlx.Error:
        pass
gpu.spin(20 * MILLISECOND)
gpu.synchronize()
gpu.call("cuProfilerStop")
"""
    t, calls = recorded(code, tmp_path)
    assert calls == {
        ("cuMemAlloc", 0): 5,
        ("cuStreamSynchronize", 0): 5,
        ("cuMemFree", 0): 5,
        ("cuLaunchKernel", INVALID_VALUE): 2,
        ("cuCtxSynchronize", 0): 1,
        ("cuProfilerStop", 0): 1,
    }
    assert (jobs.count(t), jobs.losses(t), len(t.allocations)) == (6, {}, 0)
    assert set(t.api["thread"]) == set(t.kernels["thread"])
    assert np.all(durations(t.api) > 0)
    assert not np.isin(t.api["correlation"], t.kernels["correlation"]).any()
    wait, kernel = t.api[-2], t.kernels[-1]
    assert kernel["launch_ns"] < wait["start_ns"] < wait["end_ns"]
    assert wait["end_ns"] > kernel["end_ns"] - MILLISECOND

    report = " ".join(children.command("report", "run", "--by", "api", cwd=tmp_path).stdout.split())
    assert "cuLaunchKernel 2 times (error 1, invalid value)" in report
    assert "Only driver calls that synchronize, allocate, free or fail were recorded." in report


def test_with_api_no_call_is_kept_twice(tmp_path):
    t, calls = recorded("gpu.spin(); gpu.synchronize()", tmp_path, "--api")
    assert (calls["cuLaunchKernel", 0], calls["cuCtxSynchronize", 0]) == (1, 1)
    assert not has_only_default_calls(t._data.job)


def test_traces_inside_the_program_change_nothing(tmp_path):
    code = """
from support.gpu import names
def step():
    gpu.spin()
    gpu.free(gpu.allocate(1024))
with pynvmlx.trace(api=True, allocations=True) as t:
    step()
assert names(t, "api") == ["cuLaunchKernel", "cuMemAlloc", "cuMemFree"], names(t, "api")
assert len(t.allocations) == 2
with pynvmlx.trace() as t:
    step()
assert (len(t.kernels), len(t.api)) == (1, 0)
step()
"""
    _, calls = recorded(code, tmp_path)
    assert calls == {("cuMemAlloc", 0): 3, ("cuMemFree", 0): 3}


def test_loop_that_waits_for_every_kernel_stays_small(tmp_path):
    kernels = 5000
    code = f"""
for step in range({kernels}):
    gpu.spin(20_000)
    gpu.synchronize()
"""
    _, calls = recorded(code, tmp_path)
    assert calls == {("cuCtxSynchronize", 0): kernels}
    (path,) = (tmp_path / "run").glob("*-????????????????.pnx")
    with path.open("rb") as file:
        own = [chunk for chunk in chunks.scan(file) if chunk.kind in ("kernels", "api")]
    assert sum(chunk.stored_bytes for chunk in own) < 12 * kernels


@pytest.mark.simulated
def test_kernels_are_recorded_if_cupti_refuses_the_calls(tmp_path):
    code = """
from support.simulation import Simulation
Simulation().set({"cuptiEnableCallback.cuCtxSynchronize": 1})
Gpu().spin()
"""
    jobs.run(jobs.record(code, "-q"), tmp_path)
    t = jobs.load(tmp_path / "run")
    (note,) = t._data.notes
    assert note.startswith("Calls that synchronize, allocate or free are missing.")
    assert jobs.count(t) == 1


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        (None, False),
        (Job(), False),
        (Job(flags=["--api"]), False),
        (Job(flags=[]), True),
        (Job(flags=["--hz=0"]), True),
    ],
)
def test_recording_tells_which_calls_it_has_even_without_rows(job, expected, tmp_path):
    tables = made_up.job(["kernel"], kernels=[made_up.kernel()])
    tables.job = job
    pynvmlx.Trace(tables).save(tmp_path / "job.pnx")
    assert has_only_default_calls(pynvmlx.load(tmp_path / "job.pnx")._data.job) == expected


def test_calls_that_fail_allocate_or_free_name_their_own_line(tmp_path):
    code = """
def allocating(): return gpu.allocate(1024)
def freeing(address): gpu.free(address)
def failing(): gpu.spin(block=(2048, 1, 1))
freeing(allocating())
gpu.spin()
gpu.synchronize()
try:
    failing()
except pynvmlx.Error:
    pass
"""
    t, _ = recorded(code, tmp_path)
    own = "allocating", "freeing", "failing"
    callers = [function_of(t, stack_id, own) for stack_id in t.api["stack_id"][-4:]]
    assert callers == ["allocating", "freeing", None, "failing"]
    assert t.api["stack_id"][-2] == -1
    (finding,) = (each for each in t.findings() if each.kind == "errors")
    assert finding.line in frames(t, t.api["stack_id"][-1])["line"]
    assert "only that of" not in finding.evidence
