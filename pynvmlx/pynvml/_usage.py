"""Utilization, memory, fields, samples, the video engines and GPM."""

from __future__ import annotations

from ctypes import (
    Array,
    Structure,
    Union,
    c_char,
    c_char_p,
    c_double,
    c_int,
    c_longlong,
    c_ubyte,
    c_uint,
    c_ulonglong,
    c_ushort,
)

from pynvmlx.pynvml import _header as h
from pynvmlx.pynvml._buffers import array, list_of, outputs
from pynvmlx.pynvml._calls import call, fill, fitted, read
from pynvmlx.pynvml._errors import NVMLError
from pynvmlx.pynvml._structure import (
    Device,
    GpmSample,
    Versioned,
    _PrintableStructure,
    c_nvmlGpmSample_t,
    fields,
    forget,
    referent,
)

TYPE_CHECKING = False  # The typing module is slow to import.
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any


class c_nvmlMemory_t(_PrintableStructure):
    _fields_ = fields((c_ulonglong, "total free used"))
    _fmt_ = {"<default>": "%d B"}


class c_nvmlMemory_v2_t(_PrintableStructure):
    _fields_ = fields((c_uint, "version"), (c_ulonglong, "total reserved free used"))
    _fmt_ = {"<default>": "%d B"}


class c_nvmlBAR1Memory_t(_PrintableStructure):
    _fields_ = fields((c_ulonglong, "bar1Total bar1Free bar1Used"))
    _fmt_ = {"<default>": "%d B"}


class c_nvmlValue_t(Union):
    _fields_ = fields(
        (c_double, "dVal"),
        (c_uint, "uiVal"),
        (c_ulonglong, "ulVal ullVal"),
        (c_longlong, "sllVal"),
        (c_int, "siVal"),
        (c_ushort, "usVal"),
    )


class c_nvmlSample_t(_PrintableStructure):
    _fields_ = fields((c_ulonglong, "timeStamp"), (c_nvmlValue_t, "sampleValue"))


class c_nvmlFieldValue_t(_PrintableStructure):
    _fields_ = fields(
        (c_uint, "fieldId scopeId"),
        (c_longlong, "timestamp latencyUsec"),
        (c_uint, "valueType nvmlReturn"),
        (c_nvmlValue_t, "value"),
    )


class c_nvmlEncoderSession_t(_PrintableStructure):
    _fields_ = fields(
        (c_uint, "sessionId pid vgpuInstance codecType hResolution vResolution averageFps"),
        (c_uint, "encodeLatency"),
    )


class c_nvmlUUIDValue_t(Union):
    _fields_ = fields(
        (c_char * h.NVML_DEVICE_UUID_ASCII_LEN, "str"),
        (c_ubyte * h.NVML_DEVICE_UUID_BINARY_LEN, "bytes"),
    )


class c_nvmlDeviceAddressingMode_t(Versioned, _PrintableStructure):
    _fields_ = fields((c_uint, "version value"))
    _version_ = h.nvmlDeviceAddressingMode_v1


class c_nvmlFBCStats_t(Structure):
    _fields_ = fields((c_uint, "sessionsCount averageFPS averageLatency"))


class c_nvmlFBCSession_t(_PrintableStructure):
    _fields_ = fields(
        (c_uint, "sessionId pid vgpuInstance displayOrdinal sessionType sessionFlags"),
        (c_uint, "hMaxResolution vMaxResolution hResolution vResolution averageFPS"),
        (c_uint, "averageLatency"),
    )


class c_nvmlGpuDynamicPstatesUtilization_t(Structure):
    _fields_ = fields((c_uint, "bIsPresent percentage incThreshold decThreshold"))


class c_nvmlGpuDynamicPstatesInfo_t(Structure):
    _fields_ = fields(
        (c_uint, "flags"),
        (c_nvmlGpuDynamicPstatesUtilization_t * h.NVML_MAX_GPU_UTILIZATIONS, "utilization"),
    )


