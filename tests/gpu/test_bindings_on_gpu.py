"""Both bindings against nvidia-ml-py on the real driver. Nothing here changes a setting."""

import os
import re
import time

import numpy as np
import pynvml as reference
import pytest
from support import children, nvml_calls, nvml_results
from support.gpu import MILLISECOND

import pynvmlx
from pynvmlx import nvml, pynvml

pytestmark = pytest.mark.gpu


@pytest.fixture
def device(gpu):
    reference.nvmlInit()
    pynvml.nvmlInit()
    yield nvml.deviceGetHandleByUUID(pynvmlx.devices()[0].uuid)
    pynvml.nvmlShutdown()
    reference.nvmlShutdown()


def skeleton(value):
    """With every number and every list's length taken out."""
    if isinstance(value, dict):
        return {name: skeleton(part) for name, part in value.items()}
    if isinstance(value, list):
        return [skeleton(part) for part in value[:1]]
    if isinstance(value, tuple):
        return value if value[0] == "raises" else tuple(map(skeleton, value))
    if isinstance(value, str):
        return re.sub("[0-9]+", "0", value)
    return 0 if isinstance(value, int | float) else value


def ask(binding, name, first):
    try:
        return binding(name, first)
    except Exception as error:  # So that one run shows every problem. It equals nothing.
        return error


def sweep(theirs, ours, agrees):
    """Ask each query with 0, 1 and 2 as its first number, between two askings of nvidia-ml-py."""
    counts, problems = {"equal": 0, "equal errors": 0}, []
    moved = set()
    for name in nvml_calls.READ_ONLY:
        for first in range(3):
            for _ in range(4):
                before, answer, after = (ask(one, name, first) for one in (theirs, ours, theirs))
                if is_equal := agrees(name, answer, before) or agrees(name, answer, after):
                    break
            if is_equal:
                counts["equal errors" if str(answer).startswith("('raises'") else "equal"] += 1
            elif before != after and agrees(name, skeleton(answer), skeleton(after)):
                moved.add(name)
            else:
                problems.append(f"{name} from {first}: {answer!r:.300} but {after!r:.300}")
    print(f"{len(nvml_calls.READ_ONLY)} queries: {counts}; moving: {sorted(moved)}")
    assert problems == [], "\n".join(problems)
    assert counts["equal"] > 200


@pytest.mark.exclusive
def test_pynvml_answers_every_query_as_nvidia_ml_py_does(device):
    def through(api):
        return lambda name, n: nvml_results.outcome(api, name, nvml_calls.arguments(api, name, n))

    sweep(through(reference), through(pynvml), lambda _, ours, theirs: ours == theirs)


@pytest.mark.exclusive
def test_nvml_answers_every_query_as_nvidia_ml_py_does(device):
    def agrees(name, ours, theirs):
        # Where the driver lacks the newest version, only nvidia-ml-py gives up.
        if theirs == ("raises", nvml.ERROR_FUNCTION_NOT_FOUND) and re.search(r"(_v\d|V)$", name):
            return True
        # And it takes having no neighbour for an error.
        if ours == [] and "Topology" in name and theirs == ("raises", nvml.ERROR_INVALID_ARGUMENT):
            return True
        return nvml_results.agrees(ours, theirs, may_add=name in nvml_calls.OLDER)

    sweep(
        lambda name, n: nvml_results.expected(name, nvml_calls.arguments(reference, name, n)),
        lambda name, n: nvml_results.actual(name, nvml_calls.own_arguments(name, n)),
        agrees,
    )


@pytest.mark.exclusive
def test_own_process_and_its_load_are_listed(gpu, device):
    address = gpu.allocate(2**30)
    since = time.time_ns() // 1000
    gpu.spin(1500 * MILLISECOND)
    gpu.synchronize()
    processes = nvml.deviceGetComputeRunningProcesses(device)
    assert processes["usedGpuMemory"][processes["pid"] == os.getpid()].item() > 2**30
    assert nvml.systemGetProcessName(os.getpid())
    shares = nvml.deviceGetProcessUtilization(device, since)
    assert shares["smUtil"][shares["pid"] == os.getpid()].max() > 30
    busy = nvml.deviceGetSamples(device, nvml.GPU_UTILIZATION_SAMPLES, since)
    assert busy["timeStamp"].min() > since
    assert busy["value"].max() == 100
    power = nvml.deviceGetSamples(device, nvml.TOTAL_POWER_SAMPLES, since)["value"]
    assert np.median(power) == pytest.approx(nvml.deviceGetPowerUsage(device), rel=0.3)
    assert set(nvml.deviceGetCpuAffinity(device)) <= set(range(os.cpu_count()))
    gpu.free(address)


@pytest.mark.exclusive
def test_event_set_times_out_and_is_freed(device):
    events = nvml.eventSetCreate()
    nvml.deviceRegisterEvents(device, nvml.EVENT_TYPE_XID_CRITICAL_ERROR, events)
    start = time.monotonic()
    with pytest.raises(pynvmlx.NVMLError) as raised:
        nvml.eventSetWait(events, 350)
    assert raised.value.status == nvml.ERROR_TIMEOUT
    assert time.monotonic() - start > 0.3
    nvml.eventSetFree(events)


@pytest.mark.exclusive
def test_gpm_sees_a_kernel(gpu, device):
    if not nvml.gpmQueryDeviceSupport(device):
        pytest.skip("GPM needs Hopper or later")
    gpu.spin(800 * MILLISECOND)
    samples = []
    for _ in range(2):
        time.sleep(0.25)
        samples.append(nvml.gpmSampleGet(device, nvml.gpmSampleAlloc()))
    metrics = nvml.gpmMetricsGet(*samples, [nvml.GPM_METRIC_GRAPHICS_UTIL, nvml.GPM_METRIC_SM_UTIL])
    print(metrics)
    # One thread keeps the GPU busy, but only one of its multiprocessors.
    assert metrics["value"][0] > 90
    assert 0 < metrics["value"][1] < 10
    for sample in samples:
        nvml.gpmSampleFree(sample)


def test_torch_reads_utilization_through_us():
    children.run(
        """
        from pynvmlx import pynvml
        pynvml.install()
        import torch
        matrix = torch.ones(8192, 8192, device="cuda")
        end = time.monotonic() + 1
        while time.monotonic() < end:
            (matrix @ matrix).sum().item()
        assert torch.cuda.utilization() > 80
        assert torch.cuda.power_draw() > 50_000 and 20 < torch.cuda.temperature() < 100
        assert torch.cuda.device_memory_used() > matrix.nbytes
        assert str(os.getpid()) in torch.cuda.list_gpu_processes()
        assert sys.modules["pynvml"] is pynvml and pynvml._nvmlLib_refcount > 0
        """
    )
