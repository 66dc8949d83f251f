# Temperatures and fans.

cdef extern from "drivers/nvml_api.h":
    enum:
        nvmlCoolerInfo_v1
        nvmlFanSpeedInfo_v1
        nvmlMarginTemperature_v1

    ctypedef struct nvmlMarginTemperature_t:
        int marginTemperature

    ctypedef struct nvmlGpuThermalSettings_t:
        unsigned int count
        char* sensor

    ctypedef struct nvmlFanSpeedInfo_t:
        unsigned int fan, speed

    ctypedef struct nvmlCoolerInfo_t:
        unsigned int index, signalType, target


def deviceGetTemperature(Device device not None, sensor) -> int:
    """Degrees Celsius at a TEMPERATURE_* sensor (nvmlDeviceGetTemperature)."""
    cdef unsigned int which = uint(sensor)
    cdef int celsius = 0
    with nogil:
        status = get_temperature(<nvmlDevice_t>device.handle, which, &celsius)
    checked(status, "nvmlDeviceGetTemperature")
    return celsius


def deviceGetMarginTemperature(Device device not None) -> int:
    """Degrees Celsius left before the GPU slows down (nvmlDeviceGetMarginTemperature)."""
    cdef nvmlMarginTemperature_t info
    call(api.DeviceGetMarginTemperature, device.handle, versioned(&info, nvmlMarginTemperature_v1))
    return info.marginTemperature


def deviceGetTemperatureThreshold(Device device not None, thresholdType) -> int:
    """A TEMPERATURE_THRESHOLD_*, in degrees Celsius (nvmlDeviceGetTemperatureThreshold)."""
    return read(api.DeviceGetTemperatureThreshold, device.handle, uint(thresholdType))


def deviceSetTemperatureThreshold(Device device not None, thresholdType, temp) -> None:
    """Move a TEMPERATURE_THRESHOLD_*, in degrees Celsius (nvmlDeviceSetTemperatureThreshold)."""
    cdef int celsius = sint(temp)
    call(api.DeviceSetTemperatureThreshold, device.handle, uint(thresholdType), &celsius)


def deviceGetThermalSettings(Device device not None, sensorIndex) -> Table:
    """One sensor, or with THERMAL_TARGET_ALL each (nvmlDeviceGetThermalSettings).

    An array of controller, defaultMinTemp, defaultMaxTemp and currentTemp in degrees Celsius, and
    target.
    """
    cdef nvmlGpuThermalSettings_t settings
    cdef unsigned int index = uint(sensorIndex)
    call(api.DeviceGetThermalSettings, device.handle, index, zeroed(&settings))
    layout = "i4:controller,defaultMinTemp,defaultMaxTemp,currentTemp,target"
    sensors = table(rows(settings.sensor), layout)
    # The driver puts a single sensor at its own index, although it reports a count of one.
    return sensors[index:index + 1] if index < len(sensors) else sensors[:settings.count]


def deviceGetNumFans(Device device not None) -> int:
    """How many fans the GPU has of its own (nvmlDeviceGetNumFans)."""
    return read(api.DeviceGetNumFans, device.handle)


def deviceGetFanSpeed(Device device not None, fan: int | None = None) -> int:
    """The speed that the GPU's fans, or one, are driven at, in percent (nvmlDeviceGetFanSpeed)."""
    if fan is None:
        return read(api.DeviceGetFanSpeed, device.handle)
    return read(api.DeviceGetFanSpeed_v2, device.handle, uint(fan))


def deviceGetFanSpeedRPM(Device device not None, fan=0) -> int:
    """A fan's speed in RPM (nvmlDeviceGetFanSpeedRPM)."""
    cdef nvmlFanSpeedInfo_t info
    versioned(&info, nvmlFanSpeedInfo_v1)
    info.fan = uint(fan)
    call(api.DeviceGetFanSpeedRPM, device.handle, &info)
    return info.speed


def deviceGetTargetFanSpeed(Device device not None, fan) -> int:
    """A fan's target speed, in percent (nvmlDeviceGetTargetFanSpeed)."""
    return read(api.DeviceGetTargetFanSpeed, device.handle, uint(fan))


def deviceGetMinMaxFanSpeed(Device device not None) -> tuple[int, int]:
    """The minimum and maximum fan speed that can be set, in percent (nvmlDeviceGetMinMaxFanSpeed).
    """
    return read(api.DeviceGetMinMaxFanSpeed, device.handle)


def deviceSetFanSpeed(Device device not None, fan, speed) -> None:
    """Hold a fan at a speed in percent, however hot the GPU gets (nvmlDeviceSetFanSpeed)."""
    call(api.DeviceSetFanSpeed_v2, device.handle, uint(fan), uint(speed))


def deviceSetDefaultFanSpeed(Device device not None, fan) -> None:
    """Give a fan back to the driver's control (nvmlDeviceSetDefaultFanSpeed)."""
    call(api.DeviceSetDefaultFanSpeed_v2, device.handle, uint(fan))


def deviceGetFanControlPolicy(Device device not None, fan) -> int:
    """What drives a fan, as a FAN_POLICY_* (nvmlDeviceGetFanControlPolicy)."""
    return read(api.DeviceGetFanControlPolicy_v2, device.handle, uint(fan))


def deviceSetFanControlPolicy(Device device not None, fan, policy) -> None:
    """Set a fan's FAN_POLICY_* (nvmlDeviceSetFanControlPolicy)."""
    call(api.DeviceSetFanControlPolicy, device.handle, uint(fan), uint(policy))


def deviceGetCoolerInfo(Device device not None, index=0) -> tuple[int, int]:
    """A cooler's THERMAL_COOLER_SIGNAL_* and THERMAL_COOLER_TARGET_* (nvmlDeviceGetCoolerInfo)."""
    cdef nvmlCoolerInfo_t info
    versioned(&info, nvmlCoolerInfo_v1)
    info.index = uint(index)
    call(api.DeviceGetCoolerInfo, device.handle, &info)
    return info.signalType, info.target