class c_metricInfo_t(Structure):
    _fields_ = fields((c_char_p, "shortName longName unit"))


class c_nvmlGpmMetric_t(_PrintableStructure):
    _fields_ = fields(
        (c_uint, "metricId nvmlReturn"), (c_double, "value"), (c_metricInfo_t, "metricInfo")
    )


class c_nvmlGpmMetricsGet_t(_PrintableStructure):
    _fields_ = fields(
        (c_uint, "version numMetrics"),
        (c_nvmlGpmSample_t, "sample1 sample2"),
        (c_nvmlGpmMetric_t * h.NVML_GPM_METRIC_MAX, "metrics"),
    )


class c_nvmlGpmSupport_t(_PrintableStructure):
    _fields_ = fields((c_uint, "version isSupportedDevice"))


class c_nvmlSetMemoryLimits_v1_t(_PrintableStructure):
    _fields_ = fields((c_char_p, "nameSpace"), (c_ulonglong, "softLimit hardLimit"))


class c_nvmlGetMemoryLimits_v1_t(_PrintableStructure):
    _fields_ = fields((c_char_p, "nameSpace"), (c_ulonglong, "softLimit hardLimit currentUsed"))


def nvmlDeviceGetBAR1MemoryInfo(handle: Device) -> c_nvmlBAR1Memory_t:
    return fill("nvmlDeviceGetBAR1MemoryInfo", handle, c_nvmlBAR1Memory_t())


def nvmlDeviceGetEncoderUtilization(handle: Device) -> list[int]:
    return read("nvmlDeviceGetEncoderUtilization", handle)


def nvmlDeviceGetDecoderUtilization(handle: Device) -> list[int]:
    return read("nvmlDeviceGetDecoderUtilization", handle)


def nvmlDeviceGetJpgUtilization(handle: Device) -> list[int]:
    return read("nvmlDeviceGetJpgUtilization", handle)


def nvmlDeviceGetOfaUtilization(handle: Device) -> list[int]:
    return read("nvmlDeviceGetOfaUtilization", handle)


def nvmlDeviceGetEncoderCapacity(handle: Device, encoderQueryType: int) -> int:
    return read("nvmlDeviceGetEncoderCapacity", handle, encoderQueryType)


def nvmlDeviceGetEncoderStats(handle: Device) -> tuple[int, ...]:
    return tuple(read("nvmlDeviceGetEncoderStats", handle))


def nvmlDeviceGetFBCStats(handle: Device) -> c_nvmlFBCStats_t:
    return fill("nvmlDeviceGetFBCStats", handle, c_nvmlFBCStats_t())


def nvmlDeviceGetMemoryBusWidth(device: Device) -> int:
    return read("nvmlDeviceGetMemoryBusWidth", device)


def nvmlGpmSampleAlloc() -> GpmSample:
    return read("nvmlGpmSampleAlloc")


def nvmlGpmSetStreamingEnabled(device: Device, state: int) -> int:
    return call("nvmlGpmSetStreamingEnabled", device, state)


def nvmlGpmQueryIfStreamingEnabled(device: Device) -> int:
    return read("nvmlGpmQueryIfStreamingEnabled", device)


def nvmlDeviceGetMemoryInfo(handle: Device, version: int | None = None) -> Any:
    if version:
        return fill("nvmlDeviceGetMemoryInfo_v2", handle, c_nvmlMemory_v2_t(fitted(version)))
    return fill("nvmlDeviceGetMemoryInfo", handle, c_nvmlMemory_t())


def nvmlDeviceGetAddressingMode(device: Device) -> int:
    return fill("nvmlDeviceGetAddressingMode", device, c_nvmlDeviceAddressingMode_t()).value


def nvmlDeviceGetMemoryLimits_v1(device: Device, limits: Any) -> None:
    call("nvmlDeviceGetMemoryLimits_v1", device, referent(limits, c_nvmlGetMemoryLimits_v1_t))


