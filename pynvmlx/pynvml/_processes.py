"""Processes, and the driver's accounting of them."""

from __future__ import annotations

from ctypes import POINTER, Structure, c_uint, c_ulonglong

from pynvmlx.pynvml import _header as h
from pynvmlx.pynvml._buffers import list_inside, list_of, listed
from pynvmlx.pynvml._calls import attempt, call, exists, fill, fitted, read
from pynvmlx.pynvml._constants import NVML_VALUE_NOT_AVAILABLE_ulonglong
from pynvmlx.pynvml._errors import NVMLError, NVMLLibraryMismatchError
from pynvmlx.pynvml._structure import (
    Device,
    Optional,
    _PrintableStructure,
    fields,
    nvmlFriendlyObject,
    nvmlStructToFriendlyObject,
)


class c_nvmlProcessInfo_v2_t(_PrintableStructure):
    _fields_ = fields(
        (c_uint, "pid"), (c_ulonglong, "usedGpuMemory"), (c_uint, "gpuInstanceId computeInstanceId")
    )
    _fmt_ = {"usedGpuMemory": "%d B"}


c_nvmlProcessInfo_v3_t = c_nvmlProcessInfo_v2_t


c_nvmlProcessInfo_t = c_nvmlProcessInfo_v2_t


class c_nvmlProcessDetail_v1_t(Optional, Structure):
    _fields_ = fields(
        (c_uint, "pid"),
        (c_ulonglong, "usedGpuMemory"),
        (c_uint, "gpuInstanceId computeInstanceId"),
        (c_ulonglong, "usedGpuCcProtectedMemory"),
    )
    _optional_ = ("usedGpuMemory", "usedGpuCcProtectedMemory")


class c_nvmlProcessDetailList_v1_t(_PrintableStructure):
    _fields_ = fields(
        (c_uint, "version mode numProcArrayEntries"),
        (POINTER(c_nvmlProcessDetail_v1_t), "procArray"),
    )
    _fmt_ = {"numProcArrayEntries": "%d B"}


c_nvmlProcessDetailList_t = c_nvmlProcessDetailList_v1_t


class c_nvmlProcessUtilizationSample_t(_PrintableStructure):
    _fields_ = fields(
        (c_uint, "pid"), (c_ulonglong, "timeStamp"), (c_uint, "smUtil memUtil encUtil decUtil")
    )


class c_nvmlProcessUtilizationInfo_v1_t(_PrintableStructure):
    _fields_ = fields(
        (c_ulonglong, "timeStamp"), (c_uint, "pid smUtil memUtil encUtil decUtil jpgUtil ofaUtil")
    )


class c_nvmlProcessesUtilizationInfo_v1_t(_PrintableStructure):
    _fields_ = fields(
        (c_uint, "version processSamplesCount"),
        (c_ulonglong, "lastSeenTimeStamp"),
        (POINTER(c_nvmlProcessUtilizationInfo_v1_t), "procUtilArray"),
    )


class c_nvmlAccountingStats_t(Optional, _PrintableStructure):
    _fields_ = fields(
        (c_uint, "gpuUtilization memoryUtilization"),
        (c_ulonglong, "maxMemoryUsage time startTime"),
        (c_uint, "isRunning"),
        (c_uint * 5, "reserved"),
    )
    _optional_ = ("maxMemoryUsage",)


class c_nvmlAccountingStats_v2_t(_PrintableStructure):
    _fields_ = fields(
        (c_uint, "pid isRunning gpuUtilization memoryUtilization"),
        (c_ulonglong, "maxMemoryUsage"),
        (c_uint, "sampleCount"),
        (c_ulonglong, "sumGpuUtil sumFbUtil time startTime"),
    )


def nvmlDeviceGetAccountingMode(handle: Device) -> int:
    return read("nvmlDeviceGetAccountingMode", handle)


def nvmlDeviceSetAccountingMode(handle: Device, mode: int) -> None:
    call("nvmlDeviceSetAccountingMode", handle, mode)


def nvmlDeviceClearAccountingPids(handle: Device) -> None:
    call("nvmlDeviceClearAccountingPids", handle)


def nvmlDeviceGetAccountingStats(handle: Device, pid: int) -> c_nvmlAccountingStats_t:
    return fill("nvmlDeviceGetAccountingStats", handle, pid, c_nvmlAccountingStats_t())


def nvmlDeviceGetAccountingBufferSize(handle: Device) -> int:
    return read("nvmlDeviceGetAccountingBufferSize", handle)


class _WideProcessInfo(Structure):
    """The struct that early 535 drivers write in the _v3 functions."""

    _fields_ = fields((c_nvmlProcessInfo_v2_t, "info"), (c_ulonglong, "protectedMemory"))


