"""Events."""

from __future__ import annotations

from ctypes import POINTER, Array, c_char, c_ubyte, c_uint, c_ulonglong, c_ushort, c_void_p

from pynvmlx.pynvml import _header as h
from pynvmlx.pynvml._calls import attempt, call, fill, fitted, read
from pynvmlx.pynvml._errors import NVMLError
from pynvmlx.pynvml._structure import (
    Device,
    EventSet,
    SystemEventSet,
    Versioned,
    _PrintableStructure,
    c_nvmlDevice_t,
    c_nvmlSystemEventSet_t,
    fields,
    forget,
    referent,
)

TYPE_CHECKING = False  # The typing module is slow to import.
if TYPE_CHECKING:
    from typing import Any


class c_nvmlGpuOperationalEventConfig_v1_t(_PrintableStructure):
    _fields_ = fields(
        (c_char * h.NVML_DEVICE_UUID_V2_BUFFER_SIZE, "uuid"), (c_uint, "minLogLevel minSeverity")
    )


class c_nvmlEventData_t(_PrintableStructure):
    _fields_ = fields(
        (c_nvmlDevice_t, "device"),
        (c_ulonglong, "eventType eventData"),
        (c_uint, "gpuInstanceId computeInstanceId"),
    )
    _fmt_ = {"eventType": "0x%08X"}


class c_nvmlEventSetWait_v3_t(_PrintableStructure):
    _fields_ = fields(
        (c_uint, "timeoutMs dataType"),
        (c_char * h.NVML_DEVICE_UUID_V2_BUFFER_SIZE, "uuid"),
        (c_char * 16, "sourceModule"),
        (c_ulonglong, "eventType eventData groupCursor instanceId timestampUsec traceId"),
        (c_uint, "gpuInstanceId computeInstanceId severity categoryId moduleEventCode"),
        (c_uint, "scope originator moduleInstance chipletId logLevel attributes"),
        (c_uint, "groupCperSize groupAttributes"),
        (c_ubyte, "groupSize groupIndex"),
    )
    _fmt_ = {"eventType": "0x%08X"}


class c_nvmlEventSetGetContextCount_v1_t(_PrintableStructure):
    _fields_ = fields((c_uint, "count"))


class c_nvmlEventSetGetContextInfo_v1_t(_PrintableStructure):
    _fields_ = fields(
        (c_uint, "index nvmlGpuOperationalEventContextType sourceEventContextType dataSize"),
        (c_ushort, "dataFormatVersion"),
    )


class c_nvmlEventSetGetContextData_v1_t(_PrintableStructure):
    _fields_ = fields((c_void_p, "data"), (c_uint, "index dataSize"))


class c_nvmlEventSetGetGpuOperationalEventContextLegacyXid_v1_t(_PrintableStructure):
    _fields_ = fields((c_uint, "index xidCode"))


class c_nvmlSystemEventSetCreateRequest_v1_t(Versioned, _PrintableStructure):
    _fields_ = fields((c_uint, "version"), (c_nvmlSystemEventSet_t, "set"))
    _version_ = h.nvmlSystemEventSetCreateRequest_v1


class c_nvmlSystemEventSetFreeRequest_v1_t(Versioned, _PrintableStructure):
    _fields_ = fields((c_uint, "version"), (c_nvmlSystemEventSet_t, "set"))
    _version_ = h.nvmlSystemEventSetFreeRequest_v1


class c_nvmlSystemRegisterEventRequest_v1_t(Versioned, _PrintableStructure):
    _fields_ = fields(
        (c_uint, "version"), (c_ulonglong, "eventTypes"), (c_nvmlSystemEventSet_t, "set")
    )
    _version_ = h.nvmlSystemRegisterEventRequest_v1


class c_nvmlSystemEventData_v1_t(_PrintableStructure):
    _fields_ = fields((c_ulonglong, "eventType"), (c_uint, "gpuId"))
    _fmt_ = {"eventType": "0x%08X"}


class c_nvmlSystemEventSetWaitRequest_v1_t(Versioned, _PrintableStructure):
    _fields_ = fields(
        (c_uint, "version timeoutms"),
        (c_nvmlSystemEventSet_t, "set"),
        (POINTER(c_nvmlSystemEventData_v1_t), "data"),
        (c_uint, "dataSize numEvent"),
    )
    _version_ = h.nvmlSystemEventSetWaitRequest_v1


def nvmlEventSetCreate() -> EventSet:
    return read("nvmlEventSetCreate")


