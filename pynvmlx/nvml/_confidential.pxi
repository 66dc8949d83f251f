# Confidential computing: its modes, its protected memory and attestation.

cdef extern from "drivers/nvml_api.h":
    enum:
        NVML_CC_GPU_CEC_NONCE_SIZE
        nvmlConfComputeGetKeyRotationThresholdInfo_v1
        nvmlConfComputeSetKeyRotationThresholdInfo_v1
        nvmlSystemConfComputeSettings_v1
        nvmlSystemConfComputeSettings_v2

    ctypedef struct nvmlConfComputeSystemCaps_t:
        unsigned int cpuCaps, gpusCaps

    ctypedef struct nvmlConfComputeSystemState_t:
        unsigned int environment, ccFeature, devToolsMode

    ctypedef struct nvmlSystemConfComputeSettings_v1_t:
        unsigned int environment, ccFeature, devToolsMode, multiGpuMode

    ctypedef struct nvmlSystemConfComputeSettings_v2_t:
        unsigned int environment, ccFeature, devToolsMode, multiGpuMode, tdispState

    ctypedef struct nvmlConfComputeGetKeyRotationThresholdInfo_t:
        unsigned long long attackerAdvantage

    ctypedef struct nvmlConfComputeSetKeyRotationThresholdInfo_t:
        unsigned long long maxAttackerAdvantage

    ctypedef struct nvmlConfComputeMemSizeInfo_t:
        unsigned long long protectedMemSizeKib, unprotectedMemSizeKib

    ctypedef struct nvmlMemory_t:
        unsigned long long total, free, used

    ctypedef struct nvmlConfComputeGpuCertificate_t:
        unsigned int certChainSize, attestationCertChainSize
        unsigned char[1] certChain, attestationCertChain

    ctypedef struct nvmlConfComputeGpuAttestationReport_t:
        unsigned int isCecAttestationReportPresent, attestationReportSize, cecAttestationReportSize
        unsigned char[1] nonce, attestationReport, cecAttestationReport


class ConfComputeSystemCaps(Result):
    """A CC_SYSTEM_CPU_CAPS_* and a CC_SYSTEM_GPUS_CC_* (nvmlConfComputeSystemCaps_t)."""


class ConfComputeSystemState(Result):
    """Each field is one of the CC_SYSTEM_* of its name (nvmlConfComputeSystemState_t)."""


class ConfComputeSettings(Result):
    """The confidential computing settings. tdispState is None on older drivers
    (nvmlSystemConfComputeSettings_v2_t).
    """


class ConfComputeMemSizeInfo(Result):
    """KiB of protected and unprotected memory (nvmlConfComputeMemSizeInfo_t)."""


class ConfComputeGpuCertificate(Result):
    """A GPU's two chains of certificates (nvmlConfComputeGpuCertificate_t)."""


class ConfComputeGpuAttestationReport(Result):
    """A GPU's signed report, and its security chip's or None
    (nvmlConfComputeGpuAttestationReport_t).
    """


cdef bytes _used(const unsigned char* buffer, size_t size, size_t used):
    return buffer[:min(size, used)]


def systemGetConfComputeCapabilities() -> ConfComputeSystemCaps:
    """What the CPU and the GPUs are capable of (nvmlSystemGetConfComputeCapabilities)."""
    cdef nvmlConfComputeSystemCaps_t capabilities
    call(api.SystemGetConfComputeCapabilities, zeroed(&capabilities))
    return result(ConfComputeSystemCaps, capabilities)


def systemGetConfComputeState() -> ConfComputeSystemState:
    """Whether confidential computing is on (nvmlSystemGetConfComputeState)."""
    cdef nvmlConfComputeSystemState_t state
    call(api.SystemGetConfComputeState, zeroed(&state))
    return result(ConfComputeSystemState, state)


def systemGetConfComputeSettings() -> ConfComputeSettings:
    """Whether confidential computing is on, and its multi-GPU mode
    (nvmlSystemGetConfComputeSettings).
    """
    cdef nvmlSystemConfComputeSettings_v2_t new
    cdef nvmlSystemConfComputeSettings_v1_t old
    if api.SystemGetConfComputeSettings_v2.exists():
        call(api.SystemGetConfComputeSettings_v2, versioned(&new, nvmlSystemConfComputeSettings_v2))
        return result(ConfComputeSettings, new)
    call(api.SystemGetConfComputeSettings, versioned(&old, nvmlSystemConfComputeSettings_v1))
    return result(ConfComputeSettings, <dict>old | {"tdispState": None})


