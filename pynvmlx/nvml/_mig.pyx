"""The instances of a GPU in MIG mode."""

from pynvmlx.nvml._api cimport api, check, nvmlDevice_t
from pynvmlx.nvml._base cimport Device, wrap_device

__all__ = [
    "deviceGetDeviceHandleFromMigDeviceHandle",
    "deviceGetMaxMigDeviceCount",
    "deviceGetMigDeviceHandleByIndex",
    "deviceGetMigMode",
    "deviceIsMigDeviceHandle",
]


def deviceGetMigMode(Device device not None) -> tuple[int, int]:
    """The DEVICE_MIG_* mode now, and after the next reset (nvmlDeviceGetMigMode)."""
    cdef unsigned int current = 0, pending = 0
    with nogil:
        status = api.DeviceGetMigMode(device.handle, &current, &pending)
    check(status, "nvmlDeviceGetMigMode")
    return current, pending


def deviceGetMaxMigDeviceCount(Device device not None) -> int:
    """How many slots for instances the GPU has (nvmlDeviceGetMaxMigDeviceCount)."""
    cdef unsigned int count = 0
    with nogil:
        status = api.DeviceGetMaxMigDeviceCount(device.handle, &count)
    check(status, "nvmlDeviceGetMaxMigDeviceCount")
    return count


def deviceGetMigDeviceHandleByIndex(Device device not None, unsigned int index) -> Device:
    """The instance in a slot; ERROR_NOT_FOUND if it is empty (nvmlDeviceGetMigDeviceHandleByIndex).
    """
    cdef nvmlDevice_t handle = NULL
    with nogil:
        status = api.DeviceGetMigDeviceHandleByIndex(device.handle, index, &handle)
    check(status, "nvmlDeviceGetMigDeviceHandleByIndex")
    return wrap_device(handle)


def deviceIsMigDeviceHandle(Device device not None) -> bool:
    """Whether the handle is an instance's (nvmlDeviceIsMigDeviceHandle)."""
    cdef unsigned int is_instance = 0
    with nogil:
        status = api.DeviceIsMigDeviceHandle(device.handle, &is_instance)
    check(status, "nvmlDeviceIsMigDeviceHandle")
    return is_instance != 0


def deviceGetDeviceHandleFromMigDeviceHandle(Device device not None) -> Device:
    """The GPU that holds an instance (nvmlDeviceGetDeviceHandleFromMigDeviceHandle)."""
    cdef nvmlDevice_t handle = NULL
    with nogil:
        status = api.DeviceGetDeviceHandleFromMigDeviceHandle(device.handle, &handle)
    check(status, "nvmlDeviceGetDeviceHandleFromMigDeviceHandle")
    return wrap_device(handle)
