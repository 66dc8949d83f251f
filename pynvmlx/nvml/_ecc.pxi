# Memory errors, and the pages, rows and banks that were retired because of them.

cdef extern from "drivers/nvml_api.h":
    enum:
        nvmlEccSramErrorStatus_v1
        nvmlEccSramUniqueUncorrectedErrorCounts_v1
        nvmlRepairStatus_v1

    ctypedef struct nvmlEccErrorCounts_t:
        unsigned long long l1Cache, l2Cache, deviceMemory, registerFile

    ctypedef struct nvmlEccSramErrorStatus_t:
        unsigned long long aggregateUncParity, aggregateUncSecDed, aggregateCor
        unsigned long long volatileUncParity, volatileUncSecDed, volatileCor
        unsigned long long aggregateUncBucketL2, aggregateUncBucketSm, aggregateUncBucketPcie
        unsigned long long aggregateUncBucketMcu, aggregateUncBucketOther
        unsigned int bThresholdExceeded

    ctypedef struct nvmlEccSramUniqueUncorrectedErrorEntry_v1_t:
        pass

    ctypedef struct nvmlEccSramUniqueUncorrectedErrorCounts_t:
        unsigned int entryCount
        nvmlEccSramUniqueUncorrectedErrorEntry_v1_t* entries

    ctypedef struct nvmlRemappedRowsInfo_v2_t:
        unsigned int corrActiveRemaps, corrInactiveRemaps, uncActiveRemaps, uncInactiveRemaps
        unsigned int bPending, bFailureOccurred

    ctypedef struct nvmlRowRemapperHistogramValues_t:
        unsigned int max, high, partial, low, none

    ctypedef struct nvmlEccBankRemapperStatus_v1_t:
        unsigned int activeRemappings, inactiveRemappings, bPending
        unsigned int maxSpareGroupCount "histogram.maxSpareGroupCount"
        unsigned int noSpareGroupCount "histogram.noSpareGroupCount"

    ctypedef struct nvmlRepairStatus_t:
        unsigned int bChannelRepairPending, bTpcRepairPending

    ctypedef struct nvmlUnrepairableMemoryStatus_v1_t:
        unsigned int bUnrepairableMemory


class EccErrorCounts(Result):
    """Counts of ECC errors by location (nvmlEccErrorCounts_t)."""


class EccSramErrorStatus(Result):
    """Counts of SRAM ECC errors (nvmlEccSramErrorStatus_t)."""


class RemappedRowsInfo(Result):
    """Counts of remapped rows, those in use apart from the rest (nvmlRemappedRowsInfo_v2_t)."""


class RowRemapperHistogram(Result):
    """Counts of banks by how many spare rows they have left (nvmlRowRemapperHistogramValues_t)."""


class BankRemapperStatus(Result):
    """Counts of remapped banks, and of groups by their spares (nvmlEccBankRemapperStatus_v1_t)."""


def deviceGetEccMode(Device device not None) -> tuple[int, int]:
    """The FEATURE_* of error correction now, and after the next reset (nvmlDeviceGetEccMode)."""
    return read(api.DeviceGetEccMode, device.handle)


def deviceGetCurrentEccMode(Device device not None) -> int:
    """The FEATURE_* of error correction now (nvmlDeviceGetEccMode)."""
    return deviceGetEccMode(device)[0]


def deviceGetPendingEccMode(Device device not None) -> int:
    """The FEATURE_* of error correction after the next reset (nvmlDeviceGetEccMode)."""
    return deviceGetEccMode(device)[1]


def deviceGetDefaultEccMode(Device device not None) -> int:
    """The FEATURE_* of error correction that the GPU came with (nvmlDeviceGetDefaultEccMode)."""
    return read(api.DeviceGetDefaultEccMode, device.handle)


def deviceSetEccMode(Device device not None, ecc) -> None:
    """Switch error correction with a FEATURE_*, from the next reset on (nvmlDeviceSetEccMode)."""
    call(api.DeviceSetEccMode, device.handle, uint(ecc))


def deviceGetTotalEccErrors(Device device not None, errorType, counterType) -> int:
    """The count of a MEMORY_ERROR_TYPE_*, VOLATILE_ECC or AGGREGATE_ECC
    (nvmlDeviceGetTotalEccErrors).
    """
    return read(api.DeviceGetTotalEccErrors, device.handle, uint(errorType), uint(counterType))


def deviceGetMemoryErrorCounter(
    Device device not None, errorType, counterType, locationType
) -> int:
    """The count of ECC errors in one MEMORY_LOCATION_* (nvmlDeviceGetMemoryErrorCounter)."""
    return read(
        api.DeviceGetMemoryErrorCounter, device.handle,
        uint(errorType), uint(counterType), uint(locationType),
    )


def deviceGetDetailedEccErrors(Device device not None, errorType, counterType) -> EccErrorCounts:
    """The counts of ECC errors in L1, L2, device memory and the register file
    (nvmlDeviceGetDetailedEccErrors).
    """
    cdef nvmlEccErrorCounts_t counts
    zeroed(&counts)
    call(api.DeviceGetDetailedEccErrors, device.handle, uint(errorType), uint(counterType), &counts)
    return result(EccErrorCounts, counts)


