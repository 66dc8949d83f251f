"""Topology, NVLink and its fabric."""

from __future__ import annotations

from ctypes import POINTER, Array, Structure, c_int, c_ubyte, c_uint, c_ulonglong

from pynvmlx.pynvml import _header as h
from pynvmlx.pynvml._buffers import array, list_of
from pynvmlx.pynvml._calls import NO_BUFFER, call, fill, fitted, read
from pynvmlx.pynvml._pci import nvmlPciInfo_t
from pynvmlx.pynvml._structure import (
    Device,
    Versioned,
    _PrintableStructure,
    c_nvmlDevice_t,
    fields,
    referent,
)
from pynvmlx.pynvml._usage import c_nvmlValue_t

TYPE_CHECKING = False  # The typing module is slow to import.
if TYPE_CHECKING:
    from typing import Any


class c_nvmlC2cModeInfo_v1_t(_PrintableStructure):
    _fields_ = fields((c_uint, "isC2cEnabled"))


class nvmlNvLinkUtilizationControl_t(_PrintableStructure):
    _fields_ = fields((c_uint, "units pktfilter"))


class c_nvmlNvlinkSupportedBwModes_v1_t(Versioned, _PrintableStructure):
    _fields_ = fields(
        (c_uint, "version"),
        (c_ubyte * h.NVML_NVLINK_TOTAL_SUPPORTED_BW_MODES, "bwModes"),
        (c_ubyte, "totalBwModes"),
    )
    _version_ = h.nvmlNvlinkSupportedBwModes_v1


class c_nvmlNvlinkGetBwMode_v1_t(Versioned, _PrintableStructure):
    _fields_ = fields((c_uint, "version bIsBest"), (c_ubyte, "bwMode"))
    _version_ = h.nvmlNvlinkGetBwMode_v1


class c_nvmlNvlinkSetBwMode_v1_t(Versioned, _PrintableStructure):
    _fields_ = fields((c_uint, "version bSetBest"), (c_ubyte, "bwMode"))
    _version_ = h.nvmlNvlinkSetBwMode_v1


class c_nvmlNvlinkSetBwModeAsync_v1_t(_PrintableStructure):
    _fields_ = fields((c_uint, "bSetBest bwMode asyncPollTimeoutMs"))


class c_nvmlNvLinkInfo_v1_t(Versioned, _PrintableStructure):
    _fields_ = fields((c_uint, "version isNvleEnabled"))
    _version_ = h.nvmlNvLinkInfo_v1


class c_nvmlNvlinkFirmwareVersion_t(_PrintableStructure):
    _fields_ = fields((c_ubyte, "ucodeType"), (c_uint, "major minor subMinor"))


class c_nvmlNvlinkFirmwareInfo_t(_PrintableStructure):
    _fields_ = fields(
        (c_nvmlNvlinkFirmwareVersion_t * h.NVML_NVLINK_FIRMWARE_VERSION_LENGTH, "firmwareVersion"),
        (c_uint, "numValidEntries"),
    )


class c_nvmlNvLinkInfo_v2_t(Versioned, _PrintableStructure):
    _fields_ = fields(
        (c_uint, "version isNvleEnabled"), (c_nvmlNvlinkFirmwareInfo_t, "firmwareInfo")
    )
    _version_ = h.nvmlNvLinkInfo_v2


class c_nvmlNvLinkInfo_v3_t(_PrintableStructure):
    _fields_ = fields(
        (c_uint, "isNvleEnabled"),
        (c_nvmlNvlinkFirmwareInfo_t, "firmwareInfo"),
        (c_uint, "isNvleReady"),
    )


class c_nvmlPRMTLV_v1_t(_PrintableStructure):
    _fields_ = fields((c_uint, "dataSize status"), (c_ubyte * h.NVML_PRM_DATA_MAX_SIZE, "data"))

    def __init__(self, size: int = 0) -> None:
        super().__init__(size)


class c_nvmlNvlinkTelemetrySample_v1_t(_PrintableStructure):
    _fields_ = fields(
        (c_uint, "linkId sampleType sampleCount"),
        (POINTER(c_ulonglong), "samples"),
        (c_uint, "nvmlReturn"),
    )


