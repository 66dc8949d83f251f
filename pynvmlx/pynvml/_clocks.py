"""Clocks, and the reasons why they are throttled."""

from __future__ import annotations

from ctypes import Structure, c_char, c_int, c_uint, c_ulonglong, sizeof

from pynvmlx.pynvml import _header as h
from pynvmlx.pynvml._buffers import array, list_of, numbers, outputs
from pynvmlx.pynvml._calls import attempt, call, fill, read
from pynvmlx.pynvml._structure import Device, _PrintableStructure, fields

TYPE_CHECKING = False  # The typing module is slow to import.
if TYPE_CHECKING:
    from typing import Any


class nvmlClkMonFaultInfo_t(Structure):
    _fields_ = fields((c_uint, "clkApiDomain clkDomainFaultMask"))


class nvmlClkMonStatus_t(Structure):
    _fields_ = fields(
        (c_uint, "bGlobalStatus clkMonListSize"),
        (nvmlClkMonFaultInfo_t * h.MAX_CLK_DOMAINS, "clkMonList"),
    )


class c_nvmlViolationTime_t(_PrintableStructure):
    _fields_ = fields((c_ulonglong, "referenceTime violationTime"))


class c_nvmlDevicePerfModes_v1_t(_PrintableStructure):
    _fields_ = fields((c_uint, "version"), (c_char * h.NVML_PERF_MODES_BUFFER_SIZE, "str"))


class c_nvmlDeviceCurrentClockFreqs_v1_t(_PrintableStructure):
    _fields_ = fields((c_uint, "version"), (c_char * h.NVML_PERF_MODES_BUFFER_SIZE, "str"))


class c_nvmlClockOffset_t(_PrintableStructure):
    _fields_ = fields(
        (c_uint, "version type pstate"),
        (c_int, "clockOffsetMHz minClockOffsetMHz maxClockOffsetMHz"),
    )


def nvmlDeviceGetClockInfo(handle: Device, type: int) -> int:
    return read("nvmlDeviceGetClockInfo", handle, type)


def nvmlDeviceGetMaxClockInfo(handle: Device, type: int) -> int:
    return read("nvmlDeviceGetMaxClockInfo", handle, type)


def nvmlDeviceGetApplicationsClock(handle: Device, type: int) -> int:
    return read("nvmlDeviceGetApplicationsClock", handle, type)


def nvmlDeviceGetMaxCustomerBoostClock(handle: Device, type: int) -> int:
    return read("nvmlDeviceGetMaxCustomerBoostClock", handle, type)


def nvmlDeviceGetClock(handle: Device, type: int, id: int) -> int:
    return read("nvmlDeviceGetClock", handle, type, id)


def nvmlDeviceGetDefaultApplicationsClock(handle: Device, type: int) -> int:
    return read("nvmlDeviceGetDefaultApplicationsClock", handle, type)


def nvmlDeviceGetPowerState(handle: Device) -> int:
    return read("nvmlDeviceGetPowerState", handle)


def nvmlDeviceGetPerformanceState(handle: Device) -> int:
    return read("nvmlDeviceGetPerformanceState", handle)


def nvmlDeviceGetAutoBoostedClocksEnabled(handle: Device) -> list[int]:
    return read("nvmlDeviceGetAutoBoostedClocksEnabled", handle)


def nvmlDeviceSetAutoBoostedClocksEnabled(handle: Device, enabled: int) -> None:
    call("nvmlDeviceSetAutoBoostedClocksEnabled", handle, enabled)


def nvmlDeviceSetDefaultAutoBoostedClocksEnabled(handle: Device, enabled: int, flags: int) -> None:
    call("nvmlDeviceSetDefaultAutoBoostedClocksEnabled", handle, enabled, flags)


def nvmlDeviceSetGpuLockedClocks(handle: Device, minGpuClockMHz: int, maxGpuClockMHz: int) -> None:
    call("nvmlDeviceSetGpuLockedClocks", handle, minGpuClockMHz, maxGpuClockMHz)


def nvmlDeviceResetGpuLockedClocks(handle: Device) -> None:
    call("nvmlDeviceResetGpuLockedClocks", handle)


def nvmlDeviceSetMemoryLockedClocks(
    handle: Device, minMemClockMHz: int, maxMemClockMHz: int
) -> None:
    call("nvmlDeviceSetMemoryLockedClocks", handle, minMemClockMHz, maxMemClockMHz)


def nvmlDeviceResetMemoryLockedClocks(handle: Device) -> None:
    call("nvmlDeviceResetMemoryLockedClocks", handle)


def nvmlDeviceSetApplicationsClocks(
    handle: Device, maxMemClockMHz: int, maxGraphicsClockMHz: int
) -> None:
    call("nvmlDeviceSetApplicationsClocks", handle, maxMemClockMHz, maxGraphicsClockMHz)


def nvmlDeviceResetApplicationsClocks(handle: Device) -> None:
    call("nvmlDeviceResetApplicationsClocks", handle)


