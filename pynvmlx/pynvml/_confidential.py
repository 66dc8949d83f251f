"""Confidential computing."""

from __future__ import annotations

from ctypes import Structure, c_ubyte, c_uint, c_ulonglong

from pynvmlx.pynvml import _header as h
from pynvmlx.pynvml._calls import call, fill, fitted, read
from pynvmlx.pynvml._structure import Device, Versioned, fields
from pynvmlx.pynvml._usage import c_nvmlMemory_t

TYPE_CHECKING = False  # The typing module is slow to import.
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any


class c_nvmlConfComputeSystemState_t(Structure):
    _fields_ = fields((c_uint, "environment ccFeature devToolsMode"))


class c_nvmlSystemConfComputeSettings_v1_t(Versioned, Structure):
    _fields_ = fields((c_uint, "version environment ccFeature devToolsMode multiGpuMode"))
    _version_ = h.nvmlSystemConfComputeSettings_v1


class c_nvmlSystemConfComputeSettings_v2_t(Versioned, Structure):
    _fields_ = fields(
        (c_uint, "version environment ccFeature devToolsMode multiGpuMode tdispState")
    )
    _version_ = h.nvmlSystemConfComputeSettings_v2


class c_nvmlConfComputeSystemCaps_t(Structure):
    _fields_ = fields((c_uint, "cpuCaps gpusCaps"))


class c_nvmlConfComputeMemSizeInfo_t(Structure):
    _fields_ = fields((c_ulonglong, "protectedMemSizeKib unprotectedMemSizeKib"))


class c_nvmlConfComputeGpuCertificate_t(Structure):
    _fields_ = fields(
        (c_uint, "certChainSize attestationCertChainSize"),
        (c_ubyte * h.NVML_GPU_CERT_CHAIN_SIZE, "certChain"),
        (c_ubyte * h.NVML_GPU_ATTESTATION_CERT_CHAIN_SIZE, "attestationCertChain"),
    )


class c_nvmlConfComputeGpuAttestationReport_t(Structure):
    _fields_ = fields(
        (c_uint, "isCecAttestationReportPresent attestationReportSize"),
        (c_uint, "cecAttestationReportSize"),
        (c_ubyte * h.NVML_CC_GPU_CEC_NONCE_SIZE, "nonce"),
        (c_ubyte * h.NVML_CC_GPU_ATTESTATION_REPORT_SIZE, "attestationReport"),
        (c_ubyte * h.NVML_CC_GPU_CEC_ATTESTATION_REPORT_SIZE, "cecAttestationReport"),
    )


class c_nvmlConfComputeSetKeyRotationThresholdInfo_t(Structure):
    _fields_ = fields((c_uint, "version"), (c_ulonglong, "maxAttackerAdvantage"))


class c_nvmlConfComputeGetKeyRotationThresholdInfo_t(Structure):
    _fields_ = fields((c_uint, "version"), (c_ulonglong, "attackerAdvantage"))


def nvmlSystemSetConfComputeGpusReadyState(state: int) -> int:
    return call("nvmlSystemSetConfComputeGpusReadyState", state)


def nvmlSystemGetConfComputeGpusReadyState() -> int:
    return read("nvmlSystemGetConfComputeGpusReadyState")


def nvmlSystemGetConfComputeCapabilities() -> c_nvmlConfComputeSystemCaps_t:
    return fill("nvmlSystemGetConfComputeCapabilities", c_nvmlConfComputeSystemCaps_t())


def nvmlSystemGetConfComputeState() -> c_nvmlConfComputeSystemState_t:
    return fill("nvmlSystemGetConfComputeState", c_nvmlConfComputeSystemState_t())


def nvmlSystemGetConfComputeSettings(settings: Any) -> int:
    return call("nvmlSystemGetConfComputeSettings", settings)


def nvmlSystemGetConfComputeSettings_v2(settings: Any) -> int:
    return call("nvmlSystemGetConfComputeSettings_v2", settings)


def nvmlDeviceSetConfComputeUnprotectedMemSize(device: Device, c_ccMemSize: int) -> int:
    return call("nvmlDeviceSetConfComputeUnprotectedMemSize", device, c_ccMemSize)


def nvmlDeviceGetConfComputeMemSizeInfo(device: Device) -> c_nvmlConfComputeMemSizeInfo_t:
    return fill("nvmlDeviceGetConfComputeMemSizeInfo", device, c_nvmlConfComputeMemSizeInfo_t())


def nvmlDeviceGetConfComputeProtectedMemoryUsage(device: Device) -> c_nvmlMemory_t:
    return fill("nvmlDeviceGetConfComputeProtectedMemoryUsage", device, c_nvmlMemory_t())


def nvmlDeviceGetConfComputeGpuCertificate(device: Device) -> c_nvmlConfComputeGpuCertificate_t:
    return fill(
        "nvmlDeviceGetConfComputeGpuCertificate", device, c_nvmlConfComputeGpuCertificate_t()
    )


def nvmlDeviceGetConfComputeGpuAttestationReport(
    device: Device, c_nonce: Sequence[int]
) -> c_nvmlConfComputeGpuAttestationReport_t:
    report = c_nvmlConfComputeGpuAttestationReport_t()
    report.nonce[:] = c_nonce
    return fill("nvmlDeviceGetConfComputeGpuAttestationReport", device, report)


def nvmlSystemGetConfComputeKeyRotationThresholdInfo() -> (
    c_nvmlConfComputeGetKeyRotationThresholdInfo_t
):
    info = c_nvmlConfComputeGetKeyRotationThresholdInfo_t(
        h.nvmlConfComputeGetKeyRotationThresholdInfo_v1
    )
    return fill("nvmlSystemGetConfComputeKeyRotationThresholdInfo", info)


def nvmlSystemSetConfComputeKeyRotationThresholdInfo(max_atk_adv: int) -> int:
    version = h.nvmlConfComputeSetKeyRotationThresholdInfo_v1
    info = c_nvmlConfComputeSetKeyRotationThresholdInfo_t(version, fitted(max_atk_adv, 8))
    return call("nvmlSystemSetConfComputeKeyRotationThresholdInfo", info)
