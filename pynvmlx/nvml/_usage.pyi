import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

from pynvmlx.nvml._base import Device, Result

__all__ = [
    "Memory",
    "Utilization",
    "deviceGetComputeRunningProcesses",
    "deviceGetMemoryInfo",
    "deviceGetPcieThroughput",
    "deviceGetUtilizationRates",
]

@disjoint_base
class Utilization(Result):
    gpu: int
    memory: int

@disjoint_base
class Memory(Result):
    total: int
    free: int
    used: int
    reserved: int | None

def deviceGetUtilizationRates(device: Device) -> Utilization: ...
def deviceGetMemoryInfo(device: Device) -> Memory: ...
def deviceGetPcieThroughput(device: Device, counter: int) -> int: ...
def deviceGetComputeRunningProcesses(device: Device) -> NDArray[np.void]: ...
