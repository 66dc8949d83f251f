"""Our answers against those of the real driver and its own tools."""

import ctypes
import importlib.util
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from support import children
from support.frameworks import need
from support.gpu import MILLISECOND

import pynvmlx
from pynvmlx import cupti
from pynvmlx._collect import cuda_order, visible_devices
from pynvmlx._native import discovery

pytestmark = pytest.mark.gpu

# Each metric, nvidia-smi's unit in ours, and how far two readings a moment apart may differ.
COMPARED = {
    "utilization_gpu": (1, 0),
    "utilization_memory": (1, 2),
    "memory_used": (2**20, 2**20),
    "memory_free": (2**20, 2**20),
    "memory_total": (2**20, 2**20),
    "power_draw": (1, 5),
    "power_draw_instant": (1, 10),
    "temperature_gpu": (1, 1),
    "clocks_sm": (1, 15),
    "clocks_mem": (1, 0),
    "pstate": (1, 0),
    "clocks_event_reasons_active": (1, 0),
}


@pytest.mark.exclusive
def test_samples_agree_with_nvidia_smi_under_a_steady_load(gpu):
    fields = [name.replace("_", ".").replace("s.event.r", "s_event_r") for name in COMPARED]
    command = ["nvidia-smi", "-i", pynvmlx.devices()[0].uuid, "--format=csv,noheader,nounits"]
    gpu.spin(4000 * MILLISECOND)
    time.sleep(2)
    with pynvmlx.Sampler(metrics=[*COMPARED, "energy"]) as sampler:
        line = subprocess.check_output([*command, "--query-gpu=" + ",".join(fields)], text=True)
        time.sleep(1.5)
    rows = sampler.read()
    for (name, (unit, tolerance)), text in zip(COMPARED.items(), line.split(","), strict=True):
        text = text.strip().removeprefix("P")
        theirs = int(text, 16) if text.startswith("0x") else float(text) * unit
        print(name, theirs, np.median(rows[name]))
        assert rows[name].min() - tolerance <= theirs <= rows[name].max() + tolerance, name
    assert set(rows["utilization_gpu"]) == {100}
    watts = rows["energy"][-1] / (np.ptp(rows["time_ns"]) / 1e9)
    assert watts == pytest.approx(rows["power_draw"].mean(), rel=0.2)


@pytest.mark.exclusive
def test_allocation_shows_in_memory_used_within_milliseconds(gpu):
    with pynvmlx.Sampler(metrics="memory_used") as sampler:
        address = gpu.allocate(2**30)
        time.sleep(0.02)
        gpu.free(address)
    assert np.ptp(sampler.read()["memory_used"]) == pytest.approx(2**30, abs=2**22)


@pytest.mark.exclusive
def test_pcie_rate_agrees_with_the_bytes_copied(gpu):
    size = 2**28
    pinned, address = gpu.create("cuMemAllocHost_v2", ctypes.c_size_t(size)), gpu.allocate(size)
    with pynvmlx.trace(hz=100, metrics=["pcie_rx", "pcie_tx"]) as t:
        for _ in range(200):
            gpu.call("cuMemcpyHtoDAsync_v2", address, pinned, ctypes.c_size_t(size), None)
    rate = t.memcpys["bytes"].sum() / (t.memcpys["end_ns"][-1] - t.memcpys["start_ns"][0]) * 1e9
    received, sent = (np.median(t.samples[name]) for name in ("pcie_rx", "pcie_tx"))
    print(rate, received, sent)
    assert 0.95 * rate < received < 1.35 * rate  # NVML also counts the packets' headers.
    assert sent < received / 3


@pytest.mark.exclusive
def test_own_process_is_listed_with_its_memory(gpu):
    handle = pynvmlx.nvml.deviceGetHandleByUUID(pynvmlx.devices()[0].uuid)
    before = pynvmlx.nvml.deviceGetComputeRunningProcesses(handle)["usedGpuMemory"].sum()
    address = gpu.allocate(2**30)
    after = pynvmlx.nvml.deviceGetComputeRunningProcesses(handle)["usedGpuMemory"].sum()
    gpu.free(address)
    assert after - before == pytest.approx(2**30, abs=2**22)


