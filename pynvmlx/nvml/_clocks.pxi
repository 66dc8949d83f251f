# Clocks, and the reasons why they are throttled.

cdef extern from "drivers/nvml_api.h":
    enum:
        NVML_MAX_GPU_PERF_PSTATES
        NVML_PSTATE_UNKNOWN
        nvmlClockOffset_v1
        nvmlDeviceCurrentClockFreqs_v1
        nvmlDevicePerfModes_v1

    ctypedef struct nvmlClockOffset_t:
        unsigned int type, pstate
        int clockOffsetMHz, minClockOffsetMHz, maxClockOffsetMHz

    ctypedef struct nvmlDevicePerfModes_t:
        char* str

    ctypedef struct nvmlDeviceCurrentClockFreqs_t:
        char* str

    ctypedef struct nvmlViolationTime_t:
        unsigned long long referenceTime, violationTime

    ctypedef struct nvmlClkMonStatus_t:
        unsigned int bGlobalStatus, clkMonListSize
        char* clkMonList


class ClockOffset(Result):
    """The offset of a clock in one performance state, and its range, in MHz (nvmlClockOffset_t)."""


class ViolationTime(Result):
    """Nanoseconds of throttling so far, at a time in microseconds (nvmlViolationTime_t)."""


class ClkMonStatus(Result):
    """Whether any clock is faulty, and an array of clkApiDomain and clkDomainFaultMask
    (nvmlClkMonStatus_t).
    """


def deviceGetClockInfo(Device device not None, type) -> int:
    """The current frequency of a CLOCK_*, in MHz (nvmlDeviceGetClockInfo)."""
    return read(api.DeviceGetClockInfo, device.handle, uint(type))


def deviceGetMaxClockInfo(Device device not None, type) -> int:
    """The maximum frequency of a CLOCK_*, in MHz (nvmlDeviceGetMaxClockInfo)."""
    return read(api.DeviceGetMaxClockInfo, device.handle, uint(type))


def deviceGetClock(Device device not None, type, clockId) -> int:
    """One CLOCK_ID_* frequency of a CLOCK_*, in MHz (nvmlDeviceGetClock)."""
    return read(api.DeviceGetClock, device.handle, uint(type), uint(clockId))


def deviceGetMaxCustomerBoostClock(Device device not None, type) -> int:
    """The maximum boost frequency of a CLOCK_*, in MHz (nvmlDeviceGetMaxCustomerBoostClock)."""
    return read(api.DeviceGetMaxCustomerBoostClock, device.handle, uint(type))


def deviceGetCurrentClockFreqs(Device device not None) -> str:
    """The clocks now, as "name=value" pairs in MHz (nvmlDeviceGetCurrentClockFreqs)."""
    cdef nvmlDeviceCurrentClockFreqs_t clocks
    versioned(&clocks, nvmlDeviceCurrentClockFreqs_v1)
    call(api.DeviceGetCurrentClockFreqs, device.handle, &clocks)
    return to_text(clocks.str)


def deviceGetSupportedMemoryClocks(Device device not None) -> list[int]:
    """The supported memory clocks, in MHz (nvmlDeviceGetSupportedMemoryClocks)."""
    cdef List[unsigned int] clocks
    clocks.fetch(api.DeviceGetSupportedMemoryClocks, device.handle, clocks.count(), clocks.items())
    return clocks.found


def deviceGetSupportedGraphicsClocks(Device device not None, memoryClockMHz) -> list[int]:
    """The supported graphics clocks at a memory clock, in MHz
    (nvmlDeviceGetSupportedGraphicsClocks).
    """
    cdef List[unsigned int] clocks
    cdef unsigned int memory = uint(memoryClockMHz)
    clocks.fetch(
        api.DeviceGetSupportedGraphicsClocks, device.handle, memory, clocks.count(), clocks.items()
    )
    return clocks.found


def deviceGetAdaptiveClockInfoStatus(Device device not None) -> int:
    """An ADAPTIVE_CLOCKING_INFO_STATUS_* (nvmlDeviceGetAdaptiveClockInfoStatus)."""
    return read(api.DeviceGetAdaptiveClockInfoStatus, device.handle)


def deviceGetClkMonStatus(Device device not None) -> ClkMonStatus:
    """The faults that the GPU has found in its own clocks (nvmlDeviceGetClkMonStatus)."""
    cdef nvmlClkMonStatus_t status
    call(api.DeviceGetClkMonStatus, device.handle, zeroed(&status))
    faults = table(
        rows(status.clkMonList, status.clkMonListSize), "u4:clkApiDomain,clkDomainFaultMask",
    )
    return result(ClkMonStatus, {"bGlobalStatus": status.bGlobalStatus, "clkMonList": faults})


