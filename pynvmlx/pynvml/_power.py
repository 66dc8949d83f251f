"""Power, its limits and its profiles."""

from __future__ import annotations

from ctypes import Union, c_double, c_ubyte, c_uint, c_ulonglong

from pynvmlx.pynvml import _header as h
from pynvmlx.pynvml._calls import attempt, call, fitted, read
from pynvmlx.pynvml._structure import Device, Versioned, _PrintableStructure, fields

TYPE_CHECKING = False  # The typing module is slow to import.
if TYPE_CHECKING:
    from typing import Any


class c_nvmlDevicePowerMizerModes_v1_t(_PrintableStructure):
    _fields_ = fields((c_uint, "currentMode mode supportedPowerMizerModes"))


class c_nvmlPowerValue_v2_t(_PrintableStructure):
    _fields_ = fields((c_uint, "version powerScope powerValueMw"))
    _fmt_ = {"<default>": "%d B"}


class c_nvmlMask255_t(_PrintableStructure):
    _fields_ = fields((c_uint * 8, "mask"))


class c_nvmlWorkloadPowerProfileInfo_v1_t(Versioned, _PrintableStructure):
    _fields_ = fields((c_uint, "version profileId priority"), (c_nvmlMask255_t, "conflictingmask"))
    _version_ = h.nvmlWorkloadPowerProfileInfo_v1


class c_nvmlWorkloadPowerProfileProfilesInfo_v1_t(Versioned, _PrintableStructure):
    _fields_ = fields(
        (c_uint, "version"),
        (c_nvmlMask255_t, "perfProfilesMask"),
        (c_nvmlWorkloadPowerProfileInfo_v1_t * h.NVML_WORKLOAD_POWER_MAX_PROFILES, "perfProfile"),
    )
    _version_ = h.nvmlWorkloadPowerProfileProfilesInfo_v1


class c_nvmlWorkloadPowerProfileCurrentProfiles_v1_t(Versioned, _PrintableStructure):
    _fields_ = fields(
        (c_uint, "version"),
        (c_nvmlMask255_t, "perfProfilesMask requestedProfilesMask enforcedProfilesMask"),
    )
    _version_ = h.nvmlWorkloadPowerProfileCurrentProfiles_v1


class c_nvmlWorkloadPowerProfileRequestedProfiles_v1_t(Versioned, _PrintableStructure):
    _fields_ = fields((c_uint, "version"), (c_nvmlMask255_t, "requestedProfilesMask"))
    _version_ = h.nvmlWorkloadPowerProfileRequestedProfiles_v1


class c_nvmlWorkloadPowerProfileUpdateProfiles_v1_t(_PrintableStructure):
    _fields_ = fields((c_uint, "operation"), (c_nvmlMask255_t, "updateProfilesMask"))


class c_nvmlPowerSmoothingState_v1_t(Versioned, _PrintableStructure):
    _fields_ = fields((c_uint, "version state"))
    _version_ = h.nvmlPowerSmoothingState_v1


class c_nvmlPowerSmoothingProfile_v1_t(Versioned, _PrintableStructure):
    _fields_ = fields((c_uint, "version profileId paramId"), (c_double, "value"))
    _version_ = h.nvmlPowerSmoothingProfile_v1


class c_nvmlPmgrPwrTuple_t(_PrintableStructure):
    _fields_ = fields((c_uint, "pwrmW"))


class c_nvmlRailMetrics_t(_PrintableStructure):
    _fields_ = fields((c_uint, "freqkHz"), (c_ulonglong, "utilPct"))


class c_nvmlCoreRailMetrics_t(_PrintableStructure):
    _fields_ = fields(
        (c_nvmlRailMetrics_t * h.NVML_PERF_METRICS_PWR_MODEL_DLPPM_1X_MAX_CORE_RAILS, "rails")
    )


class c_nvmlPwrModelMetricsDlppm1xPerf_t(_PrintableStructure):
    _fields_ = fields((c_uint, "perfms"))


class c_nvmlPwrModelMetricsDlppm1x_t(_PrintableStructure):
    _fields_ = fields(
        (c_ubyte, "bValid"),
        (c_nvmlCoreRailMetrics_t, "coreRail"),
        (c_nvmlRailMetrics_t, "fbRail"),
        (c_nvmlPmgrPwrTuple_t, "tgpPwrTuple"),
        (c_nvmlPwrModelMetricsDlppm1xPerf_t, "perfMetrics"),
    )