def systemGetConfComputeGpusReadyState() -> int:
    """A CC_ACCEPTING_CLIENT_REQUESTS_* (nvmlSystemGetConfComputeGpusReadyState)."""
    return read(api.SystemGetConfComputeGpusReadyState)


def systemSetConfComputeGpusReadyState(isAcceptingWork) -> None:
    """Set a CC_ACCEPTING_CLIENT_REQUESTS_* (nvmlSystemSetConfComputeGpusReadyState)."""
    call(api.SystemSetConfComputeGpusReadyState, uint(isAcceptingWork))


def systemGetConfComputeKeyRotationThresholdInfo() -> int:
    """The key rotation threshold: the maximum attacker advantage is 2 to the minus this
    (nvmlSystemGetConfComputeKeyRotationThresholdInfo).
    """
    cdef nvmlConfComputeGetKeyRotationThresholdInfo_t info
    versioned(&info, nvmlConfComputeGetKeyRotationThresholdInfo_v1)
    call(api.SystemGetConfComputeKeyRotationThresholdInfo, &info)
    return info.attackerAdvantage


def systemSetConfComputeKeyRotationThresholdInfo(maxAttackerAdvantage) -> None:
    """Set the key rotation threshold, as the exponent of the maximum attacker advantage
    (nvmlSystemSetConfComputeKeyRotationThresholdInfo).
    """
    cdef nvmlConfComputeSetKeyRotationThresholdInfo_t info
    versioned(&info, nvmlConfComputeSetKeyRotationThresholdInfo_v1)
    info.maxAttackerAdvantage = uint64(maxAttackerAdvantage)
    call(api.SystemSetConfComputeKeyRotationThresholdInfo, &info)


def deviceGetConfComputeMemSizeInfo(Device device not None) -> ConfComputeMemSizeInfo:
    """How the GPU's memory is divided, in KiB (nvmlDeviceGetConfComputeMemSizeInfo)."""
    cdef nvmlConfComputeMemSizeInfo_t sizes
    call(api.DeviceGetConfComputeMemSizeInfo, device.handle, zeroed(&sizes))
    return result(ConfComputeMemSizeInfo, sizes)


def deviceSetConfComputeUnprotectedMemSize(Device device not None, sizeKiB) -> None:
    """Set how many KiB are unprotected (nvmlDeviceSetConfComputeUnprotectedMemSize)."""
    call(api.DeviceSetConfComputeUnprotectedMemSize, device.handle, uint64(sizeKiB))


def deviceGetConfComputeProtectedMemoryUsage(Device device not None) -> Memory:
    """The protected memory, in bytes (nvmlDeviceGetConfComputeProtectedMemoryUsage)."""
    cdef nvmlMemory_t memory
    call(api.DeviceGetConfComputeProtectedMemoryUsage, device.handle, zeroed(&memory))
    return result(Memory, memory)


def deviceGetConfComputeGpuCertificate(Device device not None) -> ConfComputeGpuCertificate:
    """The GPU's certificate chains (nvmlDeviceGetConfComputeGpuCertificate)."""
    cdef nvmlConfComputeGpuCertificate_t found
    call(api.DeviceGetConfComputeGpuCertificate, device.handle, zeroed(&found))
    made = ConfComputeGpuCertificate()
    made.certChain = _used(found.certChain, sizeof(found.certChain), found.certChainSize)
    made.attestationCertChain = _used(
        found.attestationCertChain, sizeof(found.attestationCertChain),
        found.attestationCertChainSize,
    )
    return made


def deviceGetConfComputeGpuAttestationReport(
    Device device not None, bytes nonce not None
) -> ConfComputeGpuAttestationReport:
    """The GPU's attestation report for a nonce of 32 bytes
    (nvmlDeviceGetConfComputeGpuAttestationReport).
    """
    cdef nvmlConfComputeGpuAttestationReport_t found
    if len(nonce) != NVML_CC_GPU_CEC_NONCE_SIZE:
        raise ValueError(f"nonce must have {sizeof(found.nonce)} bytes, not {len(nonce)}")
    zeroed(&found)
    memcpy(found.nonce, <const char*>nonce, len(nonce))
    call(api.DeviceGetConfComputeGpuAttestationReport, device.handle, &found)
    made = ConfComputeGpuAttestationReport()
    made.attestationReport = _used(
        found.attestationReport, sizeof(found.attestationReport), found.attestationReportSize
    )
    made.cecAttestationReport = None
    if found.isCecAttestationReportPresent:
        made.cecAttestationReport = _used(
            found.cecAttestationReport, sizeof(found.cecAttestationReport),
            found.cecAttestationReportSize,
        )
    return made
