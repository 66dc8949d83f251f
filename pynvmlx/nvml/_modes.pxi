# The modes that an administrator puts a GPU in.

cdef extern from "drivers/nvml_api.h":
    enum:
        nvmlDramEncryptionInfo_v1
        nvmlRusdSettings_v1

    ctypedef struct nvmlDramEncryptionInfo_t:
        unsigned int encryptionState

    ctypedef struct nvmlHostname_v1_t:
        char[1] value

    ctypedef struct nvmlRusdSettings_v1_t:
        unsigned long long pollMask


def deviceGetPersistenceMode(Device device not None) -> int:
    """FEATURE_ENABLED if the driver stays up with no client (nvmlDeviceGetPersistenceMode)."""
    return read(api.DeviceGetPersistenceMode, device.handle)


def deviceSetPersistenceMode(Device device not None, mode) -> None:
    """Switch persistence with a FEATURE_* (nvmlDeviceSetPersistenceMode)."""
    call(api.DeviceSetPersistenceMode, device.handle, uint(mode))


def deviceGetComputeMode(Device device not None) -> int:
    """Who may compute on the GPU, as a COMPUTEMODE_* (nvmlDeviceGetComputeMode)."""
    return read(api.DeviceGetComputeMode, device.handle)


def deviceSetComputeMode(Device device not None, mode) -> None:
    """Set a COMPUTEMODE_* (nvmlDeviceSetComputeMode)."""
    call(api.DeviceSetComputeMode, device.handle, uint(mode))


def deviceGetDisplayMode(Device device not None) -> int:
    """FEATURE_ENABLED if a display is plugged in (nvmlDeviceGetDisplayMode)."""
    return read(api.DeviceGetDisplayMode, device.handle)


def deviceGetDisplayActive(Device device not None) -> int:
    """FEATURE_ENABLED if the GPU drives a screen, plugged in or not (nvmlDeviceGetDisplayActive).
    """
    return read(api.DeviceGetDisplayActive, device.handle)


def deviceGetGpuOperationMode(Device device not None) -> tuple[int, int]:
    """The GOM_* now, and after the next restart (nvmlDeviceGetGpuOperationMode)."""
    return read(api.DeviceGetGpuOperationMode, device.handle)


def deviceGetCurrentGpuOperationMode(Device device not None) -> int:
    """The GOM_* now (nvmlDeviceGetGpuOperationMode)."""
    return deviceGetGpuOperationMode(device)[0]


def deviceGetPendingGpuOperationMode(Device device not None) -> int:
    """The GOM_* after the next restart (nvmlDeviceGetGpuOperationMode)."""
    return deviceGetGpuOperationMode(device)[1]


def deviceSetGpuOperationMode(Device device not None, mode) -> None:
    """Set a GOM_*, from the next restart on (nvmlDeviceSetGpuOperationMode)."""
    call(api.DeviceSetGpuOperationMode, device.handle, uint(mode))


def deviceGetDriverModel(Device device not None) -> tuple[int, int]:
    """The DRIVER_* model of Windows now, and after the next restart (nvmlDeviceGetDriverModel)."""
    if api.DeviceGetDriverModel_v2.exists():
        return read(api.DeviceGetDriverModel_v2, device.handle)
    return read(api.DeviceGetDriverModel, device.handle)


def deviceGetCurrentDriverModel(Device device not None) -> int:
    """The DRIVER_* model of Windows now (nvmlDeviceGetDriverModel)."""
    return deviceGetDriverModel(device)[0]


def deviceGetPendingDriverModel(Device device not None) -> int:
    """The DRIVER_* model of Windows after the next restart (nvmlDeviceGetDriverModel)."""
    return deviceGetDriverModel(device)[1]


def deviceSetDriverModel(Device device not None, driverModel, flags=0) -> None:
    """Set a DRIVER_* model, with FLAG_FORCE even under a display (nvmlDeviceSetDriverModel)."""
    call(api.DeviceSetDriverModel, device.handle, uint(driverModel), uint(flags))


