from collections.abc import Iterable

from pynvmlx._model.tables import Table
from pynvmlx.nvml._base import Device, Result

class GpuFabricInfo(Result):
    status: int
    cliqueId: int
    state: int
    healthMask: int | None
    healthSummary: int | None
    clusterUuid: bytes

def deviceGetGpuFabricInfo(device: Device) -> GpuFabricInfo: ...
def deviceGetGpuFabricCliques(device: Device) -> Table: ...
def deviceReadWritePRM(device: Device, data: bytes) -> tuple[int, bytes]: ...
def deviceReadPRMCounters(device: Device, counters: Iterable[tuple[int, int]]) -> Table: ...
