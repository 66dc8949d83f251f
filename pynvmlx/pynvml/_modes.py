"""The modes that an administrator puts a GPU in."""

from __future__ import annotations

from ctypes import c_char, c_ubyte, c_uint, c_ulonglong

from pynvmlx.pynvml import _header as h
from pynvmlx.pynvml._buffers import listed
from pynvmlx.pynvml._calls import attempt, call, fill, fitted, read
from pynvmlx.pynvml._structure import Device, Versioned, _PrintableStructure, fields

TYPE_CHECKING = False  # The typing module is slow to import.
if TYPE_CHECKING:
    from typing import Any


class c_nvmlHostname_v1_t(_PrintableStructure):
    _fields_ = fields((c_char * h.NVML_DEVICE_HOSTNAME_BUFFER_SIZE, "value"))


class c_nvmlDramEncryptionInfo_t(Versioned, _PrintableStructure):
    _fields_ = fields((c_uint, "version encryptionState"))
    _version_ = h.nvmlDramEncryptionInfo_v1


class c_nvmlRusdSettings_v1_t(Versioned, _PrintableStructure):
    _fields_ = fields((c_uint, "version"), (c_ulonglong, "pollMask"))
    _fmt_ = {"pollMask": "0x%016X"}
    _version_ = h.nvmlRusdSettings_v1


def nvmlDeviceGetDisplayMode(handle: Device) -> int:
    return read("nvmlDeviceGetDisplayMode", handle)


def nvmlDeviceGetDisplayActive(handle: Device) -> int:
    return read("nvmlDeviceGetDisplayActive", handle)


def nvmlDeviceGetPersistenceMode(handle: Device) -> int:
    return read("nvmlDeviceGetPersistenceMode", handle)


def nvmlDeviceGetGpuOperationMode(handle: Device) -> list[int]:
    return read("nvmlDeviceGetGpuOperationMode", handle)


def nvmlDeviceGetComputeMode(handle: Device) -> int:
    return read("nvmlDeviceGetComputeMode", handle)


def nvmlDeviceGetDriverModel_v1(handle: Device) -> list[int]:
    return read("nvmlDeviceGetDriverModel", handle)


def nvmlDeviceGetDriverModel_v2(handle: Device) -> list[int]:
    return read("nvmlDeviceGetDriverModel_v2", handle)


def nvmlDeviceSetPersistenceMode(handle: Device, mode: int) -> None:
    call("nvmlDeviceSetPersistenceMode", handle, mode)


def nvmlDeviceSetComputeMode(handle: Device, mode: int) -> None:
    call("nvmlDeviceSetComputeMode", handle, mode)


def nvmlDeviceSetGpuOperationMode(handle: Device, mode: int) -> None:
    call("nvmlDeviceSetGpuOperationMode", handle, mode)


def nvmlDeviceGetAPIRestriction(device: Device, apiType: int) -> int:
    return read("nvmlDeviceGetAPIRestriction", device, apiType)


def nvmlDeviceSetAPIRestriction(handle: Device, apiType: int, isRestricted: int) -> None:
    call("nvmlDeviceSetAPIRestriction", handle, apiType, isRestricted)


def nvmlDeviceGetVirtualizationMode(handle: Device) -> int:
    return read("nvmlDeviceGetVirtualizationMode", handle)


def nvmlDeviceSetRusdSettings_v1(device: Device, settings: Any) -> None:
    call("nvmlDeviceSetRusdSettings_v1", device, settings)


def nvmlDeviceGetCurrentGpuOperationMode(handle: Device) -> int:
    return nvmlDeviceGetGpuOperationMode(handle)[0]


def nvmlDeviceGetPendingGpuOperationMode(handle: Device) -> int:
    return nvmlDeviceGetGpuOperationMode(handle)[1]


def nvmlDeviceGetCurrentDriverModel(handle: Device) -> int:
    return nvmlDeviceGetDriverModel(handle)[0]


def nvmlDeviceGetPendingDriverModel(handle: Device) -> int:
    return nvmlDeviceGetDriverModel(handle)[1]


def nvmlDeviceGetCurrentDramEncryptionMode(handle: Device) -> int:
    return nvmlDeviceGetDramEncryptionMode(handle)[0]


def nvmlDeviceGetPendingDramEncryptionMode(handle: Device) -> int:
    return nvmlDeviceGetDramEncryptionMode(handle)[1]


def nvmlDeviceGetDriverModel(handle: Device) -> list[int]:
    return nvmlDeviceGetDriverModel_v2(handle)


def nvmlDeviceSetDriverModel(handle: Device, model: int) -> None:
    call("nvmlDeviceSetDriverModel", handle, model, h.nvmlFlagDefault)


def nvmlDeviceSetVirtualizationMode(handle: Device, virtualization_mode: int) -> int:
    return attempt("nvmlDeviceSetVirtualizationMode", handle, virtualization_mode)


def nvmlDeviceGetPgpuMetadataString(handle: Device) -> tuple[bytes, int]:
    name = "nvmlDeviceGetPgpuMetadataString"
    text = bytes(listed(c_ubyte, lambda size, buffer: attempt(name, handle, buffer, size)))
    return text.partition(b"\0")[0], len(text)


def nvmlDeviceGetDramEncryptionMode(handle: Device) -> list[int]:
    modes = c_nvmlDramEncryptionInfo_t(), c_nvmlDramEncryptionInfo_t()
    call("nvmlDeviceGetDramEncryptionMode", handle, *modes)
    return [mode.encryptionState for mode in modes]


def nvmlDeviceSetDramEncryptionMode(handle: Device, mode: int) -> None:
    info = c_nvmlDramEncryptionInfo_t()
    info.encryptionState = fitted(mode)
    call("nvmlDeviceSetDramEncryptionMode", handle, info)


def nvmlDeviceGetHostname_v1(device: Device) -> str:
    return fill("nvmlDeviceGetHostname_v1", device, c_nvmlHostname_v1_t()).value


def nvmlDeviceSetHostname_v1(device: Device, hostname: str | bytes) -> None:
    call("nvmlDeviceSetHostname_v1", device, c_nvmlHostname_v1_t(hostname))
