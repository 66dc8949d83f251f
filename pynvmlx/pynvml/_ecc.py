"""Memory errors."""

from __future__ import annotations

from ctypes import POINTER, Structure, c_uint, c_ulonglong

from pynvmlx.pynvml import _header as h
from pynvmlx.pynvml._buffers import array, list_of, listed
from pynvmlx.pynvml._calls import NO_BUFFER, attempt, call, fill, read
from pynvmlx.pynvml._constants import nvmlUnrepairableMemory_v1
from pynvmlx.pynvml._structure import Device, Versioned, _PrintableStructure, fields, referent

TYPE_CHECKING = False  # The typing module is slow to import.
if TYPE_CHECKING:
    from typing import Any


class c_nvmlEccErrorCounts_t(_PrintableStructure):
    _fields_ = fields((c_ulonglong, "l1Cache l2Cache deviceMemory registerFile"))


class c_nvmlRepairStatus_t(Versioned, _PrintableStructure):
    _fields_ = fields((c_uint, "version bChannelRepairPending bTpcRepairPending"))
    _version_ = h.nvmlRepairStatus_v1


class c_nvmlUnrepairableMemory_v1_t(Versioned, _PrintableStructure):
    _fields_ = fields((c_uint, "version unrepairableMemory"))
    _version_ = nvmlUnrepairableMemory_v1


class c_nvmlRowRemapperHistogramValues(Structure):
    _fields_ = fields((c_uint, "max high partial low none"))


class c_nvmlEccSramErrorStatus_v1_t(Versioned, _PrintableStructure):
    _fields_ = fields(
        (c_uint, "version"),
        (c_ulonglong, "aggregateUncParity aggregateUncSecDed aggregateCor volatileUncParity"),
        (c_ulonglong, "volatileUncSecDed volatileCor aggregateUncBucketL2 aggregateUncBucketSm"),
        (c_ulonglong, "aggregateUncBucketPcie aggregateUncBucketMcu aggregateUncBucketOther"),
        (c_uint, "bThresholdExceeded"),
    )
    _version_ = h.nvmlEccSramErrorStatus_v1


class c_nvmlEccSramUniqueUncorrectedErrorEntry_v1_t(_PrintableStructure):
    _fields_ = fields((c_uint, "unit location sublocation extlocation address isParity count"))


class c_nvmlEccSramUniqueUncorrectedErrorCounts_v1_t(Versioned, _PrintableStructure):
    _fields_ = fields(
        (c_uint, "version entryCount"),
        (POINTER(c_nvmlEccSramUniqueUncorrectedErrorEntry_v1_t), "entries"),
    )
    _version_ = h.nvmlEccSramUniqueUncorrectedErrorCounts_v1


class c_nvmlRemappedRowsInfo_v2_t(_PrintableStructure):
    _fields_ = fields(
        (c_uint, "corrActiveRemaps corrInactiveRemaps uncActiveRemaps uncInactiveRemaps"),
        (c_uint, "bPending bfailureOccurred"),
    )


class c_nvmlEccBankRemapperHistogram_v1_t(_PrintableStructure):
    _fields_ = fields((c_uint, "maxSpareGroupCount noSpareGroupCount"))


class c_nvmlEccBankRemapperStatus_v1_t(_PrintableStructure):
    _fields_ = fields(
        (c_uint, "activeRemappings inactiveRemappings bPending"),
        (c_nvmlEccBankRemapperHistogram_v1_t, "histogram"),
    )


def nvmlDeviceGetEccMode(handle: Device) -> list[int]:
    return read("nvmlDeviceGetEccMode", handle)


def nvmlDeviceGetTotalEccErrors(handle: Device, errorType: int, counterType: int) -> int:
    return read("nvmlDeviceGetTotalEccErrors", handle, errorType, counterType)


