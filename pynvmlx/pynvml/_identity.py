"""The driver, and finding GPUs and telling them apart."""

from __future__ import annotations

from ctypes import POINTER, Array, c_char, c_ubyte, c_uint, c_ulonglong

from pynvmlx.pynvml import _header as h
from pynvmlx.pynvml._buffers import list_of, numbers
from pynvmlx.pynvml._calls import attempt, call, fill, fitted, read
from pynvmlx.pynvml._structure import Device, Versioned, _PrintableStructure, fields, referent
from pynvmlx.pynvml._usage import c_nvmlUUIDValue_t

TYPE_CHECKING = False  # The typing module is slow to import.
if TYPE_CHECKING:
    from typing import Any


class c_nvmlSystemDriverBranchInfo_v1_t(_PrintableStructure):
    _fields_ = fields(
        (c_uint, "version"), (c_char * h.NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE, "branch")
    )


class c_nvmlCPERCursor_v1_t(_PrintableStructure):
    _fields_ = fields(
        (c_uint, "cperTypeMask"),
        (c_char * h.NVML_DEVICE_UUID_BUFFER_SIZE, "uuid"),
        (c_ulonglong, "handle"),
    )


class c_nvmlGetCPER_v1_t(_PrintableStructure):
    _fields_ = fields(
        (c_nvmlCPERCursor_v1_t, "cursor"), (POINTER(c_ubyte), "buffer"), (c_uint, "bufferSize")
    )


class c_nvmlHwbcEntry_t(_PrintableStructure):
    _fields_ = fields((c_uint, "hwbcId"), (c_char * 32, "firmwareVersion"))


class c_nvmlUUID_t(Versioned, _PrintableStructure):
    _fields_ = fields((c_uint, "version type"), (c_nvmlUUIDValue_t, "value"))
    _version_ = h.nvmlUUID_v1


class c_nvmlPdi_t(Versioned, _PrintableStructure):
    _fields_ = fields((c_uint, "version"), (c_ulonglong, "value"))
    _version_ = h.nvmlPdi_v1


class c_nvmlBBXTimeData_v1_t(_PrintableStructure):
    _fields_ = fields((c_uint, "timeRun"))
    _fmt_ = {"timeRun": "%d seconds"}


class c_nvmlGpuUptime_v1_t(_PrintableStructure):
    _fields_ = fields((c_uint, "uptime"))


class c_nvmlDeviceCapabilities_v1_t(Versioned, _PrintableStructure):
    _fields_ = fields((c_uint, "version capMask"))
    _version_ = h.nvmlDeviceCapabilities_v1


class c_nvmlPlatformInfo_v1_t(Versioned, _PrintableStructure):
    _fields_ = fields(
        (c_uint, "version"),
        (c_char * 16, "ibGuid rackGuid"),
        (c_char, "chassisPhysicalSlotNumber computeSlotIndex nodeIndex peerType moduleId"),
    )
    _version_ = h.nvmlPlatformInfo_v1


class c_nvmlPlatformInfo_v2_t(Versioned, _PrintableStructure):
    _fields_ = fields(
        (c_uint, "version"),
        (c_char * 16, "ibGuid chassisSerialNumber"),
        (c_char, "slotNumber trayIndex hostId peerType moduleId"),
    )
    _version_ = h.nvmlPlatformInfo_v2


def nvmlDeviceGetBBXTimeData_v1(handle: Device) -> c_nvmlBBXTimeData_v1_t:
    return fill("nvmlDeviceGetBBXTimeData_v1", handle, c_nvmlBBXTimeData_v1_t())


def nvmlDeviceGetGpuUptime_v1(handle: Device) -> c_nvmlGpuUptime_v1_t:
    return fill("nvmlDeviceGetGpuUptime_v1", handle, c_nvmlGpuUptime_v1_t())


def nvmlSystemGetNVMLVersion() -> str:
    return read("nvmlSystemGetNVMLVersion")


def nvmlSystemGetCudaDriverVersion() -> int:
    return read("nvmlSystemGetCudaDriverVersion")


def nvmlSystemGetCudaDriverVersion_v2() -> int:
    return read("nvmlSystemGetCudaDriverVersion_v2")


def nvmlSystemGetProcessName(pid: int) -> str:
    return read("nvmlSystemGetProcessName", pid)


def nvmlSystemGetDriverVersion() -> str:
    return read("nvmlSystemGetDriverVersion")


def nvmlDeviceGetCount() -> int:
    return read("nvmlDeviceGetCount_v2")


def nvmlDeviceGetHandleByIndex(index: int) -> Device:
    return read("nvmlDeviceGetHandleByIndex_v2", index)


def nvmlDeviceGetHandleBySerial(serial: str | bytes) -> Device:
    return read("nvmlDeviceGetHandleBySerial", serial)


def nvmlDeviceGetHandleByUUID(uuid: str | bytes) -> Device:
    return read("nvmlDeviceGetHandleByUUID", uuid)


def nvmlDeviceGetHandleByPciBusId(pciBusId: str | bytes) -> Device:
    return read("nvmlDeviceGetHandleByPciBusId_v2", pciBusId)


