"""Checked by mypy, never run: stubtest does not notice a wrong return type."""

import numpy as np
from numpy.typing import NDArray
from typing_extensions import assert_type

import pynvmlx
from pynvmlx import cupti, nvml, pynvml
from pynvmlx.testing import simulated_gpus

Table = NDArray[np.void]


@pynvmlx.annotate("step")
def step(size: int) -> str:
    return str(size)


def high_level() -> None:
    assert_type(step(1), str)
    assert_type(pynvmlx.sample(device=0, hz=1000), Table)
    with pynvmlx.Sampler(metrics=["power_draw"]) as sampler:
        assert_type(sampler.window(2.0), Table)
        assert_type(sampler.stats.missed, int)
    with pynvmlx.trace(graphs="whole") as t:
        assert_type(t.summary(by="range"), Table)
    assert_type(pynvmlx.Tracer().start().stop().losses, dict[str, int])
    assert_type(pynvmlx.devices()[0].uuid, str)
    assert_type(pynvmlx.metrics()[0].refresh_s, float)


def bindings() -> None:
    handle = nvml.deviceGetHandleByIndex(0)
    assert_type(handle, nvml.Device)
    assert_type(nvml.deviceGetUtilizationRates(handle).gpu, int)
    assert_type(nvml.deviceGetMemoryInfo(handle).reserved, int | None)
    assert_type(nvml.deviceGetClockInfo(handle, nvml.CLOCK_SM), int)
    assert_type(nvml.deviceGetCudaComputeCapability(handle), tuple[int, int])
    assert_type(nvml.deviceGetComputeRunningProcesses(handle), Table)
    assert_type(nvml.deviceGetAccountingStats(handle, 1).maxMemoryUsage, int | None)
    assert_type(nvml.eventSetWait(nvml.eventSetCreate(), 10).device, nvml.Device)
    assert_type(nvml.FI_DEV_MEMORY_TEMP, int)
    assert_type(cupti.getVersion(), int)


def like_nvidia_ml_py() -> None:
    handle = pynvml.nvmlDeviceGetHandleByIndex(0)
    assert_type(pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_SM), int)
    assert_type(pynvml.nvmlDeviceGetName(handle), str)
    with simulated_gpus(2, power_draw=300) as gpus:
        assert_type(gpus[0].calls("nvmlDeviceGetName"), int)