def _running(name: str, handle: Device) -> list[nvmlFriendlyObject]:
    is_early_535 = exists("nvmlDeviceGetConfComputeMemSizeInfo") and not exists(
        "nvmlDeviceGetRunningProcessDetailList"
    )
    if is_early_535 and name.endswith("_v3"):
        found = [record.info for record in list_of(_WideProcessInfo, name, handle)]
    else:
        found = list_of(c_nvmlProcessInfo_v2_t, name, handle)
    processes = [nvmlStructToFriendlyObject(record) for record in found]
    for process in processes:
        if process.usedGpuMemory == NVML_VALUE_NOT_AVAILABLE_ulonglong.value:
            vars(process)["usedGpuMemory"] = None
    return processes


def _running_newest(name: str, handle: Device) -> list[nvmlFriendlyObject]:
    try:
        return _running(f"{name}_v3", handle)
    except NVMLError as error:
        if error.value != h.NVML_ERROR_FUNCTION_NOT_FOUND:
            raise
        raise NVMLLibraryMismatchError(f"This driver lacks {name}_v3. Call {name}_v2.") from error


def nvmlDeviceGetComputeRunningProcesses(handle: Device) -> list[nvmlFriendlyObject]:
    return _running_newest("nvmlDeviceGetComputeRunningProcesses", handle)


def nvmlDeviceGetComputeRunningProcesses_v2(handle: Device) -> list[nvmlFriendlyObject]:
    return _running("nvmlDeviceGetComputeRunningProcesses_v2", handle)


def nvmlDeviceGetComputeRunningProcesses_v3(handle: Device) -> list[nvmlFriendlyObject]:
    return _running("nvmlDeviceGetComputeRunningProcesses_v3", handle)


def nvmlDeviceGetGraphicsRunningProcesses(handle: Device) -> list[nvmlFriendlyObject]:
    return _running_newest("nvmlDeviceGetGraphicsRunningProcesses", handle)


def nvmlDeviceGetGraphicsRunningProcesses_v2(handle: Device) -> list[nvmlFriendlyObject]:
    return _running("nvmlDeviceGetGraphicsRunningProcesses_v2", handle)


def nvmlDeviceGetGraphicsRunningProcesses_v3(handle: Device) -> list[nvmlFriendlyObject]:
    return _running("nvmlDeviceGetGraphicsRunningProcesses_v3", handle)


def nvmlDeviceGetMPSComputeRunningProcesses(handle: Device) -> list[nvmlFriendlyObject]:
    return _running_newest("nvmlDeviceGetMPSComputeRunningProcesses", handle)


def nvmlDeviceGetMPSComputeRunningProcesses_v2(handle: Device) -> list[nvmlFriendlyObject]:
    return _running("nvmlDeviceGetMPSComputeRunningProcesses_v2", handle)


def nvmlDeviceGetMPSComputeRunningProcesses_v3(handle: Device) -> list[nvmlFriendlyObject]:
    return _running("nvmlDeviceGetMPSComputeRunningProcesses_v3", handle)


def nvmlDeviceGetRunningProcessDetailList(
    handle: Device, version: int, mode: int
) -> list[c_nvmlProcessDetail_v1_t]:
    request = c_nvmlProcessDetailList_v1_t(fitted(version), fitted(mode))
    name = "nvmlDeviceGetRunningProcessDetailList"
    return list_inside(
        c_nvmlProcessDetail_v1_t, name, handle, request, "numProcArrayEntries", "procArray"
    )


def nvmlDeviceGetProcessUtilization(
    handle: Device, timeStamp: int
) -> list[c_nvmlProcessUtilizationSample_t]:
    name = "nvmlDeviceGetProcessUtilization"
    return listed(
        c_nvmlProcessUtilizationSample_t,
        lambda count, items: attempt(name, handle, items, count, timeStamp),
    )


def nvmlDeviceGetProcessesUtilizationInfo(
    handle: Device, timeStamp: int
) -> list[c_nvmlProcessUtilizationInfo_v1_t]:
    request = c_nvmlProcessesUtilizationInfo_v1_t(
        h.nvmlProcessesUtilizationInfo_v1, 0, fitted(timeStamp, 8)
    )
    name, kind = "nvmlDeviceGetProcessesUtilizationInfo", c_nvmlProcessUtilizationInfo_v1_t
    return list_inside(kind, name, handle, request, "processSamplesCount", "procUtilArray")


def nvmlDeviceGetAccountingStats_v2(handle: Device, pid: int) -> c_nvmlAccountingStats_v2_t:
    return fill("nvmlDeviceGetAccountingStats_v2", handle, c_nvmlAccountingStats_v2_t(fitted(pid)))


def nvmlDeviceGetAccountingPids(handle: Device) -> list[int]:
    # With an empty buffer, the driver does not report the count.
    return list_of(c_uint, "nvmlDeviceGetAccountingPids", handle, room=4096)
