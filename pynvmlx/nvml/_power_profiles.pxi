# Power profiles for kinds of workload, and the driver's models of power against performance.

cdef extern from "drivers/nvml_api.h":
    enum:
        NVML_PERF_METRICS_CONTROLLER_SAMPLE_CONTROLLER_MAX_NUM
        NVML_PERF_METRICS_CONTROLLER_TYPE_DLPPC_2X
        NVML_PERF_METRICS_CONTROLLER_TYPE_PFPP_1X
        NVML_PERF_METRICS_SAMPLE_COUNT
        NVML_WORKLOAD_POWER_MAX_PROFILES
        nvmlWorkloadPowerProfileCurrentProfiles_v1
        nvmlWorkloadPowerProfileProfilesInfo_v1
        nvmlWorkloadPowerProfileRequestedProfiles_v1
        RAILS "NVML_PERF_METRICS_PWR_MODEL_DLPPM_1X_MAX_CORE_RAILS"
        INFERENCES "NVML_PERF_METRICS_NNE_DESC_INFERENCE_LOOPS_MAX"
        DRAM_CLOCKS \
            "NVML_PERF_METRICS_PWR_MODEL_METRICS_DLPPM_1X_OBESRVED_INTIAL_DRAMCLK_ESTIMATES_MAX"
        INPUTS "NVML_PERF_METRICS_PWR_MODEL_SCALE_METRICS_INPUT_MAX"
        POINTS "NVML_PERF_METRICS_PWR_MODEL_SCALE_LOOPS_MAX_PFPP_1X"

    ctypedef struct nvmlMask255_t:
        unsigned int* mask

    ctypedef struct nvmlWorkloadPowerProfileInfo_t:
        unsigned int profileId, priority
        nvmlMask255_t conflictingMask

    ctypedef struct nvmlWorkloadPowerProfileProfilesInfo_t:
        nvmlMask255_t perfProfilesMask
        nvmlWorkloadPowerProfileInfo_t* perfProfile

    ctypedef struct nvmlWorkloadPowerProfileCurrentProfiles_t:
        nvmlMask255_t perfProfilesMask, requestedProfilesMask, enforcedProfilesMask

    ctypedef struct nvmlWorkloadPowerProfileRequestedProfiles_t:
        nvmlMask255_t requestedProfilesMask

    ctypedef struct nvmlWorkloadPowerProfileUpdateProfiles_v1_t:
        unsigned int operation
        nvmlMask255_t updateProfilesMask

    ctypedef struct nvmlPmgrPwrTuple_t:
        unsigned int pwrmW

    ctypedef struct nvmlRailMetrics_t:
        unsigned int freqkHz
        unsigned long long utilPct

    ctypedef struct nvmlCoreRailMetrics_t:
        nvmlRailMetrics_t[RAILS] rails

    ctypedef struct nvmlPwrModelMetricsDlppm1xPerf_t:
        unsigned int perfms

    ctypedef struct nvmlPwrModelMetricsDlppm1x_t:
        unsigned char bValid
        nvmlCoreRailMetrics_t coreRail
        nvmlRailMetrics_t fbRail
        nvmlPmgrPwrTuple_t tgpPwrTuple
        nvmlPwrModelMetricsDlppm1xPerf_t perfMetrics

    ctypedef struct nvmlPwrModelMetricsDlppm1xDramclkEstimates_t:
        nvmlPwrModelMetricsDlppm1x_t[INFERENCES] estimatedMetrics
        unsigned char numEstimatedMetrics

    ctypedef struct nvmlObservedMetrics_t:
        nvmlPwrModelMetricsDlppm1xDramclkEstimates_t[DRAM_CLOCKS] initialDramclkEst
        unsigned char bValid
        nvmlCoreRailMetrics_t coreRail
        nvmlRailMetrics_t fbRail
        nvmlPmgrPwrTuple_t tgpPwrTuple
        nvmlPwrModelMetricsDlppm1xPerf_t perfMetrics

    ctypedef struct nvmlPwrModelMetricsSamplePfpp1x_t:
        unsigned int[INPUTS] freqkHz
        unsigned int estTgpPwrmW

    ctypedef struct nvmlPwrModelOperatingPointPfpp1x_t:
        unsigned int freqkHz, pwrmW

    ctypedef struct nvmlPwrModelMetricsPfpp1x_t:
        unsigned char numVfPoints
        nvmlPwrModelMetricsSamplePfpp1x_t[POINTS] estimatedMetrics
        unsigned char bValid
        nvmlPwrModelOperatingPointPfpp1x_t maxPerfPerWattPoint, fmaxAtVmaxPoint
        unsigned int tgpHeadroommW

    ctypedef struct nvmlPerfMetricControllerSample_t:
        unsigned int controllerType
        nvmlObservedMetrics_t observed "data.dlppc2x.observedMetrics"
        nvmlPwrModelMetricsPfpp1x_t estimated "data.pfpp1x.estimatedMetrics"

    ctypedef struct nvmlPerfMetricsSample_t:
        unsigned char numControllerData
        nvmlPerfMetricControllerSample_t* controllerData

    ctypedef struct nvmlPerfMetricsSamples_v1_t:
        unsigned int numSamples
        nvmlPerfMetricsSample_t* samples


class WorkloadPowerProfileInfo(Result):
    """A POWER_PROFILE_*, its priority (lowest first) and the profiles that conflict with it
    (nvmlWorkloadPowerProfileInfo_t).
    """


class WorkloadPowerProfiles(Result):
    """Lists of POWER_PROFILE_* ids (nvmlWorkloadPowerProfileCurrentProfiles_t)."""


