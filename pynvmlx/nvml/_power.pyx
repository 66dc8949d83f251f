"""Power, energy and heat."""

from pynvmlx.nvml._api cimport api, check, get_temperature, nvmlTemperatureSensors_t
from pynvmlx.nvml._base cimport Device

__all__ = ["deviceGetPowerUsage", "deviceGetTemperature", "deviceGetTotalEnergyConsumption"]


def deviceGetPowerUsage(Device device not None) -> int:
    """Power draw in milliwatts (nvmlDeviceGetPowerUsage)."""
    cdef unsigned int milliwatts = 0
    with nogil:
        status = api.DeviceGetPowerUsage(device.handle, &milliwatts)
    check(status, "nvmlDeviceGetPowerUsage")
    return milliwatts


def deviceGetTotalEnergyConsumption(Device device not None) -> int:
    """Millijoules since the driver was loaded (nvmlDeviceGetTotalEnergyConsumption)."""
    cdef unsigned long long millijoules = 0
    with nogil:
        status = api.DeviceGetTotalEnergyConsumption(device.handle, &millijoules)
    check(status, "nvmlDeviceGetTotalEnergyConsumption")
    return millijoules


def deviceGetTemperature(Device device not None, unsigned int sensor) -> int:
    """Degrees Celsius at a TEMPERATURE_* sensor (nvmlDeviceGetTemperature)."""
    cdef int celsius = 0
    with nogil:
        status = get_temperature(device.handle, <nvmlTemperatureSensors_t>sensor, &celsius)
    check(status, "nvmlDeviceGetTemperature")
    return celsius
