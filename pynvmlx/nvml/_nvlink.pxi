# The NVLink links of a GPU: their state, their far ends and their counters.

cdef extern from "drivers/nvml_api.h":
    enum:
        NVML_NVLINK_TOTAL_SUPPORTED_BW_MODES
        nvmlNvLinkInfo_v1
        nvmlNvLinkInfo_v2
        nvmlNvlinkGetBwMode_v1
        nvmlNvlinkSetBwMode_v1
        nvmlNvlinkSupportedBwModes_v1

    ctypedef struct nvmlNvLinkUtilizationControl_t:
        unsigned int units, pktfilter

    ctypedef struct nvmlNvLinkPowerThres_t:
        unsigned int lowPwrThreshold

    ctypedef struct nvmlNvlinkSupportedBwModes_t:
        unsigned char* bwModes
        unsigned char totalBwModes

    ctypedef struct nvmlNvlinkGetBwMode_t:
        unsigned int bIsBest
        unsigned char bwMode

    ctypedef struct nvmlNvlinkSetBwMode_t:
        unsigned int bSetBest
        unsigned char bwMode

    ctypedef struct nvmlNvlinkSetBwModeAsync_v1_t:
        unsigned int bSetBest, bwMode, asyncPollTimeoutMs

    ctypedef struct nvmlNvlinkFirmwareInfo_t:
        char* firmwareVersion
        unsigned int numValidEntries

    ctypedef struct nvmlNvLinkInfo_v2_t:
        unsigned int isNvleEnabled
        nvmlNvlinkFirmwareInfo_t firmwareInfo

    ctypedef struct nvmlNvLinkInfo_v3_t:
        unsigned int isNvleEnabled, isNvleReady
        nvmlNvlinkFirmwareInfo_t firmwareInfo

    ctypedef struct nvmlNvlinkTelemetrySample_v1_t:
        unsigned int linkId, sampleType, sampleCount, nvmlReturn
        unsigned long long* samples

    ctypedef struct nvmlNvlinkTelemetrySamples_v1_t:
        unsigned int telemetryCount
        nvmlNvlinkTelemetrySample_v1_t* telemetrySamples


class NvLinkInfo(Result):
    """Whether the links are encrypted, and their firmware (nvmlNvLinkInfo_v3_t).

    `firmwareVersion` is an array of ucodeType, major, minor and subMinor. Where the driver cannot
    tell, that is empty and `isNvleReady` is None.
    """


def deviceGetNvLinkState(Device device not None, link) -> int:
    """FEATURE_ENABLED if a link is up (nvmlDeviceGetNvLinkState)."""
    return read(api.DeviceGetNvLinkState, device.handle, uint(link))


def deviceGetNvLinkVersion(Device device not None, link) -> int:
    """A link's NVLINK_VERSION_* (nvmlDeviceGetNvLinkVersion)."""
    return read(api.DeviceGetNvLinkVersion, device.handle, uint(link))


def deviceGetNvLinkCapability(Device device not None, link, capability) -> bool:
    """Whether a link has an NVLINK_CAP_* (nvmlDeviceGetNvLinkCapability)."""
    return read(api.DeviceGetNvLinkCapability, device.handle, uint(link), uint(capability)) != 0


def deviceGetNvLinkRemoteDeviceType(Device device not None, link) -> int:
    """The NVLINK_DEVICE_TYPE_* at a link's remote end (nvmlDeviceGetNvLinkRemoteDeviceType)."""
    return read(api.DeviceGetNvLinkRemoteDeviceType, device.handle, uint(link))


def deviceGetNvLinkRemotePciInfo(Device device not None, link) -> PciInfo:
    """The address of a link's remote end (nvmlDeviceGetNvLinkRemotePciInfo)."""
    cdef nvmlPciInfo_t pci
    call(api.DeviceGetNvLinkRemotePciInfo_v2, device.handle, uint(link), zeroed(&pci))
    return pci_info(&pci)