def deviceClearEccErrorCounts(Device device not None, counterType) -> None:
    """Zero the VOLATILE_ECC or AGGREGATE_ECC counts (nvmlDeviceClearEccErrorCounts)."""
    call(api.DeviceClearEccErrorCounts, device.handle, uint(counterType))


def deviceGetSramEccErrorStatus(Device device not None) -> EccSramErrorStatus:
    """The counts of SRAM ECC errors (nvmlDeviceGetSramEccErrorStatus)."""
    cdef nvmlEccSramErrorStatus_t counts
    versioned(&counts, nvmlEccSramErrorStatus_v1)
    call(api.DeviceGetSramEccErrorStatus, device.handle, &counts)
    return result(EccSramErrorStatus, counts)


def deviceGetSramUniqueUncorrectedEccErrorCounts(Device device not None) -> Table:
    """Each SRAM location that has uncorrected errors
    (nvmlDeviceGetSramUniqueUncorrectedEccErrorCounts).

    An array of unit, location, sublocation, extlocation, address, isParity and count.
    """
    cdef nvmlEccSramUniqueUncorrectedErrorCounts_t request
    cdef List[nvmlEccSramUniqueUncorrectedErrorEntry_v1_t] places
    versioned(&request, nvmlEccSramUniqueUncorrectedErrorCounts_v1)
    places.fetch_through(
        &request.entryCount, &request.entries,
        api.DeviceGetSramUniqueUncorrectedEccErrorCounts, device.handle, &request,
    )
    layout = "u4:unit,location,sublocation,extlocation,address,isParity,count"
    return table(rows(places.found), layout)


def deviceGetRetiredPages(Device device not None, cause) -> Table:
    """The pages retired for a PAGE_RETIREMENT_CAUSE_* (nvmlDeviceGetRetiredPages).

    An array of the hardware's address, and the timestamp of its retirement.
    """
    cdef vector[RetiredPage] pages
    cdef unsigned int why = uint(cause)
    with nogil:
        status = get_retired_pages(<nvmlDevice_t>device.handle, why, &pages)
    checked(status, "nvmlDeviceGetRetiredPages")
    return table(rows(pages), "u8:address,timestamp")


def deviceGetRetiredPagesPendingStatus(Device device not None) -> int:
    """FEATURE_ENABLED if pages wait for a reset (nvmlDeviceGetRetiredPagesPendingStatus)."""
    return read(api.DeviceGetRetiredPagesPendingStatus, device.handle)


def deviceGetRemappedRows(Device device not None) -> tuple[int, int, int, int]:
    """Rows remapped for corrected and for uncorrected errors, whether more wait for a reset, and
    whether one ever failed (nvmlDeviceGetRemappedRows).
    """
    return read(api.DeviceGetRemappedRows, device.handle)


def deviceGetRemappedRowsInfo(Device device not None) -> RemappedRowsInfo:
    """The remapped rows, with the active ones counted separately (nvmlDeviceGetRemappedRows_v2)."""
    cdef nvmlRemappedRowsInfo_v2_t info
    call(api.DeviceGetRemappedRows_v2, device.handle, zeroed(&info))
    return result(RemappedRowsInfo, info)


def deviceGetRowRemapperHistogram(Device device not None) -> RowRemapperHistogram:
    """Banks with all, many, some, one or no spare rows left (nvmlDeviceGetRowRemapperHistogram).
    """
    cdef nvmlRowRemapperHistogramValues_t banks
    call(api.DeviceGetRowRemapperHistogram, device.handle, zeroed(&banks))
    return result(RowRemapperHistogram, banks)


def deviceGetBankRemapperStatus(Device device not None) -> BankRemapperStatus:
    """How many whole banks were remapped (nvmlDeviceGetBankRemapperStatus)."""
    cdef nvmlEccBankRemapperStatus_v1_t banks
    call(api.DeviceGetBankRemapperStatus_v1, device.handle, zeroed(&banks))
    return result(BankRemapperStatus, banks)


def deviceGetRepairStatus(Device device not None) -> tuple[int, int]:
    """Whether a memory channel, and a TPC, await repair (nvmlDeviceGetRepairStatus)."""
    cdef nvmlRepairStatus_t repairs
    call(api.DeviceGetRepairStatus, device.handle, versioned(&repairs, nvmlRepairStatus_v1))
    return repairs.bChannelRepairPending, repairs.bTpcRepairPending


def deviceGetUnrepairableMemoryFlag(Device device not None) -> bool:
    """Whether the memory has a fault that cannot be repaired (nvmlDeviceGetUnrepairableMemoryFlag).
    """
    cdef nvmlUnrepairableMemoryStatus_v1_t memory
    call(api.DeviceGetUnrepairableMemoryFlag_v1, device.handle, zeroed(&memory))
    return memory.bUnrepairableMemory != 0