def deviceGetVirtualizationMode(Device device not None) -> int:
    """A GPU_VIRTUALIZATION_MODE_* (nvmlDeviceGetVirtualizationMode)."""
    return read(api.DeviceGetVirtualizationMode, device.handle)


def deviceSetVirtualizationMode(Device device not None, virtualMode) -> None:
    """Set a GPU_VIRTUALIZATION_MODE_* (nvmlDeviceSetVirtualizationMode)."""
    call(api.DeviceSetVirtualizationMode, device.handle, uint(virtualMode))


def deviceGetPgpuMetadataString(Device device not None) -> str:
    """The pGPU metadata string, which a hypervisor checks before migrating a guest
    (nvmlDeviceGetPgpuMetadataString).
    """
    cdef List[char] text
    text.fetch(api.DeviceGetPgpuMetadataString, device.handle, text.items(), text.count())
    text.found.push_back(0)
    return to_text(text.found.data())


def deviceGetAPIRestriction(Device device not None, apiType) -> int:
    """FEATURE_ENABLED if a RESTRICTED_API_* is for root alone (nvmlDeviceGetAPIRestriction)."""
    return read(api.DeviceGetAPIRestriction, device.handle, uint(apiType))


def deviceSetAPIRestriction(Device device not None, apiType, isRestricted) -> None:
    """With FEATURE_ENABLED, keep a RESTRICTED_API_* for root (nvmlDeviceSetAPIRestriction)."""
    call(api.DeviceSetAPIRestriction, device.handle, uint(apiType), uint(isRestricted))


def deviceGetDramEncryptionMode(Device device not None) -> tuple[int, int]:
    """The FEATURE_* of memory encryption now, and after a reset (nvmlDeviceGetDramEncryptionMode).
    """
    cdef nvmlDramEncryptionInfo_t current, pending
    versioned(&current, nvmlDramEncryptionInfo_v1)
    versioned(&pending, nvmlDramEncryptionInfo_v1)
    call(api.DeviceGetDramEncryptionMode, device.handle, &current, &pending)
    return current.encryptionState, pending.encryptionState


def deviceGetCurrentDramEncryptionMode(Device device not None) -> int:
    """The FEATURE_* of memory encryption now (nvmlDeviceGetDramEncryptionMode)."""
    return deviceGetDramEncryptionMode(device)[0]


def deviceGetPendingDramEncryptionMode(Device device not None) -> int:
    """The FEATURE_* of memory encryption after a reset (nvmlDeviceGetDramEncryptionMode)."""
    return deviceGetDramEncryptionMode(device)[1]


def deviceSetDramEncryptionMode(Device device not None, mode) -> None:
    """Switch memory encryption with a FEATURE_*, at a reset (nvmlDeviceSetDramEncryptionMode)."""
    cdef nvmlDramEncryptionInfo_t info
    versioned(&info, nvmlDramEncryptionInfo_v1)
    put(&info.encryptionState, uint(mode))
    call(api.DeviceSetDramEncryptionMode, device.handle, &info)


def deviceGetHostname(Device device not None) -> str:
    """The name of its host that the GPU was given (nvmlDeviceGetHostname)."""
    cdef nvmlHostname_v1_t name
    call(api.DeviceGetHostname_v1, device.handle, zeroed(&name))
    return to_text(name.value)


def deviceSetHostname(Device device not None, str hostname not None) -> None:
    """Give the GPU the name of its host (nvmlDeviceSetHostname)."""
    cdef nvmlHostname_v1_t name
    zeroed(&name)
    copy_text(hostname, name.value, sizeof(name.value))
    call(api.DeviceSetHostname_v1, device.handle, &name)


def deviceSetRusdSettings(Device device not None, pollMask) -> None:
    """Set the RUSD_POLL_* data that is kept fresh in shared memory (nvmlDeviceSetRusdSettings)."""
    cdef nvmlRusdSettings_v1_t settings
    versioned(&settings, nvmlRusdSettings_v1)
    settings.pollMask = uint64(pollMask)
    call(api.DeviceSetRusdSettings_v1, device.handle, &settings)