def nvmlDeviceRegisterEvents(handle: Device, eventTypes: int, eventSet: EventSet) -> None:
    call("nvmlDeviceRegisterEvents", handle, eventTypes, eventSet)


def nvmlDeviceGetSupportedEventTypes(handle: Device) -> int:
    return read("nvmlDeviceGetSupportedEventTypes", handle)


def nvmlEventSetRegisterGpuOperationalEvents_v1(eventSet: EventSet, config: Any) -> None:
    call("nvmlEventSetRegisterGpuOperationalEvents_v1", eventSet, config)


def nvmlEventSetWait_v3(eventSet: EventSet, params: Any) -> None:
    call("nvmlEventSetWait_v3", eventSet, params)


def nvmlEventSetGetContextCount_v1(eventSet: EventSet, params: Any) -> None:
    call("nvmlEventSetGetContextCount_v1", eventSet, params)


def nvmlEventSetGetContextInfo_v1(eventSet: EventSet, params: Any) -> None:
    call("nvmlEventSetGetContextInfo_v1", eventSet, params)


def nvmlEventSetGetGpuOperationalEventContextLegacyXid_v1(eventSet: EventSet, params: Any) -> None:
    call("nvmlEventSetGetGpuOperationalEventContextLegacyXid_v1", eventSet, params)


def nvmlEventSetFree(eventSet: EventSet) -> None:
    call("nvmlEventSetFree", eventSet)
    forget(eventSet)


def nvmlEventSetWait_v2(eventSet: EventSet, timeoutms: int) -> c_nvmlEventData_t:
    data = c_nvmlEventData_t()
    call("nvmlEventSetWait_v2", eventSet, data, timeoutms)
    return data


def nvmlEventSetWait(eventSet: EventSet, timeoutms: int) -> c_nvmlEventData_t:
    return nvmlEventSetWait_v2(eventSet, timeoutms)


def nvmlEventSetGetContextData_v1(eventSet: EventSet, params: Any) -> None:
    request = referent(params, c_nvmlEventSetGetContextData_v1_t)
    call("nvmlEventSetGetContextData_v1", eventSet, request)


def _request(kind: Any, version: int, **values: Any) -> Any:
    request = kind()
    if version != request.version:
        raise NVMLError(h.NVML_ERROR_ARGUMENT_VERSION_MISMATCH)
    for name, value in values.items():
        if isinstance(value, tuple):  # ctypes would build a pointer from it.
            raise TypeError(f"{name} cannot be a tuple")
        setattr(request, name, value)
    if "set" in values and not request.set:
        raise NVMLError(h.NVML_ERROR_INVALID_ARGUMENT)
    return request


def nvmlSystemEventSetCreate(version: int) -> SystemEventSet:
    request = _request(c_nvmlSystemEventSetCreateRequest_v1_t, version)
    return fill("nvmlSystemEventSetCreate", request).set


def nvmlSystemEventSetFree(version: int, setHandle: SystemEventSet) -> None:
    request = _request(c_nvmlSystemEventSetFreeRequest_v1_t, version, set=setHandle)
    call("nvmlSystemEventSetFree", request)
    forget(setHandle)


def nvmlSystemRegisterEvents(version: int, eventTypes: int, setHandle: SystemEventSet) -> None:
    kind = c_nvmlSystemRegisterEventRequest_v1_t
    call(
        "nvmlSystemRegisterEvents",
        _request(kind, version, eventTypes=fitted(eventTypes, 8), set=setHandle),
    )


def nvmlSystemEventSetWait(
    version: int, setHandle: SystemEventSet, timeoutMs: int, eventData: Any, eventDataSize: int
) -> list[dict[str, int]]:
    kind = c_nvmlSystemEventSetWaitRequest_v1_t
    request = _request(
        kind,
        version,
        set=setHandle,
        timeoutms=fitted(timeoutMs),
        data=eventData,
        dataSize=fitted(eventDataSize),
    )
    if not request.data or (isinstance(eventData, Array) and request.dataSize > len(eventData)):
        raise NVMLError(h.NVML_ERROR_INVALID_ARGUMENT)
    status = attempt("nvmlSystemEventSetWait", request)
    if status not in (h.NVML_SUCCESS, h.NVML_ERROR_TIMEOUT):
        raise NVMLError(status)
    events = [] if status else eventData[: request.numEvent]
    return [{"eventType": event.eventType, "gpuId": event.gpuId} for event in events]
