"""The PCI bus."""

from __future__ import annotations

from ctypes import c_char, c_uint

from pynvmlx.pynvml import _header as h
from pynvmlx.pynvml._calls import call, fill, read
from pynvmlx.pynvml._structure import Device, _PrintableStructure, fields

TYPE_CHECKING = False  # The typing module is slow to import.
if TYPE_CHECKING:
    from typing import Any


class nvmlPciInfoExt_v1_t(_PrintableStructure):
    _fields_ = fields(
        (c_uint, "version domain bus device pciDeviceId pciSubSystemId baseClass subClass"),
        (c_char * h.NVML_DEVICE_PCI_BUS_ID_BUFFER_SIZE, "busId"),
    )
    _fmt_ = {
        "version": "0x%04X",
        "domain": "0x%04X",
        "bus": "0x%02X",
        "device": "0x%02X",
        "pciDeviceId": "0x%08X",
        "pciSubSystemId": "0x%08X",
        "baseClass": "0x%01X",
        "subClass": "0x%01X",
    }


class nvmlPciInfo_v2_t(_PrintableStructure):
    _fields_ = fields(
        (c_char * h.NVML_DEVICE_PCI_BUS_ID_BUFFER_V2_SIZE, "busId"),
        (c_uint, "domain bus device pciDeviceId pciSubSystemId reserved0 reserved1"),
        (c_uint, "reserved2 reserved3"),
    )
    _fmt_ = {
        "domain": "0x%04X",
        "bus": "0x%02X",
        "device": "0x%02X",
        "pciDeviceId": "0x%08X",
        "pciSubSystemId": "0x%08X",
    }


class nvmlPciInfo_t(_PrintableStructure):
    _fields_ = fields(
        (c_char * h.NVML_DEVICE_PCI_BUS_ID_BUFFER_V2_SIZE, "busIdLegacy"),
        (c_uint, "domain bus device pciDeviceId pciSubSystemId"),
        (c_char * h.NVML_DEVICE_PCI_BUS_ID_BUFFER_SIZE, "busId"),
    )
    _fmt_ = {
        "domain": "0x%08X",
        "bus": "0x%02X",
        "device": "0x%02X",
        "pciDeviceId": "0x%08X",
        "pciSubSystemId": "0x%08X",
    }


class c_nvmlExcludedDeviceInfo_t(_PrintableStructure):
    _fields_ = fields((nvmlPciInfo_t, "pci"), (c_char * h.NVML_DEVICE_UUID_BUFFER_SIZE, "uuid"))


class c_nvmlBridgeChipInfo_t(_PrintableStructure):
    _fields_ = fields((c_uint, "type fwVersion"))


class c_nvmlBridgeChipHierarchy_t(_PrintableStructure):
    _fields_ = fields((c_uint, "bridgeCount"), (c_nvmlBridgeChipInfo_t * 128, "bridgeChipInfo"))


def nvmlDeviceGetPciInfoExt(handle: Device, c_info: Any) -> None:
    call("nvmlDeviceGetPciInfoExt", handle, c_info)


def nvmlDeviceGetPciInfo_v3(handle: Device) -> nvmlPciInfo_t:
    return fill("nvmlDeviceGetPciInfo_v3", handle, nvmlPciInfo_t())


def nvmlDeviceGetPcieReplayCounter(handle: Device) -> int:
    return read("nvmlDeviceGetPcieReplayCounter", handle)


def nvmlDeviceGetCurrPcieLinkGeneration(handle: Device) -> int:
    return read("nvmlDeviceGetCurrPcieLinkGeneration", handle)


def nvmlDeviceGetMaxPcieLinkGeneration(handle: Device) -> int:
    return read("nvmlDeviceGetMaxPcieLinkGeneration", handle)


def nvmlDeviceGetCurrPcieLinkWidth(handle: Device) -> int:
    return read("nvmlDeviceGetCurrPcieLinkWidth", handle)


def nvmlDeviceGetMaxPcieLinkWidth(handle: Device) -> int:
    return read("nvmlDeviceGetMaxPcieLinkWidth", handle)


def nvmlDeviceGetGpuMaxPcieLinkGeneration(handle: Device) -> int:
    return read("nvmlDeviceGetGpuMaxPcieLinkGeneration", handle)


def nvmlDeviceGetBridgeChipInfo(handle: Device) -> c_nvmlBridgeChipHierarchy_t:
    return fill("nvmlDeviceGetBridgeChipInfo", handle, c_nvmlBridgeChipHierarchy_t())


def nvmlDeviceGetPcieThroughput(device: Device, counter: int) -> int:
    return read("nvmlDeviceGetPcieThroughput", device, counter)


def nvmlDeviceModifyDrainState(pciInfo: Any, newState: int) -> None:
    call("nvmlDeviceModifyDrainState", pciInfo, newState)


def nvmlDeviceQueryDrainState(pciInfo: Any) -> int:
    return read("nvmlDeviceQueryDrainState", pciInfo)


def nvmlDeviceRemoveGpu(pciInfo: Any) -> None:
    call("nvmlDeviceRemoveGpu", pciInfo)


def nvmlDeviceDiscoverGpus(pciInfo: Any) -> None:
    call("nvmlDeviceDiscoverGpus", pciInfo)


def nvmlGetExcludedDeviceCount() -> int:
    return read("nvmlGetExcludedDeviceCount")


def nvmlGetExcludedDeviceInfoByIndex(index: int) -> c_nvmlExcludedDeviceInfo_t:
    return fill("nvmlGetExcludedDeviceInfoByIndex", index, c_nvmlExcludedDeviceInfo_t())


def nvmlDeviceGetBusType(device: Device) -> int:
    return read("nvmlDeviceGetBusType", device)


def nvmlDeviceGetIrqNum(device: Device) -> int:
    return read("nvmlDeviceGetIrqNum", device)


def nvmlDeviceGetPcieLinkMaxSpeed(device: Device) -> int:
    return read("nvmlDeviceGetPcieLinkMaxSpeed", device)


def nvmlDeviceGetPcieSpeed(device: Device) -> int:
    return read("nvmlDeviceGetPcieSpeed", device)


def nvmlDeviceGetPciInfo(handle: Device) -> nvmlPciInfo_t:
    return nvmlDeviceGetPciInfo_v3(handle)