class c_nvmlNvlinkTelemetrySamples_v1_t(_PrintableStructure):
    _fields_ = fields(
        (c_uint, "telemetryCount"), (POINTER(c_nvmlNvlinkTelemetrySample_v1_t), "telemetrySamples")
    )


class c_nvmlPRMCounterInput_v1_t(_PrintableStructure):
    _fields_ = fields((c_uint, "localPort"))

    def __init__(self, port: int = 0) -> None:
        super().__init__(port)


class c_nvmlPRMCounterValue_v1_t(_PrintableStructure):
    _fields_ = fields((c_uint, "status outputType"), (c_nvmlValue_t, "outputValue"))


class c_nvmlPRMCounter_v1_t(_PrintableStructure):
    _fields_ = fields(
        (c_uint, "counterId"),
        (c_nvmlPRMCounterInput_v1_t, "inputValue"),
        (c_nvmlPRMCounterValue_v1_t, "outputValue"),
    )

    def __init__(self, ctrId: int = h.NVML_PRM_COUNTER_ID_NONE, inData: Any = None) -> None:
        super().__init__(ctrId, inData or c_nvmlPRMCounterInput_v1_t())


class c_nvmlPRMCounterList_v1_t(_PrintableStructure):
    _fields_ = fields((c_uint, "numCounters"), (POINTER(c_nvmlPRMCounter_v1_t), "counters"))

    def __init__(self, num: int, ctrs: Any = None) -> None:
        super().__init__(num, ctrs)


class c_nvmlNvLinkPowerThres_t(Structure):
    _fields_ = fields((c_uint, "lowPwrThreshold"))


class c_nvmlGpuFabricInfo_t(_PrintableStructure):
    _fields_ = fields(
        (c_ubyte * h.NVML_GPU_FABRIC_UUID_LEN, "clusterUuid"), (c_uint, "status cliqueId state")
    )


class c_nvmlGpuFabricInfo_v2_t(Versioned, _PrintableStructure):
    _fields_ = fields(
        (c_uint, "version"),
        (c_ubyte * h.NVML_GPU_FABRIC_UUID_LEN, "clusterUuid"),
        (c_uint, "status cliqueId state healthMask"),
    )
    _version_ = h.nvmlGpuFabricInfo_v2


c_nvmlGpuFabricInfoV_t = c_nvmlGpuFabricInfo_v2_t


class c_nvmlGpuFabricInfo_v3_t(Versioned, _PrintableStructure):
    _fields_ = fields(
        (c_uint, "version"),
        (c_ubyte * h.NVML_GPU_FABRIC_UUID_LEN, "clusterUuid"),
        (c_uint, "status cliqueId state healthMask"),
        (c_ubyte, "healthSummary"),
    )
    _version_ = h.nvmlGpuFabricInfo_v3


class c_nvmlGpuFabricClique_v1_t(_PrintableStructure):
    _fields_ = fields((c_ubyte, "type"), (c_uint, "id"))


class c_nvmlGpuFabricInfo_v4_t(_PrintableStructure):
    _fields_ = fields(
        (c_ubyte * h.NVML_GPU_FABRIC_UUID_LEN, "clusterUuid"),
        (c_uint, "status"),
        (c_nvmlGpuFabricClique_v1_t * h.NVML_GPU_FABRIC_CLIQUE_MAX, "cliques"),
        (c_uint, "numCliques"),
        (c_ubyte, "state"),
        (c_uint, "healthMask"),
        (c_ubyte, "healthSummary"),
    )


def nvmlDeviceReadWritePRM_v1(handle: Device, c_info: Any) -> None:
    call("nvmlDeviceReadWritePRM_v1", handle, c_info)


def nvmlDeviceGetC2cModeInfoV1(handle: Device) -> c_nvmlC2cModeInfo_v1_t:
    return fill("nvmlDeviceGetC2cModeInfoV", handle, c_nvmlC2cModeInfo_v1_t())