cdef list _ids(const nvmlMask255_t* bits):
    cdef int n
    return [n for n in range(NVML_WORKLOAD_POWER_MAX_PROFILES) if bits.mask[n // 32] >> n % 32 & 1]


cdef int _set_ids(nvmlMask255_t* bits, profileIds) except -1:
    cdef unsigned int n
    for profileId in each(profileIds):
        n = uint8(profileId)
        bits.mask[n // 32] |= 1U << n % 32
    return 0


def deviceWorkloadPowerProfileGetProfilesInfo(
    Device device not None
) -> list[WorkloadPowerProfileInfo]:
    """The profiles that the GPU has (nvmlDeviceWorkloadPowerProfileGetProfilesInfo)."""
    cdef nvmlWorkloadPowerProfileProfilesInfo_t info
    cdef nvmlWorkloadPowerProfileInfo_t* one
    versioned(&info, nvmlWorkloadPowerProfileProfilesInfo_v1)
    call(api.DeviceWorkloadPowerProfileGetProfilesInfo, device.handle, &info)
    profiles = []
    for n in _ids(&info.perfProfilesMask):
        one = &info.perfProfile[n]
        fields = {"profileId": one.profileId, "priority": one.priority}
        fields["conflicting"] = _ids(&one.conflictingMask)
        profiles.append(result(WorkloadPowerProfileInfo, fields))
    return profiles


def deviceWorkloadPowerProfileGetCurrentProfiles(Device device not None) -> WorkloadPowerProfiles:
    """The power profiles that are supported, requested and enforced
    (nvmlDeviceWorkloadPowerProfileGetCurrentProfiles).
    """
    cdef nvmlWorkloadPowerProfileCurrentProfiles_t now
    versioned(&now, nvmlWorkloadPowerProfileCurrentProfiles_v1)
    call(api.DeviceWorkloadPowerProfileGetCurrentProfiles, device.handle, &now)
    fields = {
        "supported": _ids(&now.perfProfilesMask),
        "requested": _ids(&now.requestedProfilesMask),
        "enforced": _ids(&now.enforcedProfilesMask),
    }
    return result(WorkloadPowerProfiles, fields)


def deviceWorkloadPowerProfileSetRequestedProfiles(
    Device device not None, profileIds: Iterable[int]
) -> None:
    """Add these power profiles to the requested ones
    (nvmlDeviceWorkloadPowerProfileSetRequestedProfiles).
    """
    cdef nvmlWorkloadPowerProfileRequestedProfiles_t request
    versioned(&request, nvmlWorkloadPowerProfileRequestedProfiles_v1)
    _set_ids(&request.requestedProfilesMask, profileIds)
    call(api.DeviceWorkloadPowerProfileSetRequestedProfiles, device.handle, &request)


def deviceWorkloadPowerProfileClearRequestedProfiles(
    Device device not None, profileIds: Iterable[int]
) -> None:
    """Remove these power profiles from the requested ones
    (nvmlDeviceWorkloadPowerProfileClearRequestedProfiles).
    """
    cdef nvmlWorkloadPowerProfileRequestedProfiles_t request
    versioned(&request, nvmlWorkloadPowerProfileRequestedProfiles_v1)
    _set_ids(&request.requestedProfilesMask, profileIds)
    call(api.DeviceWorkloadPowerProfileClearRequestedProfiles, device.handle, &request)


def deviceWorkloadPowerProfileUpdateProfiles(
    Device device not None, operation, profileIds: Iterable[int]
) -> None:
    """Apply a POWER_PROFILE_OPERATION_* to these profiles
    (nvmlDeviceWorkloadPowerProfileUpdateProfiles).
    """
    cdef nvmlWorkloadPowerProfileUpdateProfiles_v1_t request
    zeroed(&request)
    put(&request.operation, uint(operation))
    _set_ids(&request.updateProfilesMask, profileIds)
    call(api.DeviceWorkloadPowerProfileUpdateProfiles_v1, device.handle, &request)


cdef dict _controller(const nvmlPerfMetricControllerSample_t* sample):
    cdef dict fields = {}
    if sample.controllerType == NVML_PERF_METRICS_CONTROLLER_TYPE_DLPPC_2X:
        fields = sample.observed
        for estimate in fields["initialDramclkEst"]:
            del estimate["estimatedMetrics"][estimate.pop("numEstimatedMetrics"):]
    elif sample.controllerType == NVML_PERF_METRICS_CONTROLLER_TYPE_PFPP_1X:
        fields = sample.estimated
        del fields["estimatedMetrics"][fields.pop("numVfPoints"):]
    return {"controllerType": sample.controllerType} | fields


def devicePerfMetricsGetSamples(Device device not None) -> list[list[dict[str, Any]]]:
    """Recent states of the driver's power controllers (nvmlDevicePerfMetricsGetSamples).

    For each sample and controller, its PERF_METRICS_CONTROLLER_TYPE_* as controllerType and the
    header's nested structs as dicts, whose names give their units: freqkHz, pwrmW.
    """
    cdef vector[nvmlPerfMetricsSamples_v1_t] heap
    cdef nvmlPerfMetricsSample_t* sample
    cdef unsigned int n, count
    heap.resize(1)
    call(api.DevicePerfMetricsGetSamples_v1, device.handle, heap.data())
    samples = []
    for n in range(min(heap[0].numSamples, <unsigned int>NVML_PERF_METRICS_SAMPLE_COUNT)):
        sample = &heap[0].samples[n]
        count = min(
            sample.numControllerData, <int>NVML_PERF_METRICS_CONTROLLER_SAMPLE_CONTROLLER_MAX_NUM
        )
        samples.append([_controller(&sample.controllerData[m]) for m in range(count)])
    return samples