class c_nvmlPwrModelMetricsDlppm1xDramclkEstimates_t(_PrintableStructure):
    _fields_ = fields(
        (
            c_nvmlPwrModelMetricsDlppm1x_t * h.NVML_PERF_METRICS_NNE_DESC_INFERENCE_LOOPS_MAX,
            "estimatedMetrics",
        ),
        (c_ubyte, "numEstimatedMetrics"),
    )


class c_nvmlObservedMetrics_t(_PrintableStructure):
    _fields_ = fields(
        (
            c_nvmlPwrModelMetricsDlppm1xDramclkEstimates_t
            * h.NVML_PERF_METRICS_PWR_MODEL_METRICS_DLPPM_1X_OBESRVED_INTIAL_DRAMCLK_ESTIMATES_MAX,
            "initialDramclkEst",
        ),
        (c_ubyte, "bValid"),
        (c_nvmlCoreRailMetrics_t, "coreRail"),
        (c_nvmlRailMetrics_t, "fbRail"),
        (c_nvmlPmgrPwrTuple_t, "tgpPwrTuple"),
        (c_nvmlPwrModelMetricsDlppm1xPerf_t, "perfMetrics"),
    )


class c_nvmlPerfMetricsDlppc2xSample_t(_PrintableStructure):
    _fields_ = fields((c_nvmlObservedMetrics_t, "observedMetrics"))


class c_nvmlPwrModelMetricsSamplePfpp1x_t(_PrintableStructure):
    _fields_ = fields(
        (c_uint * h.NVML_PERF_METRICS_PWR_MODEL_SCALE_METRICS_INPUT_MAX, "freqkHz"),
        (c_uint, "estTgpPwrmW"),
    )


class c_nvmlPwrModelOperatingPointPfpp1x_t(_PrintableStructure):
    _fields_ = fields((c_uint, "freqkHz pwrmW"))


class c_nvmlPwrModelMetricsPfpp1x_t(_PrintableStructure):
    _fields_ = fields(
        (c_ubyte, "numVfPoints"),
        (
            c_nvmlPwrModelMetricsSamplePfpp1x_t
            * h.NVML_PERF_METRICS_PWR_MODEL_SCALE_LOOPS_MAX_PFPP_1X,
            "estimatedMetrics",
        ),
        (c_ubyte, "bValid"),
        (c_nvmlPwrModelOperatingPointPfpp1x_t, "maxPerfPerWattPoint fmaxAtVmaxPoint"),
        (c_uint, "tgpHeadroommW"),
    )


class c_nvmlPerfMetricsPfpp1xSample_t(_PrintableStructure):
    _fields_ = fields((c_nvmlPwrModelMetricsPfpp1x_t, "estimatedMetrics"))


class c_nvmlPerfMetricControllerSampleData_t(Union):
    _fields_ = fields(
        (c_nvmlPerfMetricsDlppc2xSample_t, "dlppc2x"), (c_nvmlPerfMetricsPfpp1xSample_t, "pfpp1x")
    )


class c_nvmlPerfMetricControllerSample_t(_PrintableStructure):
    _fields_ = fields((c_uint, "controllerType"), (c_nvmlPerfMetricControllerSampleData_t, "data"))


class c_nvmlPerfMetricsSample_t(_PrintableStructure):
    _fields_ = fields(
        (c_ubyte, "numControllerData"),
        (
            c_nvmlPerfMetricControllerSample_t
            * h.NVML_PERF_METRICS_CONTROLLER_SAMPLE_CONTROLLER_MAX_NUM,
            "controllerData",
        ),
    )


class c_nvmlPerfMetricsSamples_v1_t(_PrintableStructure):
    _fields_ = fields(
        (c_uint, "numSamples"),
        (c_nvmlPerfMetricsSample_t * h.NVML_PERF_METRICS_SAMPLE_COUNT, "samples"),
    )


class c_nvmlAdaptiveTgpModeInfo_v1_t(_PrintableStructure):
    _fields_ = fields(
        (c_uint, "inBandEnableRequest featureAllowedByAdmin adminOverrideEnabled"),
        (c_uint, "enablementStatus adjustedLimitMw"),
    )