def nvmlDeviceGetName(handle: Device) -> str:
    return read("nvmlDeviceGetName", handle)


def nvmlDeviceGetBoardId(handle: Device) -> int:
    return read("nvmlDeviceGetBoardId", handle)


def nvmlDeviceGetMultiGpuBoard(handle: Device) -> int:
    return read("nvmlDeviceGetMultiGpuBoard", handle)


def nvmlDeviceGetBrand(handle: Device) -> int:
    return read("nvmlDeviceGetBrand", handle)


def nvmlDeviceGetBoardPartNumber(handle: Device) -> str:
    return read("nvmlDeviceGetBoardPartNumber", handle)


def nvmlDeviceGetSerial(handle: Device) -> str:
    return read("nvmlDeviceGetSerial", handle)


def nvmlDeviceGetMinorNumber(handle: Device) -> int:
    return read("nvmlDeviceGetMinorNumber", handle)


def nvmlDeviceGetUUID(handle: Device) -> str:
    return read("nvmlDeviceGetUUID", handle)


def nvmlDeviceGetInforomVersion(handle: Device, infoRomObject: int) -> str:
    return read("nvmlDeviceGetInforomVersion", handle, infoRomObject)


def nvmlDeviceGetInforomImageVersion(handle: Device) -> str:
    return read("nvmlDeviceGetInforomImageVersion", handle)


def nvmlDeviceGetInforomConfigurationChecksum(handle: Device) -> int:
    return read("nvmlDeviceGetInforomConfigurationChecksum", handle)


def nvmlDeviceValidateInforom(handle: Device) -> None:
    call("nvmlDeviceValidateInforom", handle)


def nvmlDeviceGetLastBBXFlushTime(handle: Device) -> list[int]:
    return read("nvmlDeviceGetLastBBXFlushTime", handle)


def nvmlDeviceGetCudaComputeCapability(handle: Device) -> tuple[int, ...]:
    return tuple(read("nvmlDeviceGetCudaComputeCapability", handle))


def nvmlDeviceGetVbiosVersion(handle: Device) -> str:
    return read("nvmlDeviceGetVbiosVersion", handle)


def nvmlDeviceGetIndex(handle: Device) -> int:
    return read("nvmlDeviceGetIndex", handle)


def nvmlDeviceGetArchitecture(device: Device) -> int:
    return read("nvmlDeviceGetArchitecture", device)


def nvmlDeviceGetNumGpuCores(device: Device) -> int:
    return read("nvmlDeviceGetNumGpuCores", device)


def nvmlDeviceGetPlatformInfo(device: Device, platformInfo: Any) -> int:
    return call("nvmlDeviceGetPlatformInfo", device, platformInfo)


def nvmlSystemGetHicVersion() -> Any:
    cards = list_of(c_nvmlHwbcEntry_t, "nvmlSystemGetHicVersion")
    return (c_nvmlHwbcEntry_t * len(cards))(*cards) if cards else []


def nvmlSystemGetDriverBranch() -> c_nvmlSystemDriverBranchInfo_v1_t:
    info = c_nvmlSystemDriverBranchInfo_v1_t(h.nvmlSystemDriverBranchInfo_v1)
    call("nvmlSystemGetDriverBranch", info, h.NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE)
    return info


def nvmlSystemGetCPER_v1(cper: Any) -> None:
    call("nvmlSystemGetCPER_v1", referent(cper, c_nvmlGetCPER_v1_t))


def nvmlDeviceGetHandleByUUIDV(uuid: str | bytes, type: int) -> Device:
    wanted = c_nvmlUUID_t()
    wanted.type = fitted(type)
    if type == h.NVML_UUID_TYPE_BINARY:
        wanted.value.bytes[:] = memoryview(uuid).tobytes()  # type: ignore[arg-type]
    else:
        wanted.value.str = uuid.encode() if isinstance(uuid, str) else uuid
    return read("nvmlDeviceGetHandleByUUIDV", wanted)


def nvmlDeviceGetModuleId(handle: Device, moduleId: Any = None) -> int:
    if moduleId is None or type(moduleId) is c_uint:
        return numbers("nvmlDeviceGetModuleId", (handle,), c_uint, list, moduleId)
    return attempt("nvmlDeviceGetModuleId", handle, moduleId)


def nvmlDeviceGetPdi(device: Device) -> int:
    return fill("nvmlDeviceGetPdi", device, c_nvmlPdi_t()).value


def nvmlDeviceGetCapabilities(device: Device, caps: Any) -> int:
    return attempt("nvmlDeviceGetCapabilities", device, caps)


def nvmlDeviceGetGspFirmwareVersion(handle: Device, version: Any = None) -> bytes | int:
    text = (c_char * h.NVML_GSP_FIRMWARE_VERSION_BUF_SIZE)()
    call("nvmlDeviceGetGspFirmwareVersion", handle, text)
    if version is None:
        return text.value
    referent(version, Array).value = text.value
    return h.NVML_SUCCESS


def nvmlDeviceGetGspFirmwareMode(
    handle: Device, isEnabled: Any = None, defaultMode: Any = None
) -> Any:
    return numbers("nvmlDeviceGetGspFirmwareMode", (handle,), c_uint, list, isEnabled, defaultMode)