def nvmlDeviceSetMemoryLimits_v1(device: Device, limits: Any) -> None:
    call("nvmlDeviceSetMemoryLimits_v1", device, referent(limits, c_nvmlSetMemoryLimits_v1_t))


def nvmlDeviceGetDynamicPstatesInfo(device: Device, c_dynamicpstatesinfo: Any = None) -> Any:
    given = c_nvmlGpuDynamicPstatesInfo_t, c_dynamicpstatesinfo
    made = outputs("nvmlDeviceGetDynamicPstatesInfo", (device,), given)
    return made[0] if made else h.NVML_SUCCESS


def _exchange_fields(
    name: str, handle: Device, fieldIds: Sequence[Any]
) -> Array[c_nvmlFieldValue_t]:
    count = len(fieldIds)
    # For NVLink's fields the driver may touch one entry more than it is given.
    values = array(c_nvmlFieldValue_t, count + 1)
    values[count].nvmlReturn = h.NVML_ERROR_INVALID_ARGUMENT
    for value, field in zip(values[:count], fieldIds, strict=True):
        pair = field if hasattr(field, "__iter__") else (field, 0)
        value.fieldId, value.scopeId = map(fitted, pair)
    call(name, handle, count, values)
    return (c_nvmlFieldValue_t * count).from_buffer(values)


def nvmlDeviceGetFieldValues(
    handle: Device, fieldIds: Sequence[int | tuple[int, int]]
) -> Array[c_nvmlFieldValue_t]:
    return _exchange_fields("nvmlDeviceGetFieldValues", handle, fieldIds)


def nvmlDeviceClearFieldValues(
    handle: Device, fieldIds: Sequence[int | tuple[int, int]]
) -> Array[c_nvmlFieldValue_t]:
    return _exchange_fields("nvmlDeviceClearFieldValues", handle, fieldIds)


def nvmlDeviceGetSamples(
    device: Device, sampling_type: int, timeStamp: int
) -> tuple[int, list[c_nvmlSample_t]]:
    kind = c_uint()
    samples = list_of(
        c_nvmlSample_t, "nvmlDeviceGetSamples", device, sampling_type, timeStamp, kind
    )
    return kind.value, samples


def nvmlDeviceGetEncoderSessions(handle: Device) -> list[c_nvmlEncoderSession_t]:
    return list_of(c_nvmlEncoderSession_t, "nvmlDeviceGetEncoderSessions", handle)


def nvmlDeviceGetFBCSessions(handle: Device) -> list[c_nvmlFBCSession_t]:
    return list_of(c_nvmlFBCSession_t, "nvmlDeviceGetFBCSessions", handle)


def nvmlGpmQueryDeviceSupport(device: Device) -> c_nvmlGpmSupport_t:
    return fill("nvmlGpmQueryDeviceSupport", device, c_nvmlGpmSupport_t(h.NVML_GPM_SUPPORT_VERSION))


def nvmlGpmSampleFree(gpmSample: GpmSample) -> None:
    call("nvmlGpmSampleFree", gpmSample)
    forget(gpmSample)


def nvmlGpmSampleGet(device: Device, gpmSample: GpmSample) -> GpmSample:
    return fill("nvmlGpmSampleGet", device, gpmSample)


def nvmlGpmMigSampleGet(device: Device, gpuInstanceId: int, gpmSample: GpmSample) -> GpmSample:
    return fill("nvmlGpmMigSampleGet", device, gpuInstanceId, gpmSample)


def nvmlGpmMetricsGet(metricsGet: Any) -> Any:
    request = referent(metricsGet, c_nvmlGpmMetricsGet_t)
    if request.numMetrics > h.NVML_GPM_METRIC_MAX:
        raise NVMLError(h.NVML_ERROR_INVALID_ARGUMENT)
    return fill("nvmlGpmMetricsGet", request)