def deviceGetPerformanceState(Device device not None) -> int:
    """The performance state, from 0 (the fastest) to 15, or PSTATE_UNKNOWN
    (nvmlDeviceGetPerformanceState).
    """
    return read(api.DeviceGetPerformanceState, device.handle)


def deviceGetPowerState(Device device not None) -> int:
    """The performance state, by its old name (nvmlDeviceGetPowerState)."""
    return read(api.DeviceGetPowerState, device.handle)


def deviceGetSupportedPerformanceStates(Device device not None) -> list[int]:
    """The PSTATE_* that the GPU has (nvmlDeviceGetSupportedPerformanceStates)."""
    cdef unsigned int[NVML_MAX_GPU_PERF_PSTATES] states
    cdef int n
    for n in range(NVML_MAX_GPU_PERF_PSTATES):
        states[n] = NVML_PSTATE_UNKNOWN
    call(api.DeviceGetSupportedPerformanceStates, device.handle, &states[0], sizeof(states))
    return [state for state in states if state != NVML_PSTATE_UNKNOWN]


def deviceGetPerformanceModes(Device device not None) -> str:
    """The clocks of each state, as "name=value" pairs in MHz (nvmlDeviceGetPerformanceModes)."""
    cdef nvmlDevicePerfModes_t modes
    call(api.DeviceGetPerformanceModes, device.handle, versioned(&modes, nvmlDevicePerfModes_v1))
    return to_text(modes.str)


def deviceGetMinMaxClockOfPState(Device device not None, type, pstate) -> tuple[int, int]:
    """The range of a CLOCK_* in a PSTATE_*, in MHz (nvmlDeviceGetMinMaxClockOfPState)."""
    return read(api.DeviceGetMinMaxClockOfPState, device.handle, uint(type), uint(pstate))


def deviceGetCurrentClocksEventReasons(Device device not None) -> int:
    """A mask of CLOCKS_EVENT_REASON_* bits (nvmlDeviceGetCurrentClocksEventReasons)."""
    cdef unsigned long long reasons = 0
    with nogil:
        status = get_clocks_event_reasons(<nvmlDevice_t>device.handle, &reasons)
    checked(status, "nvmlDeviceGetCurrentClocksEventReasons")
    return reasons


def deviceGetSupportedClocksEventReasons(Device device not None) -> int:
    """The CLOCKS_EVENT_REASON_* bits that the GPU supports
    (nvmlDeviceGetSupportedClocksEventReasons).
    """
    if api.DeviceGetSupportedClocksEventReasons.exists():
        return read(api.DeviceGetSupportedClocksEventReasons, device.handle)
    return deviceGetSupportedClocksThrottleReasons(device)


def deviceGetCurrentClocksThrottleReasons(Device device not None) -> int:
    """The clock event reasons, by their old name (nvmlDeviceGetCurrentClocksThrottleReasons)."""
    return read(api.DeviceGetCurrentClocksThrottleReasons, device.handle)


def deviceGetSupportedClocksThrottleReasons(Device device not None) -> int:
    """The supported clock event reasons, by their old name
    (nvmlDeviceGetSupportedClocksThrottleReasons).
    """
    return read(api.DeviceGetSupportedClocksThrottleReasons, device.handle)


def deviceGetViolationStatus(Device device not None, perfPolicyType) -> ViolationTime:
    """For how many nanoseconds a PERF_POLICY_* has throttled the GPU
    (nvmlDeviceGetViolationStatus).
    """
    cdef nvmlViolationTime_t times
    call(api.DeviceGetViolationStatus, device.handle, uint(perfPolicyType), zeroed(&times))
    return result(ViolationTime, times)


def deviceSetGpuLockedClocks(Device device not None, minGpuClockMHz, maxGpuClockMHz) -> None:
    """Lock the graphics clock to a range in MHz (nvmlDeviceSetGpuLockedClocks)."""
    call(api.DeviceSetGpuLockedClocks, device.handle, uint(minGpuClockMHz), uint(maxGpuClockMHz))


def deviceResetGpuLockedClocks(Device device not None) -> None:
    """Unlock the graphics clock (nvmlDeviceResetGpuLockedClocks)."""
    call(api.DeviceResetGpuLockedClocks, device.handle)


def deviceSetMemoryLockedClocks(Device device not None, minMemClockMHz, maxMemClockMHz) -> None:
    """Lock the memory clock to a range in MHz (nvmlDeviceSetMemoryLockedClocks)."""
    call(api.DeviceSetMemoryLockedClocks, device.handle, uint(minMemClockMHz), uint(maxMemClockMHz))


def deviceResetMemoryLockedClocks(Device device not None) -> None:
    """Unlock the memory clock (nvmlDeviceResetMemoryLockedClocks)."""
    call(api.DeviceResetMemoryLockedClocks, device.handle)


