"""Temperatures and fans."""

from __future__ import annotations

from ctypes import Structure, c_int, c_uint

from pynvmlx.pynvml import _header as h
from pynvmlx.pynvml._buffers import numbers, outputs
from pynvmlx.pynvml._calls import call, fill, fitted, read
from pynvmlx.pynvml._errors import NVMLError
from pynvmlx.pynvml._structure import Device, _PrintableStructure, fields

TYPE_CHECKING = False  # The typing module is slow to import.
if TYPE_CHECKING:
    from typing import Any


class c_nvmlMarginTemperature_v1_t(_PrintableStructure):
    _fields_ = fields((c_uint, "version"), (c_int, "marginTemperature"))


class c_nvmlGpuThermalSensor_t(Structure):
    _fields_ = fields((c_int, "controller defaultMinTemp defaultMaxTemp currentTemp target"))


class c_nvmlGpuThermalSettings_t(Structure):
    _fields_ = fields(
        (c_uint, "count"), (c_nvmlGpuThermalSensor_t * h.NVML_MAX_THERMAL_SENSORS_PER_GPU, "sensor")
    )


class c_nvmlCoolerInfo_t(_PrintableStructure):
    _fields_ = fields((c_uint, "version index coolerControlType coolerTarget"))


class c_nvmlFanSpeedInfo_t(_PrintableStructure):
    _fields_ = fields((c_uint, "version fan speed"))


class c_nvmlTemperature_v1_t(_PrintableStructure):
    _fields_ = fields((c_uint, "version sensorType"), (c_int, "temperature"))


def nvmlDeviceGetFanSpeed(handle: Device) -> int:
    return read("nvmlDeviceGetFanSpeed", handle)


def nvmlDeviceGetFanSpeed_v2(handle: Device, fan: int) -> int:
    return read("nvmlDeviceGetFanSpeed_v2", handle, fan)


def nvmlDeviceGetTargetFanSpeed(handle: Device, fan: int) -> int:
    return read("nvmlDeviceGetTargetFanSpeed", handle, fan)


def nvmlDeviceGetNumFans(device: Device) -> int:
    return read("nvmlDeviceGetNumFans", device)


def nvmlDeviceSetDefaultFanSpeed_v2(handle: Device, index: int) -> int:
    return call("nvmlDeviceSetDefaultFanSpeed_v2", handle, index)


def nvmlDeviceSetFanControlPolicy(handle: Device, fan: int, fanControlPolicy: int) -> int:
    return call("nvmlDeviceSetFanControlPolicy", handle, fan, fanControlPolicy)


def nvmlDeviceGetTemperature(handle: Device, sensor: int) -> int:
    return read("nvmlDeviceGetTemperature", handle, sensor)


def nvmlDeviceGetTemperatureThreshold(handle: Device, threshold: int) -> int:
    return read("nvmlDeviceGetTemperatureThreshold", handle, threshold)


def nvmlDeviceSetFanSpeed_v2(handle: Device, index: int, speed: int) -> int:
    return call("nvmlDeviceSetFanSpeed_v2", handle, index, speed)


def nvmlDeviceGetTemperatureV1(handle: Device, sensor: int) -> int:
    reading = c_nvmlTemperature_v1_t(h.nvmlTemperature_v1, fitted(sensor))
    return fill("nvmlDeviceGetTemperatureV", handle, reading).temperature


def nvmlDeviceGetTemperatureV(
    handle: Device, sensor: int, version: int = h.nvmlTemperature_v1
) -> int:
    if version != h.nvmlTemperature_v1:
        raise NVMLError(h.NVML_ERROR_ARGUMENT_VERSION_MISMATCH)
    return nvmlDeviceGetTemperatureV1(handle, sensor)


def nvmlDeviceSetTemperatureThreshold(handle: Device, threshold: int, temp: int) -> None:
    call("nvmlDeviceSetTemperatureThreshold", handle, threshold, c_int(fitted(temp)))


def nvmlDeviceGetMarginTemperature(handle: Device) -> int:
    margin = c_nvmlMarginTemperature_v1_t(h.nvmlMarginTemperature_v1)
    return fill("nvmlDeviceGetMarginTemperature", handle, margin).marginTemperature


def nvmlDeviceGetThermalSettings(
    device: Device, sensorindex: int, c_thermalsettings: Any = None
) -> Any:
    given = c_nvmlGpuThermalSettings_t, c_thermalsettings
    made = outputs("nvmlDeviceGetThermalSettings", (device, sensorindex), given)
    return list(made[0].sensor) if made else h.NVML_SUCCESS


def nvmlDeviceGetFanSpeedRPM(handle: Device) -> int:
    return fill(
        "nvmlDeviceGetFanSpeedRPM", handle, c_nvmlFanSpeedInfo_t(h.nvmlFanSpeedInfo_v1)
    ).speed


def nvmlDeviceGetMinMaxFanSpeed(handle: Device, minSpeed: Any = None, maxSpeed: Any = None) -> Any:
    return numbers("nvmlDeviceGetMinMaxFanSpeed", (handle,), c_uint, list, minSpeed, maxSpeed)


def nvmlDeviceGetFanControlPolicy_v2(handle: Device, fan: int, fanControlPolicy: Any = None) -> int:
    return numbers(
        "nvmlDeviceGetFanControlPolicy_v2", (handle, fan), c_uint, list, fanControlPolicy
    )


def nvmlDeviceGetCoolerInfo(handle: Device) -> list[int]:
    info = fill("nvmlDeviceGetCoolerInfo", handle, c_nvmlCoolerInfo_t(h.nvmlCoolerInfo_v1))
    return [info.coolerControlType, info.coolerTarget]