cdef object _link_info(is_enabled, is_ready, const nvmlNvlinkFirmwareInfo_t* firmware):
    versions = table(
        rows(firmware.firmwareVersion, firmware.numValidEntries),
        "u1:ucodeType u4:major,minor,subMinor",
    )
    fields = {"isNvleEnabled": is_enabled, "isNvleReady": is_ready, "firmwareVersion": versions}
    return result(NvLinkInfo, fields)


def deviceGetNvLinkInfo(Device device not None) -> NvLinkInfo:
    """Whether the links are encrypted, and their firmware (nvmlDeviceGetNvLinkInfo)."""
    cdef nvmlNvLinkInfo_v3_t new
    cdef nvmlNvLinkInfo_v2_t old
    if api.DeviceGetNvLinkInfo_v3.exists():
        call(api.DeviceGetNvLinkInfo_v3, device.handle, zeroed(&new))
        return _link_info(new.isNvleEnabled, new.isNvleReady, &new.firmwareInfo)
    status = attempt(api.DeviceGetNvLinkInfo, device.handle, versioned(&old, nvmlNvLinkInfo_v2))
    if status == NVML_ERROR_ARGUMENT_VERSION_MISMATCH:
        status = attempt(api.DeviceGetNvLinkInfo, device.handle, versioned(&old, nvmlNvLinkInfo_v1))
    checked(status, "nvmlDeviceGetNvLinkInfo")
    return _link_info(old.isNvleEnabled, None, &old.firmwareInfo)


def deviceGetNvLinkErrorCounter(Device device not None, link, counter) -> int:
    """A link's count of one NVLINK_ERROR_DL_* (nvmlDeviceGetNvLinkErrorCounter)."""
    return read(api.DeviceGetNvLinkErrorCounter, device.handle, uint(link), uint(counter))


def deviceResetNvLinkErrorCounters(Device device not None, link) -> None:
    """Zero a link's counts of errors (nvmlDeviceResetNvLinkErrorCounters)."""
    call(api.DeviceResetNvLinkErrorCounters, device.handle, uint(link))


def deviceGetNvLinkUtilizationCounter(Device device not None, link, counter) -> tuple[int, int]:
    """A link's received and sent counts, in the counter's own unit
    (nvmlDeviceGetNvLinkUtilizationCounter).
    """
    return read(api.DeviceGetNvLinkUtilizationCounter, device.handle, uint(link), uint(counter))


def deviceGetNvLinkUtilizationControl(Device device not None, link, counter) -> tuple[int, int]:
    """A counter's NVLINK_COUNTER_UNIT_*, and its mask of NVLINK_COUNTER_PKTFILTER_*
    (nvmlDeviceGetNvLinkUtilizationControl).
    """
    cdef nvmlNvLinkUtilizationControl_t control
    zeroed(&control)
    call(api.DeviceGetNvLinkUtilizationControl, device.handle, uint(link), uint(counter), &control)
    return control.units, control.pktfilter


def deviceSetNvLinkUtilizationControl(
    Device device not None, link, counter, units, pktfilter, reset
) -> None:
    """Set a counter's unit and packet filter, and with `reset` zero the counter
    (nvmlDeviceSetNvLinkUtilizationControl).
    """
    cdef nvmlNvLinkUtilizationControl_t control
    put(&control.units, uint(units))
    put(&control.pktfilter, uint(pktfilter))
    call(
        api.DeviceSetNvLinkUtilizationControl, device.handle,
        uint(link), uint(counter), &control, uint(reset),
    )


def deviceFreezeNvLinkUtilizationCounter(Device device not None, link, counter, freeze) -> None:
    """With FEATURE_ENABLED, halt a counter (nvmlDeviceFreezeNvLinkUtilizationCounter)."""
    call(
        api.DeviceFreezeNvLinkUtilizationCounter, device.handle,
        uint(link), uint(counter), uint(freeze),
    )


def deviceResetNvLinkUtilizationCounter(Device device not None, link, counter) -> None:
    """Zero a counter (nvmlDeviceResetNvLinkUtilizationCounter)."""
    call(api.DeviceResetNvLinkUtilizationCounter, device.handle, uint(link), uint(counter))