def nvmlDeviceGetDetailedEccErrors(
    handle: Device, errorType: int, counterType: int
) -> c_nvmlEccErrorCounts_t:
    return fill(
        "nvmlDeviceGetDetailedEccErrors", handle, errorType, counterType, c_nvmlEccErrorCounts_t()
    )


def nvmlDeviceGetMemoryErrorCounter(
    handle: Device, errorType: int, counterType: int, locationType: int
) -> int:
    return read("nvmlDeviceGetMemoryErrorCounter", handle, errorType, counterType, locationType)


def nvmlDeviceSetEccMode(handle: Device, mode: int) -> None:
    call("nvmlDeviceSetEccMode", handle, mode)


def nvmlDeviceClearEccErrorCounts(handle: Device, counterType: int) -> None:
    call("nvmlDeviceClearEccErrorCounts", handle, counterType)


def nvmlDeviceGetRetiredPagesPendingStatus(device: Device) -> int:
    return read("nvmlDeviceGetRetiredPagesPendingStatus", device)


def nvmlDeviceGetRemappedRows(device: Device) -> tuple[int, ...]:
    return tuple(read("nvmlDeviceGetRemappedRows", device))


def nvmlDeviceGetRowRemapperHistogram(device: Device) -> c_nvmlRowRemapperHistogramValues:
    return fill("nvmlDeviceGetRowRemapperHistogram", device, c_nvmlRowRemapperHistogramValues())


def nvmlDeviceGetSramEccErrorStatus(device: Device, status: Any) -> int:
    return call("nvmlDeviceGetSramEccErrorStatus", device, status)


def nvmlDeviceGetRemappedRows_v2(device: Device, info: Any) -> int:
    return call("nvmlDeviceGetRemappedRows_v2", device, info)


def nvmlDeviceGetBankRemapperStatus_v1(device: Device, status: Any) -> int:
    return call("nvmlDeviceGetBankRemapperStatus_v1", device, status)


def nvmlDeviceGetCurrentEccMode(handle: Device) -> int:
    return nvmlDeviceGetEccMode(handle)[0]


def nvmlDeviceGetPendingEccMode(handle: Device) -> int:
    return nvmlDeviceGetEccMode(handle)[1]


def nvmlDeviceGetDefaultEccMode(handle: Device) -> list[int]:
    return [read("nvmlDeviceGetDefaultEccMode", handle)]


def nvmlDeviceGetRetiredPages(device: Device, sourceFilter: int) -> list[int]:
    return list_of(c_ulonglong, "nvmlDeviceGetRetiredPages", device, sourceFilter)


def nvmlDeviceGetRetiredPages_v2(device: Device, sourceFilter: int) -> list[dict[str, int]]:
    times: Any = ()

    def query(count: c_uint, items: Any) -> int:
        nonlocal times
        times = array(c_ulonglong, count.value) if count.value else NO_BUFFER
        return attempt("nvmlDeviceGetRetiredPages_v2", device, sourceFilter, count, items, times)

    addresses = listed(c_ulonglong, query)
    return [{"address": address, "timestamp": times[n]} for n, address in enumerate(addresses)]


def nvmlDeviceGetRepairStatus(device: Device) -> list[int]:
    repairs = fill("nvmlDeviceGetRepairStatus", device, c_nvmlRepairStatus_t())
    return [repairs.bChannelRepairPending, repairs.bTpcRepairPending]


def nvmlDeviceGetSramUniqueUncorrectedEccErrorCounts(device: Device, counts: Any) -> int:
    request = referent(counts, c_nvmlEccSramUniqueUncorrectedErrorCounts_v1_t)
    return call("nvmlDeviceGetSramUniqueUncorrectedEccErrorCounts", device, request)


def nvmlDeviceGetUnrepairableMemoryFlag_v1(device: Device) -> int:
    memory = c_nvmlUnrepairableMemory_v1_t()
    return fill("nvmlDeviceGetUnrepairableMemoryFlag_v1", device, memory).unrepairableMemory