def nvmlDeviceGetSupportedClocksThrottleReasons(handle: Device) -> int:
    return read("nvmlDeviceGetSupportedClocksThrottleReasons", handle)


def nvmlDeviceGetSupportedClocksEventReasons(handle: Device) -> int:
    return read("nvmlDeviceGetSupportedClocksEventReasons", handle)


def nvmlDeviceGetCurrentClocksThrottleReasons(handle: Device) -> int:
    return read("nvmlDeviceGetCurrentClocksThrottleReasons", handle)


def nvmlDeviceGetCurrentClocksEventReasons(handle: Device) -> int:
    return read("nvmlDeviceGetCurrentClocksEventReasons", handle)


def nvmlDeviceGetViolationStatus(device: Device, perfPolicyType: int) -> c_nvmlViolationTime_t:
    return fill("nvmlDeviceGetViolationStatus", device, perfPolicyType, c_nvmlViolationTime_t())


def nvmlDeviceGetAdaptiveClockInfoStatus(device: Device) -> int:
    return read("nvmlDeviceGetAdaptiveClockInfoStatus", device)


def nvmlDeviceGetGpcClkVfOffset(device: Device) -> int:
    return read("nvmlDeviceGetGpcClkVfOffset", device)


def nvmlDeviceSetGpcClkVfOffset(device: Device, offset: int) -> int:
    return call("nvmlDeviceSetGpcClkVfOffset", device, offset)


def nvmlDeviceGetMemClkVfOffset(device: Device) -> int:
    return read("nvmlDeviceGetMemClkVfOffset", device)


def nvmlDeviceSetMemClkVfOffset(device: Device, offset: int) -> int:
    return call("nvmlDeviceSetMemClkVfOffset", device, offset)


def nvmlDeviceGetPerformanceModes(handle: Device) -> str:
    modes = c_nvmlDevicePerfModes_v1_t(h.nvmlDevicePerfModes_v1)
    return fill("nvmlDeviceGetPerformanceModes", handle, modes).str


def nvmlDeviceGetCurrentClockFreqs(handle: Device) -> str:
    clocks = c_nvmlDeviceCurrentClockFreqs_v1_t(h.nvmlDeviceCurrentClockFreqs_v1)
    return fill("nvmlDeviceGetCurrentClockFreqs", handle, clocks).str


def nvmlDeviceGetSupportedMemoryClocks(handle: Device) -> list[int]:
    return list_of(c_uint, "nvmlDeviceGetSupportedMemoryClocks", handle)


def nvmlDeviceGetSupportedGraphicsClocks(handle: Device, memoryClockMHz: int) -> list[int]:
    return list_of(c_uint, "nvmlDeviceGetSupportedGraphicsClocks", handle, memoryClockMHz)


def nvmlDeviceGetSupportedPerformanceStates(device: Device) -> list[int]:
    states = array(c_uint, h.NVML_MAX_GPU_PERF_PSTATES)
    call("nvmlDeviceGetSupportedPerformanceStates", device, states, sizeof(states))
    return [state for state in states if state != h.NVML_PSTATE_UNKNOWN]


def nvmlDeviceGetClkMonStatus(handle: Device, c_clkMonInfo: Any = None) -> Any:
    made = outputs("nvmlDeviceGetClkMonStatus", (handle,), (nvmlClkMonStatus_t, c_clkMonInfo))
    return made[0] if made else h.NVML_SUCCESS


def nvmlDeviceGetMinMaxClockOfPState(
    device: Device, clockType: int, pstate: int, minClockMHz: Any = None, maxClockMHz: Any = None
) -> Any:
    name = "nvmlDeviceGetMinMaxClockOfPState"
    return numbers(name, (device, clockType, pstate), c_uint, tuple, minClockMHz, maxClockMHz)


def nvmlDeviceGetGpcClkMinMaxVfOffset(
    device: Device, minOffset: Any = None, maxOffset: Any = None
) -> Any:
    return numbers(
        "nvmlDeviceGetGpcClkMinMaxVfOffset", (device,), c_int, tuple, minOffset, maxOffset
    )


def nvmlDeviceGetMemClkMinMaxVfOffset(
    device: Device, minOffset: Any = None, maxOffset: Any = None
) -> Any:
    return numbers(
        "nvmlDeviceGetMemClkMinMaxVfOffset", (device,), c_int, tuple, minOffset, maxOffset
    )


def nvmlDeviceGetClockOffsets(device: Device, info: Any) -> int:
    """As in nvidia-ml-py, a failure goes unreported."""
    attempt("nvmlDeviceGetClockOffsets", device, info)
    return h.NVML_SUCCESS


def nvmlDeviceSetClockOffsets(device: Device, info: Any) -> int:
    """As in nvidia-ml-py, a failure goes unreported."""
    attempt("nvmlDeviceSetClockOffsets", device, info)
    return h.NVML_SUCCESS