def deviceGetNvLinkTelemetrySamples(Device device not None, link, sampleType) -> Table:
    """A link's recent values of an NVLINK_TELEMETRY_SAMPLE_TYPE_*, 100 ms apart, as an array of
    value (nvmlDeviceGetNvLinkTelemetrySamples).
    """
    cdef nvmlNvlinkTelemetrySample_v1_t one
    cdef nvmlNvlinkTelemetrySamples_v1_t request
    cdef vector[unsigned long long] values
    zeroed(&one)
    one.linkId, one.sampleType = uint(link), uint(sampleType)
    request.telemetryCount, request.telemetrySamples = 1, &one
    for _ in range(2):  # The first call gets the count.
        values.resize(one.sampleCount)
        one.samples = values.data()
        call(api.DeviceGetNvLinkTelemetrySamples_v1, device.handle, &request)
        checked(one.nvmlReturn, "nvmlDeviceGetNvLinkTelemetrySamples")
    return table(rows(values, one.sampleCount), "u8:value")


def deviceSetNvLinkDeviceLowPowerThreshold(Device device not None, lowPwrThreshold) -> None:
    """How long links idle before they sleep, in units of FI_DEV_NVLINK_GET_POWER_THRESHOLD_UNITS
    (nvmlDeviceSetNvLinkDeviceLowPowerThreshold).
    """
    cdef nvmlNvLinkPowerThres_t threshold
    threshold.lowPwrThreshold = uint(lowPwrThreshold)
    call(api.DeviceSetNvLinkDeviceLowPowerThreshold, device.handle, &threshold)


def systemGetNvlinkBwMode() -> int:
    """The bandwidth mode of all links; 0 is full (nvmlSystemGetNvlinkBwMode)."""
    return read(api.SystemGetNvlinkBwMode)


def systemSetNvlinkBwMode(nvlinkBwMode) -> None:
    """Set the bandwidth mode of all links (nvmlSystemSetNvlinkBwMode)."""
    call(api.SystemSetNvlinkBwMode, uint(nvlinkBwMode))


def deviceGetNvlinkSupportedBwModes(Device device not None) -> list[int]:
    """The bandwidth modes that the GPU has (nvmlDeviceGetNvlinkSupportedBwModes)."""
    cdef nvmlNvlinkSupportedBwModes_t modes
    versioned(&modes, nvmlNvlinkSupportedBwModes_v1)
    call(api.DeviceGetNvlinkSupportedBwModes, device.handle, &modes)
    count = min(modes.totalBwModes, <int>NVML_NVLINK_TOTAL_SUPPORTED_BW_MODES)
    return list(modes.bwModes[:count])


def deviceGetNvlinkBwMode(Device device not None) -> tuple[int, bool]:
    """The GPU's bandwidth mode, and whether that is its best (nvmlDeviceGetNvlinkBwMode)."""
    cdef nvmlNvlinkGetBwMode_t mode
    call(api.DeviceGetNvlinkBwMode, device.handle, versioned(&mode, nvmlNvlinkGetBwMode_v1))
    return mode.bwMode, mode.bIsBest != 0


def deviceSetNvlinkBwMode(Device device not None, bwMode: int | None) -> None:
    """Set the GPU's bandwidth mode, or with None its best (nvmlDeviceSetNvlinkBwMode)."""
    cdef nvmlNvlinkSetBwMode_t mode
    versioned(&mode, nvmlNvlinkSetBwMode_v1)
    mode.bSetBest, mode.bwMode = bwMode is None, 0 if bwMode is None else uint8(bwMode)
    call(api.DeviceSetNvlinkBwMode, device.handle, &mode)


def deviceSetNvlinkBwModeAsync(Device device not None, bwMode: int | None) -> int:
    """Set the bandwidth mode without waiting. Returns the most milliseconds that it takes
    (nvmlDeviceSetNvlinkBwModeAsync).
    """
    cdef nvmlNvlinkSetBwModeAsync_v1_t mode
    zeroed(&mode)
    mode.bSetBest, mode.bwMode = bwMode is None, 0 if bwMode is None else uint(bwMode)
    call(api.DeviceSetNvlinkBwModeAsync_v1, device.handle, &mode)
    return mode.asyncPollTimeoutMs