def nvmlDeviceGetPowerManagementMode(handle: Device) -> int:
    return read("nvmlDeviceGetPowerManagementMode", handle)


def nvmlDeviceGetPowerManagementLimit(handle: Device) -> int:
    return read("nvmlDeviceGetPowerManagementLimit", handle)


def nvmlDeviceGetPowerManagementLimitConstraints(handle: Device) -> list[int]:
    return read("nvmlDeviceGetPowerManagementLimitConstraints", handle)


def nvmlDeviceGetPowerManagementDefaultLimit(handle: Device) -> int:
    return read("nvmlDeviceGetPowerManagementDefaultLimit", handle)


def nvmlDeviceGetEnforcedPowerLimit(handle: Device) -> int:
    return read("nvmlDeviceGetEnforcedPowerLimit", handle)


def nvmlDeviceGetTotalEnergyConsumption(handle: Device) -> int:
    return read("nvmlDeviceGetTotalEnergyConsumption", handle)


def nvmlDeviceSetPowerManagementLimit(handle: Device, limit: int) -> None:
    call("nvmlDeviceSetPowerManagementLimit", handle, limit)


def nvmlDeviceGetPowerSource(device: Device) -> int:
    return read("nvmlDeviceGetPowerSource", device)


def nvmlDeviceWorkloadPowerProfileGetProfilesInfo(device: Device, profilesInfo: Any) -> int:
    return call("nvmlDeviceWorkloadPowerProfileGetProfilesInfo", device, profilesInfo)


def nvmlDeviceWorkloadPowerProfileGetCurrentProfiles(device: Device, currentProfiles: Any) -> int:
    return call("nvmlDeviceWorkloadPowerProfileGetCurrentProfiles", device, currentProfiles)


def nvmlDeviceWorkloadPowerProfileSetRequestedProfiles(
    device: Device, requestedProfiles: Any
) -> int:
    return call("nvmlDeviceWorkloadPowerProfileSetRequestedProfiles", device, requestedProfiles)


def nvmlDeviceWorkloadPowerProfileClearRequestedProfiles(
    device: Device, requestedProfiles: Any
) -> int:
    return call("nvmlDeviceWorkloadPowerProfileClearRequestedProfiles", device, requestedProfiles)


def nvmlDeviceWorkloadPowerProfileUpdateProfiles_v1(device: Device, updateProfiles: Any) -> int:
    return call("nvmlDeviceWorkloadPowerProfileUpdateProfiles_v1", device, updateProfiles)


def nvmlDevicePowerSmoothingActivatePresetProfile(device: Device, profile: Any) -> None:
    call("nvmlDevicePowerSmoothingActivatePresetProfile", device, profile)


def nvmlDevicePowerSmoothingUpdatePresetProfileParam(device: Device, profile: Any) -> None:
    call("nvmlDevicePowerSmoothingUpdatePresetProfileParam", device, profile)


def nvmlDevicePowerSmoothingSetState(device: Device, state: Any) -> None:
    call("nvmlDevicePowerSmoothingSetState", device, state)


def nvmlDevicePerfMetricsGetSamples_v1(device: Device, samples: Any) -> int:
    return call("nvmlDevicePerfMetricsGetSamples_v1", device, samples)


def nvmlDeviceSetAdaptiveTgpMode_v1(device: Device, mode: int) -> None:
    call("nvmlDeviceSetAdaptiveTgpMode_v1", device, mode)


def nvmlDeviceGetAdaptiveTgpModeInfo_v1(device: Device, info: Any) -> None:
    call("nvmlDeviceGetAdaptiveTgpModeInfo_v1", device, info)


def nvmlDeviceSetPowerManagementLimit_v2(
    device: Device, powerScope: int, powerLimit: int, version: int = h.nvmlPowerValue_v2
) -> int:
    value = c_nvmlPowerValue_v2_t(*map(fitted, (version, powerScope, powerLimit)))
    return call("nvmlDeviceSetPowerManagementLimit_v2", device, value)


def nvmlDeviceGetPowerMizerMode_v1(device: Device, info: Any) -> int:
    return attempt("nvmlDeviceGetPowerMizerMode_v1", device, info)


def nvmlDeviceSetPowerMizerMode_v1(device: Device, info: Any) -> int:
    return attempt("nvmlDeviceSetPowerMizerMode_v1", device, info)
