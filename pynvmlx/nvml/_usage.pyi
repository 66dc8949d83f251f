from typing_extensions import disjoint_base

from pynvmlx._model.tables import Table
from pynvmlx.nvml._base import Device, Result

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

class BAR1Memory(Result):
    bar1Total: int
    bar1Free: int
    bar1Used: int

class MemoryLimits(Result):
    nameSpace: str
    softLimit: int
    hardLimit: int
    currentUsed: int

class DynamicPstatesInfo(Result):
    flags: int
    utilization: Table

def deviceGetUtilizationRates(device: Device) -> Utilization: ...
def deviceGetDynamicPstatesInfo(device: Device) -> DynamicPstatesInfo: ...
def deviceGetMemoryInfo(device: Device) -> Memory: ...
def deviceGetBAR1MemoryInfo(device: Device) -> BAR1Memory: ...
def deviceGetMemoryBusWidth(device: Device) -> int: ...
def deviceGetAddressingMode(device: Device) -> int: ...
def deviceGetMemoryLimits(device: Device, nameSpace: str) -> MemoryLimits: ...
def deviceSetMemoryLimits(
    device: Device, nameSpace: str, softLimit: int, hardLimit: int
) -> None: ...