def deviceGetApplicationsClock(Device device not None, type) -> int:
    """The application clock of a CLOCK_*, in MHz (nvmlDeviceGetApplicationsClock)."""
    return read(api.DeviceGetApplicationsClock, device.handle, uint(type))


def deviceGetDefaultApplicationsClock(Device device not None, type) -> int:
    """The default application clock of a CLOCK_*, in MHz (nvmlDeviceGetDefaultApplicationsClock).
    """
    return read(api.DeviceGetDefaultApplicationsClock, device.handle, uint(type))


def deviceSetApplicationsClocks(Device device not None, memClockMHz, graphicsClockMHz) -> None:
    """Set the application clocks, in MHz (nvmlDeviceSetApplicationsClocks)."""
    call(api.DeviceSetApplicationsClocks, device.handle, uint(memClockMHz), uint(graphicsClockMHz))


def deviceResetApplicationsClocks(Device device not None) -> None:
    """Reset the application clocks to their defaults (nvmlDeviceResetApplicationsClocks)."""
    call(api.DeviceResetApplicationsClocks, device.handle)


def deviceGetAutoBoostedClocksEnabled(Device device not None) -> tuple[int, int]:
    """The FEATURE_* of auto boost now, and by default (nvmlDeviceGetAutoBoostedClocksEnabled)."""
    return read(api.DeviceGetAutoBoostedClocksEnabled, device.handle)


def deviceSetAutoBoostedClocksEnabled(Device device not None, enabled) -> None:
    """Turn auto boost on or off with a FEATURE_* (nvmlDeviceSetAutoBoostedClocksEnabled)."""
    call(api.DeviceSetAutoBoostedClocksEnabled, device.handle, uint(enabled))


def deviceSetDefaultAutoBoostedClocksEnabled(Device device not None, enabled, flags=0) -> None:
    """Set the default of auto boost (nvmlDeviceSetDefaultAutoBoostedClocksEnabled)."""
    call(api.DeviceSetDefaultAutoBoostedClocksEnabled, device.handle, uint(enabled), uint(flags))


cdef nvmlClockOffset_t _offset_of(type, pstate) except *:
    cdef nvmlClockOffset_t offset
    versioned(&offset, nvmlClockOffset_v1)
    put(&offset.type, uint(type))
    put(&offset.pstate, uint(pstate))
    return offset


def deviceGetClockOffsets(Device device not None, type, pstate) -> ClockOffset:
    """The offset of a CLOCK_* in a PSTATE_*, in MHz (nvmlDeviceGetClockOffsets)."""
    cdef nvmlClockOffset_t offset = _offset_of(type, pstate)
    call(api.DeviceGetClockOffsets, device.handle, &offset)
    return result(ClockOffset, offset)


def deviceSetClockOffsets(Device device not None, type, pstate, clockOffsetMHz) -> None:
    """Set the offset of a CLOCK_* in a PSTATE_*, in MHz (nvmlDeviceSetClockOffsets)."""
    cdef nvmlClockOffset_t offset = _offset_of(type, pstate)
    offset.clockOffsetMHz = sint(clockOffsetMHz)
    call(api.DeviceSetClockOffsets, device.handle, &offset)


def deviceGetGpcClkVfOffset(Device device not None) -> int:
    """The offset of the graphics clock, in MHz (nvmlDeviceGetGpcClkVfOffset)."""
    return read(api.DeviceGetGpcClkVfOffset, device.handle)


def deviceGetGpcClkMinMaxVfOffset(Device device not None) -> tuple[int, int]:
    """The range of the graphics clock's offset, in MHz (nvmlDeviceGetGpcClkMinMaxVfOffset)."""
    return read(api.DeviceGetGpcClkMinMaxVfOffset, device.handle)


def deviceSetGpcClkVfOffset(Device device not None, offset) -> None:
    """Set the offset of the graphics clock, in MHz (nvmlDeviceSetGpcClkVfOffset)."""
    call(api.DeviceSetGpcClkVfOffset, device.handle, sint(offset))


def deviceGetMemClkVfOffset(Device device not None) -> int:
    """The offset of the memory clock, in MHz (nvmlDeviceGetMemClkVfOffset)."""
    return read(api.DeviceGetMemClkVfOffset, device.handle)


def deviceGetMemClkMinMaxVfOffset(Device device not None) -> tuple[int, int]:
    """The range of the memory clock's offset, in MHz (nvmlDeviceGetMemClkMinMaxVfOffset)."""
    return read(api.DeviceGetMemClkMinMaxVfOffset, device.handle)


def deviceSetMemClkVfOffset(Device device not None, offset) -> None:
    """Set the offset of the memory clock, in MHz (nvmlDeviceSetMemClkVfOffset)."""
    call(api.DeviceSetMemClkVfOffset, device.handle, sint(offset))
