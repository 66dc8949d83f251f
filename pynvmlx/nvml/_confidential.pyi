from pynvmlx.nvml._base import Device, Result
from pynvmlx.nvml._usage import Memory

class ConfComputeSystemCaps(Result):
    cpuCaps: int
    gpusCaps: int

class ConfComputeSystemState(Result):
    environment: int
    ccFeature: int
    devToolsMode: int

class ConfComputeSettings(Result):
    environment: int
    ccFeature: int
    devToolsMode: int
    multiGpuMode: int
    tdispState: int | None

class ConfComputeMemSizeInfo(Result):
    protectedMemSizeKib: int
    unprotectedMemSizeKib: int

class ConfComputeGpuCertificate(Result):
    certChain: bytes
    attestationCertChain: bytes

class ConfComputeGpuAttestationReport(Result):
    attestationReport: bytes
    cecAttestationReport: bytes | None

def systemGetConfComputeCapabilities() -> ConfComputeSystemCaps: ...
def systemGetConfComputeState() -> ConfComputeSystemState: ...
def systemGetConfComputeSettings() -> ConfComputeSettings: ...
def systemGetConfComputeGpusReadyState() -> int: ...
def systemSetConfComputeGpusReadyState(isAcceptingWork: int) -> None: ...
def systemGetConfComputeKeyRotationThresholdInfo() -> int: ...
def systemSetConfComputeKeyRotationThresholdInfo(maxAttackerAdvantage: int) -> None: ...
def deviceGetConfComputeMemSizeInfo(device: Device) -> ConfComputeMemSizeInfo: ...
def deviceSetConfComputeUnprotectedMemSize(device: Device, sizeKiB: int) -> None: ...
def deviceGetConfComputeProtectedMemoryUsage(device: Device) -> Memory: ...
def deviceGetConfComputeGpuCertificate(device: Device) -> ConfComputeGpuCertificate: ...
def deviceGetConfComputeGpuAttestationReport(
    device: Device, nonce: bytes
) -> ConfComputeGpuAttestationReport: ...