def test_forms_of_cuda_visible_devices_mean_what_they_mean_to_cuda(monkeypatch):
    discovery.load_cuda()
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    every = [raw.hex() for raw in cuda_order.ask_a_child(discovery.report("cuda")[0])]
    short = f"GPU-{every[0][:8]}"
    for form in "", " 0", "0gpu", "0,0", "0,-1", "99,0", short, short.lower(), f"0,{short}":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", form)
        theirs = [raw.hex() for raw in cuda_order.ask_a_child(discovery.report("cuda")[0])]
        assert [every[index] for index in visible_devices.select(form, every)] == theirs, form


def test_sampling_leaves_cuda_usable_in_a_forked_child():
    children.run(
        """
        from support.gpu import Gpu
        pynvmlx.sample(duration=0.01)
        if os.fork() == 0:
            Gpu()
            os._exit(0)
        assert os.wait()[1] == 0
        """
    )


@pytest.mark.exclusive
def test_fault_on_the_gpu_ends_the_trace_and_stays_the_programs_own_error():
    children.run(
        """
        import ctypes, pytest
        from support.gpu import Gpu
        gpu = Gpu()
        ptx = b".version 7.0\\n.target sm_50\\n.visible .entry fault(.param .s64 n) { trap; }"
        (fault,) = gpu.load(ptx, "fault")
        with pytest.raises(pynvmlx.Error, match="cuCtxSynchronize failed"):
            with pynvmlx.trace(timeout=2) as t:
                gpu.spin()
                gpu.launch(fault, (1, 1, 1), (1, 1, 1), [ctypes.c_longlong(0)])
                gpu.synchronize()
        print(t, t.losses)
        assert len(t.kernels) + sum(t.losses.values()) >= 2, t.losses
        """
    )


@pytest.mark.exclusive
@pytest.mark.parametrize(("program", "finding"), [("train", "Precision"), ("simulate", "ageable")])
def test_demo_finds_the_fault_of_its_program(program, finding, tmp_path):
    if program == "train":
        need("torch")
    else:
        (tmp_path / "torch.py").touch()
    child = children.command("demo", cwd=tmp_path)
    print(child.stdout)
    assert f"python {program}.py" in child.stderr
    assert finding in child.stdout


# The recordings cover starting inside cuInit and later, flushing as the job runs, and stopping.
_RECORD = "cli/record/test_record.py::test_"
_FAILURES = "cli/record/test_record_failures.py::test_"
_ALSO_WITH_CUPTI_12 = [
    *(f"collect/test_{name}.py" for name in ("tracing", "graphs", "ranges", "session")),
    "bindings/test_cupti.py",
    _RECORD + "recording_has_the_rows_of_a_trace_that_the_program_takes_itself",
    _RECORD + "plain_executable_that_ends_without_waiting",
    _RECORD + "whole_graphs",
    _RECORD + "children_are_followed_and_forks_add_nothing",
    _FAILURES + "killed_job_keeps_what_was_written_while_it_ran",
    _FAILURES + "kernel_that_never_ends_is_listed_and_what_it_holds_back_is_counted",
]
_EXCLUSIVE_WITH_CUPTI_12 = [
    *_ALSO_WITH_CUPTI_12,
    _RECORD + "delay_and_duration_pick_a_part_of_the_job",
]


def _cupti_12():
    for package in "nvidia", "triton":
        spec = importlib.util.find_spec(package)
        for folder in spec.submodule_search_locations if spec else ():
            yield from Path(folder).rglob("libcupti.so.12")


@pytest.mark.parametrize(
    ("tests", "group"),
    [
        *(pytest.param([test], "not exclusive", id=test) for test in _ALSO_WITH_CUPTI_12),
        pytest.param(
            _EXCLUSIVE_WITH_CUPTI_12, "exclusive", id="exclusive", marks=pytest.mark.exclusive
        ),
    ],
)
def test_tracing_tests_also_pass_with_cupti_12(tests, group):
    library = next(_cupti_12(), None)
    if cupti.getVersion() < 130000 or library is None or "PYNVMLX_CUPTI_LIBRARY" in os.environ:
        pytest.skip("needs CUPTI 13 in use, and nvidia-cuda-cupti-cu12 or Triton beside it")
    flags = "--gpu", "-q", "--tb=short", "--timeout=120", "-m", group
    subprocess.run(
        [sys.executable, "-m", "pytest", *flags, *tests],
        cwd=children.TESTS,
        env=children.environment(PYNVMLX_CUPTI_LIBRARY=library),
        check=True,
    )