def nvmlDeviceSetCpuAffinity(handle: Device) -> None:
    call("nvmlDeviceSetCpuAffinity", handle)


def nvmlDeviceClearCpuAffinity(handle: Device) -> None:
    call("nvmlDeviceClearCpuAffinity", handle)


def nvmlDeviceGetTopologyCommonAncestor(device1: Device, device2: Device) -> int:
    return read("nvmlDeviceGetTopologyCommonAncestor", device1, device2)


def nvmlDeviceGetNvLinkUtilizationCounter(
    device: Device, link: int, counter: int
) -> tuple[int, ...]:
    return tuple(read("nvmlDeviceGetNvLinkUtilizationCounter", device, link, counter))


def nvmlDeviceFreezeNvLinkUtilizationCounter(
    device: Device, link: int, counter: int, freeze: int
) -> None:
    call("nvmlDeviceFreezeNvLinkUtilizationCounter", device, link, counter, freeze)


def nvmlDeviceResetNvLinkUtilizationCounter(device: Device, link: int, counter: int) -> None:
    call("nvmlDeviceResetNvLinkUtilizationCounter", device, link, counter)


def nvmlDeviceSetNvLinkUtilizationControl(
    device: Device, link: int, counter: int, control: Any, reset: int
) -> None:
    call("nvmlDeviceSetNvLinkUtilizationControl", device, link, counter, control, reset)


def nvmlDeviceGetNvLinkUtilizationControl(
    device: Device, link: int, counter: int
) -> nvmlNvLinkUtilizationControl_t:
    return fill(
        "nvmlDeviceGetNvLinkUtilizationControl",
        device,
        link,
        counter,
        nvmlNvLinkUtilizationControl_t(),
    )


def nvmlDeviceGetNvLinkCapability(device: Device, link: int, capability: int) -> int:
    return read("nvmlDeviceGetNvLinkCapability", device, link, capability)


def nvmlDeviceGetNvLinkErrorCounter(device: Device, link: int, counter: int) -> int:
    return read("nvmlDeviceGetNvLinkErrorCounter", device, link, counter)


def nvmlDeviceResetNvLinkErrorCounters(device: Device, link: int) -> None:
    call("nvmlDeviceResetNvLinkErrorCounters", device, link)


def nvmlDeviceGetNvLinkRemotePciInfo(device: Device, link: int) -> nvmlPciInfo_t:
    return fill("nvmlDeviceGetNvLinkRemotePciInfo_v2", device, link, nvmlPciInfo_t())


def nvmlDeviceGetNvLinkRemoteDeviceType(handle: Device, link: int) -> int:
    return read("nvmlDeviceGetNvLinkRemoteDeviceType", handle, link)


def nvmlDeviceGetNvLinkState(device: Device, link: int) -> int:
    return read("nvmlDeviceGetNvLinkState", device, link)


def nvmlDeviceGetNvLinkVersion(device: Device, link: int) -> int:
    return read("nvmlDeviceGetNvLinkVersion", device, link)


def nvmlDeviceGetP2PStatus(device1: Device, device2: Device, p2pIndex: int) -> int:
    return read("nvmlDeviceGetP2PStatus", device1, device2, p2pIndex)


def nvmlDeviceGetGpuFabricInfo(device: Device, gpuFabricInfo: Any) -> int:
    return call("nvmlDeviceGetGpuFabricInfo", device, gpuFabricInfo)


def nvmlDeviceGetGpuFabricInfoV(device: Device, gpuFabricInfo: Any) -> int:
    return call("nvmlDeviceGetGpuFabricInfoV", device, gpuFabricInfo)


def nvmlDeviceGetGpuFabricInfo_v4(device: Device, gpuFabricInfo: Any) -> int:
    return call("nvmlDeviceGetGpuFabricInfo_v4", device, gpuFabricInfo)


def nvmlSystemSetNvlinkBwMode(mode: int) -> int:
    return call("nvmlSystemSetNvlinkBwMode", mode)


def nvmlSystemGetNvlinkBwMode() -> int:
    return read("nvmlSystemGetNvlinkBwMode")


