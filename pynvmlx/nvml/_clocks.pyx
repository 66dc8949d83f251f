"""Clocks, and what holds them down."""

from pynvmlx.nvml._api cimport api, check, get_clocks_event_reasons
from pynvmlx.nvml._base cimport Device


cdef extern from "drivers/nvml_api.h":
    ctypedef enum nvmlClockType_t:
        pass

    ctypedef enum nvmlPstates_t:
        NVML_PSTATE_UNKNOWN

__all__ = ["deviceGetClockInfo", "deviceGetCurrentClocksEventReasons", "deviceGetPerformanceState"]


def deviceGetClockInfo(Device device not None, unsigned int type) -> int:
    """The present speed of a CLOCK_*, in MHz (nvmlDeviceGetClockInfo)."""
    cdef unsigned int megahertz = 0
    with nogil:
        status = api.DeviceGetClockInfo(device.handle, <nvmlClockType_t>type, &megahertz)
    check(status, "nvmlDeviceGetClockInfo")
    return megahertz


def deviceGetPerformanceState(Device device not None) -> int:
    """From 0, the fastest, to 15; or PSTATE_UNKNOWN (nvmlDeviceGetPerformanceState)."""
    cdef nvmlPstates_t state = NVML_PSTATE_UNKNOWN
    with nogil:
        status = api.DeviceGetPerformanceState(device.handle, &state)
    check(status, "nvmlDeviceGetPerformanceState")
    return <int>state


def deviceGetCurrentClocksEventReasons(Device device not None) -> int:
    """A mask of CLOCKS_EVENT_REASON_* bits (nvmlDeviceGetCurrentClocksEventReasons)."""
    cdef unsigned long long reasons = 0
    with nogil:
        status = get_clocks_event_reasons(device.handle, &reasons)
    check(status, "nvmlDeviceGetCurrentClocksEventReasons")
    return reasons
