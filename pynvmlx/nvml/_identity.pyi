from typing_extensions import disjoint_base

from pynvmlx.nvml._base import Device, Result

__all__ = [
    "PciInfo",
    "deviceGetCount",
    "deviceGetCudaComputeCapability",
    "deviceGetHandleByIndex",
    "deviceGetHandleByPciBusId",
    "deviceGetHandleByUUID",
    "deviceGetIndex",
    "deviceGetName",
    "deviceGetPciInfo",
    "deviceGetUUID",
]

@disjoint_base
class PciInfo(Result):
    busId: str
    busIdLegacy: str
    domain: int
    bus: int
    device: int
    pciDeviceId: int
    pciSubSystemId: int

def deviceGetCount() -> int: ...
def deviceGetHandleByIndex(index: int) -> Device: ...
def deviceGetHandleByUUID(uuid: str) -> Device: ...
def deviceGetHandleByPciBusId(pciBusId: str) -> Device: ...
def deviceGetIndex(device: Device) -> int: ...
def deviceGetName(device: Device) -> str: ...
def deviceGetUUID(device: Device) -> str: ...
def deviceGetPciInfo(device: Device) -> PciInfo: ...
def deviceGetCudaComputeCapability(device: Device) -> tuple[int, int]: ...