def nvmlDeviceGetNvlinkSupportedBwModes(device: Device, supportedBwModes: Any) -> int:
    return call("nvmlDeviceGetNvlinkSupportedBwModes", device, supportedBwModes)


def nvmlDeviceGetNvlinkBwMode(device: Device, getBwMode: Any) -> int:
    return call("nvmlDeviceGetNvlinkBwMode", device, getBwMode)


def nvmlDeviceSetNvlinkBwMode(device: Device, setBwMode: Any) -> int:
    return call("nvmlDeviceSetNvlinkBwMode", device, setBwMode)


def nvmlDeviceSetNvlinkBwModeAsync_v1(device: Device, setBwModeAsync: Any) -> int:
    return call("nvmlDeviceSetNvlinkBwModeAsync_v1", device, setBwModeAsync)


def nvmlDeviceGetNvLinkInfo(device: Device, info: Any) -> int:
    return call("nvmlDeviceGetNvLinkInfo", device, info)


def nvmlDeviceGetNvLinkInfo_v3(device: Device, info: Any) -> int:
    return call("nvmlDeviceGetNvLinkInfo_v3", device, info)


def _mask(name: str, handle: Device, words: int, *scope: int) -> Array[c_ulonglong]:
    mask = array(c_ulonglong, words)
    call(name, handle, words, mask if words else NO_BUFFER, *scope)
    return mask


def nvmlDeviceGetCpuAffinity(handle: Device, cpuSetSize: int) -> Array[c_ulonglong]:
    return _mask("nvmlDeviceGetCpuAffinity", handle, cpuSetSize)


def nvmlDeviceGetCpuAffinityWithinScope(
    handle: Device, cpuSetSize: int, scope: int
) -> Array[c_ulonglong]:
    return _mask("nvmlDeviceGetCpuAffinityWithinScope", handle, cpuSetSize, scope)


def nvmlDeviceGetMemoryAffinity(handle: Device, nodeSetSize: int, scope: int) -> Array[c_ulonglong]:
    return _mask("nvmlDeviceGetMemoryAffinity", handle, nodeSetSize, scope)


def nvmlDeviceGetNumaNodeId(handle: Device) -> int:
    return fill("nvmlDeviceGetNumaNodeId", handle, c_int()).value


def nvmlDeviceGetC2cModeInfoV(handle: Device) -> c_nvmlC2cModeInfo_v1_t:
    return nvmlDeviceGetC2cModeInfoV1(handle)


def nvmlDeviceOnSameBoard(handle1: Device, handle2: Device) -> bool:
    return bool(read("nvmlDeviceOnSameBoard", handle1, handle2))


def _gpus(name: str, *arguments: object) -> list[Device]:
    found = list_of(c_nvmlDevice_t, name, *arguments)
    if not found:  # nvidia-ml-py asks for an empty list too, which the driver may refuse.
        call(name, *arguments, c_uint(0), array(c_nvmlDevice_t, 1))
    return found


def nvmlDeviceGetTopologyNearestGpus(device: Device, level: int) -> list[Device]:
    return _gpus("nvmlDeviceGetTopologyNearestGpus", device, level)


def nvmlSystemGetTopologyGpuSet(cpuNumber: int) -> list[Device]:
    return _gpus("nvmlSystemGetTopologyGpuSet", cpuNumber)


def nvmlDeviceSetNvLinkDeviceLowPowerThreshold(device: Device, l1threshold: int) -> int:
    threshold = c_nvmlNvLinkPowerThres_t(fitted(l1threshold))
    return call("nvmlDeviceSetNvLinkDeviceLowPowerThreshold", device, threshold)


def nvmlDeviceGetNvLinkTelemetrySamples_v1(device: Device, samples: Any) -> int:
    request = referent(samples, c_nvmlNvlinkTelemetrySamples_v1_t)
    return call("nvmlDeviceGetNvLinkTelemetrySamples_v1", device, request)


def nvmlDeviceReadPRMCounters_v1(handle: Device, c_info: Any) -> None:
    call("nvmlDeviceReadPRMCounters_v1", handle, referent(c_info, c_nvmlPRMCounterList_v1_t))
