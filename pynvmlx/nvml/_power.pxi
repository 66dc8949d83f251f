# Power, energy and their limits.

cdef extern from "drivers/nvml_api.h":
    enum:
        NVML_POWER_SCOPE_GPU
        nvmlPowerSmoothingProfile_v1
        nvmlPowerSmoothingState_v1
        nvmlPowerValue_v2

    ctypedef struct nvmlPowerValue_v2_t:
        unsigned char powerScope
        unsigned int powerValueMw

    ctypedef struct nvmlDevicePowerMizerModes_v1_t:
        unsigned int currentMode, mode, supportedPowerMizerModes

    ctypedef struct nvmlAdaptiveTgpModeInfo_v1_t:
        unsigned int inBandEnableRequest, featureAllowedByAdmin, adminOverrideEnabled
        unsigned int enablementStatus, adjustedLimitMw

    ctypedef struct nvmlPowerSmoothingProfile_t:
        unsigned int profileId, paramId
        double value

    ctypedef struct nvmlPowerSmoothingState_t:
        unsigned int state


class AdaptiveTgpModeInfo(Result):
    """FEATURE_* states of the adaptive limit, and it in milliwatts (nvmlAdaptiveTgpModeInfo_v1_t).
    """


@cython.binding(False)  # The interpreter has a shortcut for calling built-in functions.
def deviceGetPowerUsage(Device device not None) -> int:
    """deviceGetPowerUsage(device)\n--\n\nPower draw in milliwatts (nvmlDeviceGetPowerUsage)."""
    cdef unsigned int milliwatts = 0
    call_quick(api.DeviceGetPowerUsage, device.handle, &milliwatts)
    return milliwatts


def deviceGetTotalEnergyConsumption(Device device not None) -> int:
    """Millijoules since the driver was loaded (nvmlDeviceGetTotalEnergyConsumption)."""
    return read(api.DeviceGetTotalEnergyConsumption, device.handle)


def deviceGetPowerSource(Device device not None) -> int:
    """Mains or battery, as a POWER_SOURCE_* (nvmlDeviceGetPowerSource)."""
    return read(api.DeviceGetPowerSource, device.handle)


def deviceGetPowerManagementMode(Device device not None) -> int:
    """FEATURE_ENABLED if the GPU keeps to a power limit (nvmlDeviceGetPowerManagementMode)."""
    return read(api.DeviceGetPowerManagementMode, device.handle)


def deviceGetPowerManagementLimit(Device device not None) -> int:
    """The limit that was asked for, in milliwatts (nvmlDeviceGetPowerManagementLimit)."""
    return read(api.DeviceGetPowerManagementLimit, device.handle)


def deviceGetPowerManagementDefaultLimit(Device device not None) -> int:
    """The limit after a restart, in milliwatts (nvmlDeviceGetPowerManagementDefaultLimit)."""
    return read(api.DeviceGetPowerManagementDefaultLimit, device.handle)


def deviceGetPowerManagementLimitConstraints(Device device not None) -> tuple[int, int]:
    """The lowest and highest limit, in milliwatts (nvmlDeviceGetPowerManagementLimitConstraints).
    """
    return read(api.DeviceGetPowerManagementLimitConstraints, device.handle)


def deviceGetEnforcedPowerLimit(Device device not None) -> int:
    """The limit in force, whoever set it, in milliwatts (nvmlDeviceGetEnforcedPowerLimit)."""
    return read(api.DeviceGetEnforcedPowerLimit, device.handle)


def deviceSetPowerManagementLimit(
    Device device not None, limit, powerScope=NVML_POWER_SCOPE_GPU
) -> None:
    """Limit a POWER_SCOPE_*, in milliwatts (nvmlDeviceSetPowerManagementLimit)."""
    cdef nvmlPowerValue_v2_t value
    versioned(&value, nvmlPowerValue_v2)
    value.powerScope, value.powerValueMw = uint8(powerScope), uint(limit)
    if value.powerScope == NVML_POWER_SCOPE_GPU:
        # The newer function is for Hopper and later.
        call(api.DeviceSetPowerManagementLimit, device.handle, value.powerValueMw)
    else:
        call(api.DeviceSetPowerManagementLimit_v2, device.handle, &value)


def deviceGetPowerMizerMode(Device device not None) -> tuple[int, int]:
    """The POWER_MIZER_MODE_* now, and a mask of the supported ones (nvmlDeviceGetPowerMizerMode).
    """
    cdef nvmlDevicePowerMizerModes_v1_t modes
    call(api.DeviceGetPowerMizerMode_v1, device.handle, zeroed(&modes))
    return modes.currentMode, modes.supportedPowerMizerModes


def deviceSetPowerMizerMode(Device device not None, mode) -> None:
    """Set a POWER_MIZER_MODE_* (nvmlDeviceSetPowerMizerMode)."""
    cdef nvmlDevicePowerMizerModes_v1_t modes
    zeroed(&modes)
    modes.mode = uint(mode)
    call(api.DeviceSetPowerMizerMode_v1, device.handle, &modes)


def deviceGetAdaptiveTgpModeInfo(Device device not None) -> AdaptiveTgpModeInfo:
    """Whether the limit adapts, and to how many milliwatts (nvmlDeviceGetAdaptiveTgpModeInfo)."""
    cdef nvmlAdaptiveTgpModeInfo_v1_t info
    call(api.DeviceGetAdaptiveTgpModeInfo_v1, device.handle, zeroed(&info))
    return result(AdaptiveTgpModeInfo, info)


def deviceSetAdaptiveTgpMode(Device device not None, mode) -> None:
    """Switch the adaptive limit with a FEATURE_* (nvmlDeviceSetAdaptiveTgpMode)."""
    call(api.DeviceSetAdaptiveTgpMode_v1, device.handle, uint(mode))


def devicePowerSmoothingSetState(Device device not None, state) -> None:
    """Switch the smoothing of power with a FEATURE_* (nvmlDevicePowerSmoothingSetState)."""
    cdef nvmlPowerSmoothingState_t request
    versioned(&request, nvmlPowerSmoothingState_v1)
    put(&request.state, uint(state))
    call(api.DevicePowerSmoothingSetState, device.handle, &request)


def devicePowerSmoothingActivatePresetProfile(Device device not None, profileId) -> None:
    """Set a preset for smoothing (nvmlDevicePowerSmoothingActivatePresetProfile)."""
    cdef nvmlPowerSmoothingProfile_t profile
    versioned(&profile, nvmlPowerSmoothingProfile_v1)
    profile.profileId = uint(profileId)
    call(api.DevicePowerSmoothingActivatePresetProfile, device.handle, &profile)


def devicePowerSmoothingUpdatePresetProfileParam(
    Device device not None, profileId, paramId, double value
) -> None:
    """Change a preset's POWER_SMOOTHING_PROFILE_PARAM_*, in that parameter's own unit
    (nvmlDevicePowerSmoothingUpdatePresetProfileParam).
    """
    cdef nvmlPowerSmoothingProfile_t profile
    versioned(&profile, nvmlPowerSmoothingProfile_v1)
    profile.profileId, profile.paramId, profile.value = uint(profileId), uint(paramId), value
    call(api.DevicePowerSmoothingUpdatePresetProfileParam, device.handle, &profile)
