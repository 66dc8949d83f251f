"""Arguments for every NVML function, for nvidia-ml-py's interface and for pynvmlx.nvml.

An integer is one more than the one before it, so that two which are swapped show.
"""

import ctypes
import inspect
import itertools
import re
import uuid
from ctypes import byref, c_uint

import pynvml as reference

from pynvmlx import Error, nvml
from pynvmlx._native import discovery
from support.simulation import FOLDER

UNBOUND = re.compile("Vgpu|Grid|^nvmlUnit")
ALL = [name for name in vars(reference) if name.startswith("nvml")]
ALL = [name for name in ALL if inspect.isfunction(getattr(reference, name))]
_NOT_CALLS = re.compile("Friendly|ExceptionClass|nvmlInit|Shutdown")
FUNCTIONS = [name for name in ALL if not UNBOUND.search(name) and not _NOT_CALLS.search(name)]

_QUERY = re.compile(
    "nvml(Device|System|Gpm)?(Get|Query|IsMig|OnSameBoard|WorkloadPowerProfileGet|PerfMetricsGet)"
)
READ_ONLY = [name for name in FUNCTIONS if _QUERY.match(name)]

# nvidia-ml-py calls an older version of these than pynvmlx.nvml does, which tells more.
OLDER = {
    "nvmlDeviceGetAccountingStats",
    "nvmlDeviceGetGpuFabricInfo",
    "nvmlDeviceGetNvLinkInfo",
    "nvmlDeviceGetRetiredPages",
    "nvmlSystemGetConfComputeSettings",
}

NONCE = bytes(range(1, 33))


def require_simulated_driver():
    """Setters and made-up arguments must never reach a real GPU."""
    with open("/proc/self/maps") as maps:
        loaded = {line.split(maxsplit=5)[-1].strip() for line in maps if "/libnvidia-ml" in line}
    simulated = FOLDER / "libnvidia-ml.so.1"
    if loaded != {str(simulated.resolve())} or discovery.report("nvml")[0] != str(simulated):
        raise RuntimeError(f"Refusing to run on anything but the simulated NVML: {loaded}")


def own_name(name):
    """The function of pynvmlx.nvml that covers one of nvidia-ml-py's."""
    special = {
        "nvmlDeviceGetRemappedRows_v2": "deviceGetRemappedRowsInfo",
        "nvmlDeviceGetGpuFabricInfo_v4": "deviceGetGpuFabricCliques",
        "nvmlEventSetWait_v3": "eventSetWaitOperational",
    }
    return special.get(name) or name[4].lower() + re.sub(r"(_v\d+|V1?)$", "", name[5:])


def _required(function):
    parameters = inspect.signature(function).parameters.values()
    return [one.name for one in parameters if one.default is one.empty]


def _struct(api, kind, **values):
    struct = getattr(api, kind)()
    for name, value in values.items():
        setattr(struct, name, value)
    return struct


def _mask(api, *bits):
    return api.c_nvmlMask255_t((c_uint * 8)(sum(1 << bit for bit in bits)))


def _structs(api, n):
    """The last arguments of the functions that take structs or buffers, from the integer n on."""

    def by_value(kind, **values):
        return lambda: [_struct(api, kind, **values)]

    def by_ref(kind, **values):
        return lambda: [byref(_struct(api, kind, **values))]

    def into(kind):
        return lambda: [(getattr(api, kind) * 16)(), byref(c_uint(16))]

    def prm_counters():
        counter = api.c_nvmlPRMCounter_v1_t(n, api.c_nvmlPRMCounterInput_v1_t(n + 1))
        return [api.c_nvmlPRMCounterList_v1_t(1, (type(counter) * 1)(counter))]

    def telemetry():
        sample = api.c_nvmlNvlinkTelemetrySample_v1_t(n, n + 1, 16, (ctypes.c_ulonglong * 16)())
        return [api.c_nvmlNvlinkTelemetrySamples_v1_t(1, (type(sample) * 1)(sample))]

    def gpm_request():
        request = _struct(api, "c_nvmlGpmMetricsGet_t", version=1, numMetrics=1)
        request.sample1, request.sample2 = api.nvmlGpmSampleAlloc(), api.nvmlGpmSampleAlloc()
        request.metrics[0].metricId = n
        return [request]

    def perf_metrics():
        kind = api.c_nvmlPerfMetricsSamples_v1_t
        return [kind.from_buffer(bytearray(ctypes.sizeof(kind)))]

    def cper():
        cursor = api.c_nvmlCPERCursor_v1_t(n, api.nvmlDeviceGetUUID(last_gpu(api)))
        return [api.c_nvmlGetCPER_v1_t(cursor, (ctypes.c_ubyte * 16)(), 16)]

    def context_data():
        room = ctypes.cast((ctypes.c_ubyte * 16)(), ctypes.c_void_p)
        request = api.c_nvmlEventSetGetContextData_v1_t(room, n, 16)
        request.room = room
        return [request]

    offset = {"version": api.nvmlClockOffset_v1, "type": n, "pstate": n + 1}
    profiles = by_ref(
        "c_nvmlWorkloadPowerProfileRequestedProfiles_v1_t", requestedProfilesMask=_mask(api, 3, 7)
    )
    sram_entries = (api.c_nvmlEccSramUniqueUncorrectedErrorEntry_v1_t * 16)()
    return {
        "DeviceCreateGpuInstanceWithPlacement": by_ref(
            "c_nvmlGpuInstancePlacement_t", start=3, size=7
        ),
        "DeviceGetAdaptiveTgpModeInfo_v1": by_ref("c_nvmlAdaptiveTgpModeInfo_v1_t"),
        "DeviceGetBankRemapperStatus_v1": by_ref("c_nvmlEccBankRemapperStatus_v1_t"),
        "DeviceGetCapabilities": by_ref("c_nvmlDeviceCapabilities_v1_t"),
        "DeviceGetClockOffsets": by_ref("c_nvmlClockOffset_t", **offset),
        "DeviceGetGpuFabricInfo": by_ref("c_nvmlGpuFabricInfo_t"),
        "DeviceGetGpuFabricInfo_v4": by_ref("c_nvmlGpuFabricInfo_v4_t"),
        "DeviceGetGpuFabricInfoV": by_ref("c_nvmlGpuFabricInfo_v3_t"),
        "DeviceGetGpuInstancePossiblePlacements": into("c_nvmlGpuInstancePlacement_t"),
        "DeviceGetGpuInstances": into("c_nvmlGpuInstance_t"),
        "DeviceGetMemoryLimits_v1": by_value("c_nvmlGetMemoryLimits_v1_t", nameSpace="/job"),
        "DeviceGetNvlinkBwMode": by_ref("c_nvmlNvlinkGetBwMode_v1_t"),
        "DeviceGetNvLinkInfo": by_ref("c_nvmlNvLinkInfo_v2_t"),
        "DeviceGetNvLinkInfo_v3": by_ref("c_nvmlNvLinkInfo_v3_t"),
        "DeviceGetNvlinkSupportedBwModes": by_ref("c_nvmlNvlinkSupportedBwModes_v1_t"),
        "DeviceGetNvLinkTelemetrySamples_v1": telemetry,
        "DeviceGetPciInfoExt": by_ref("nvmlPciInfoExt_v1_t", version=api.nvmlPciInfoExt_v1),
        "DeviceGetPlatformInfo": by_ref("c_nvmlPlatformInfo_v2_t"),
        "DeviceGetPowerMizerMode_v1": by_ref("c_nvmlDevicePowerMizerModes_v1_t"),
        "DeviceGetRemappedRows_v2": by_ref("c_nvmlRemappedRowsInfo_v2_t"),
        "DeviceGetSramEccErrorStatus": by_ref("c_nvmlEccSramErrorStatus_v1_t"),
        "DeviceGetSramUniqueUncorrectedEccErrorCounts": by_ref(
            "c_nvmlEccSramUniqueUncorrectedErrorCounts_v1_t", entryCount=16, entries=sram_entries
        ),
        "DevicePerfMetricsGetSamples_v1": perf_metrics,
        "DevicePowerSmoothingActivatePresetProfile": by_ref(
            "c_nvmlPowerSmoothingProfile_v1_t", profileId=n
        ),
        "DevicePowerSmoothingSetState": by_ref("c_nvmlPowerSmoothingState_v1_t", state=n),
        "DevicePowerSmoothingUpdatePresetProfileParam": by_ref(
            "c_nvmlPowerSmoothingProfile_v1_t", profileId=n, paramId=n + 1, value=n + 2
        ),
        "DeviceReadPRMCounters_v1": prm_counters,
        "DeviceReadWritePRM_v1": by_value("c_nvmlPRMTLV_v1_t", dataSize=2, data=(3, 7)),
        "DeviceSetClockOffsets": by_ref("c_nvmlClockOffset_t", **offset, clockOffsetMHz=n + 2),
        "DeviceSetMemoryLimits_v1": by_value(
            "c_nvmlSetMemoryLimits_v1_t", nameSpace="/job", softLimit=n, hardLimit=n + 1
        ),
        "DeviceSetNvlinkBwMode": by_ref("c_nvmlNvlinkSetBwMode_v1_t", bwMode=n),
        "DeviceSetNvlinkBwModeAsync_v1": by_ref("c_nvmlNvlinkSetBwModeAsync_v1_t", bwMode=n),
        "DeviceSetNvLinkUtilizationControl": lambda: [
            api.nvmlNvLinkUtilizationControl_t(n + 2, n + 3),
            n + 4,
        ],
        "DeviceSetPowerMizerMode_v1": by_ref("c_nvmlDevicePowerMizerModes_v1_t", mode=n),
        "DeviceSetRusdSettings_v1": by_value("c_nvmlRusdSettings_v1_t", pollMask=n),
        "DeviceWorkloadPowerProfileClearRequestedProfiles": profiles,
        "DeviceWorkloadPowerProfileGetCurrentProfiles": by_ref(
            "c_nvmlWorkloadPowerProfileCurrentProfiles_v1_t"
        ),
        "DeviceWorkloadPowerProfileGetProfilesInfo": by_ref(
            "c_nvmlWorkloadPowerProfileProfilesInfo_v1_t"
        ),
        "DeviceWorkloadPowerProfileSetRequestedProfiles": profiles,
        "DeviceWorkloadPowerProfileUpdateProfiles_v1": by_ref(
            "c_nvmlWorkloadPowerProfileUpdateProfiles_v1_t",
            operation=n,
            updateProfilesMask=_mask(api, 3, 7),
        ),
        "EventSetGetContextCount_v1": by_value("c_nvmlEventSetGetContextCount_v1_t"),
        "EventSetGetContextData_v1": context_data,
        "EventSetGetContextInfo_v1": by_value("c_nvmlEventSetGetContextInfo_v1_t", index=n),
        "EventSetGetGpuOperationalEventContextLegacyXid_v1": by_value(
            "c_nvmlEventSetGetGpuOperationalEventContextLegacyXid_v1_t", index=n
        ),
        "EventSetRegisterGpuOperationalEvents_v1": lambda: [
            api.c_nvmlGpuOperationalEventConfig_v1_t(api.nvmlDeviceGetUUID(last_gpu(api)))
        ],
        "EventSetWait_v3": by_value("c_nvmlEventSetWait_v3_t", timeoutMs=n),
        "GpmMetricsGet": gpm_request,
        "GpuInstanceCreateComputeInstanceWithPlacement": by_ref(
            "c_nvmlComputeInstancePlacement_t", start=3, size=7
        ),
        "GpuInstanceGetComputeInstancePossiblePlacements": into("c_nvmlComputeInstancePlacement_t"),
        "GpuInstanceGetComputeInstances": into("c_nvmlComputeInstance_t"),
        "SystemEventSetWait": lambda: [(api.c_nvmlSystemEventData_v1_t * 64)(), 64],
        "SystemGetConfComputeSettings": by_ref("c_nvmlSystemConfComputeSettings_v1_t"),
        "SystemGetConfComputeSettings_v2": by_ref("c_nvmlSystemConfComputeSettings_v2_t"),
        "SystemGetCPER_v1": cper,
    }


def last_gpu(api):
    return api.nvmlDeviceGetHandleByIndex(api.nvmlDeviceGetCount() - 1)


def arguments(api, name, first=1):
    """For `api`, which is nvidia-ml-py or pynvmlx.pynvml."""
    gpu = last_gpu(api)

    def gpu_instance():
        require_simulated_driver()
        return api.nvmlDeviceCreateGpuInstance(gpu, 1)

    def gpu_uuid():
        text = api.nvmlDeviceGetUUID(gpu)
        return uuid.UUID(text[4:]).bytes if name.endswith("UUIDV") else text

    versions = {
        "nvmlDeviceGetRunningProcessDetailList": api.nvmlProcessDetailList_v1,
        "nvmlSystemEventSetCreate": api.nvmlSystemEventSetCreateRequest_v1,
        "nvmlSystemEventSetFree": api.nvmlSystemEventSetFreeRequest_v1,
        "nvmlSystemEventSetWait": api.nvmlSystemEventSetWaitRequest_v1,
        "nvmlSystemRegisterEvents": api.nvmlSystemRegisterEventRequest_v1,
    }
    makers = {
        **dict.fromkeys(("handle", "device", "handle1", "device1"), lambda: gpu),
        **dict.fromkeys(("handle2", "device2"), lambda: api.nvmlDeviceGetHandleByIndex(0)),
        **dict.fromkeys(("cpuSetSize", "nodeSetSize"), lambda: 128),
        "migDevice": lambda: _mig_device_or(gpu, api.nvmlDeviceGetMigDeviceHandleByIndex),
        "gpuInstance": gpu_instance,
        "computeInstance": lambda: api.nvmlGpuInstanceCreateComputeInstance(gpu_instance(), 1),
        "eventSet": api.nvmlEventSetCreate,
        "setHandle": lambda: api.nvmlSystemEventSetCreate(versions["nvmlSystemEventSetCreate"]),
        "gpmSample": api.nvmlGpmSampleAlloc,
        "pciInfo": lambda: api.nvmlDeviceGetPciInfo(gpu),
        "pciBusId": lambda: api.nvmlDeviceGetPciInfo(gpu).busId,
        "serial": lambda: api.nvmlDeviceGetSerial(gpu),
        "uuid": gpu_uuid,
        "version": lambda: versions[name],
        "hostname": lambda: "node7",
        "c_nonce": lambda: NONCE,
        "fieldIds": lambda: [nvml.FI_DEV_POWER_MAX_LIMIT, (nvml.FI_DEV_NVLINK_GET_STATE, 1)],
    }
    if name.startswith("nvmlGpuInstanceGetComputeInstanceProfileInfo"):
        makers["device"] = gpu_instance
    if name.endswith("UUIDV"):
        makers["type"] = lambda: api.NVML_UUID_TYPE_BINARY
    parameters = _required(getattr(reference, name))
    last = _structs(api, first).get(name[4:], list)()
    numbers = itertools.count(first)
    given = parameters[: len(parameters) - len(last)]
    if name == "nvmlDeviceGetThermalSettings":  # nvidia-ml-py's default keeps earlier answers.
        last = [api.c_nvmlGpuThermalSettings_t()]
    return [makers[one]() if one in makers else next(numbers) for one in given] + last


def _mig_device_or(gpu, find):
    try:
        return find(gpu, 0)
    except (reference.NVMLError, Error):
        return gpu


def own_arguments(name, first=1):
    """The same, as keywords for the function of pynvmlx.nvml that covers `name`."""
    gpu = nvml.deviceGetHandleByIndex(nvml.deviceGetCount() - 1)

    def gpu_instance():
        require_simulated_driver()
        return nvml.deviceCreateGpuInstance(gpu, 1)

    def gpu_uuid():
        text = nvml.deviceGetUUID(gpu)
        return uuid.UUID(text[4:]).bytes if name.endswith("UUIDV") else text

    makers = {
        **dict.fromkeys(("device", "device1"), lambda: gpu),
        **dict.fromkeys(("gpmSample", "sample1", "sample2"), nvml.gpmSampleAlloc),
        **dict.fromkeys(("placement", "profileIds"), lambda: (3, 7)),
        "device2": lambda: nvml.deviceGetHandleByIndex(0),
        "gpuInstance": gpu_instance,
        "computeInstance": lambda: nvml.gpuInstanceCreateComputeInstance(gpu_instance(), 1),
        "eventSet": nvml.systemEventSetCreate if "System" in name else nvml.eventSetCreate,
        "pciInfo": lambda: nvml.deviceGetPciInfo(gpu),
        "pciBusId": lambda: nvml.deviceGetPciInfo(gpu).busId,
        "serial": lambda: nvml.deviceGetSerial(gpu),
        "uuid": gpu_uuid,
        "nameSpace": lambda: "/job",
        "hostname": lambda: "node7",
        "nonce": lambda: NONCE,
        "data": lambda: bytes([3, 7]),
        "counters": lambda: [(first, first + 1)],
        "metricIds": lambda: [first],
        "fieldIds": lambda: [nvml.FI_DEV_POWER_MAX_LIMIT, (nvml.FI_DEV_NVLINK_GET_STATE, 1)],
    }
    if name.endswith("FromMigDeviceHandle"):
        makers["device"] = lambda: _mig_device_or(gpu, nvml.deviceGetMigDeviceHandleByIndex)
    optional = {
        "nvmlDeviceGetFanSpeed_v2": ["fan"],
        "nvmlDeviceGetMemoryAffinity": ["scope"],
        "nvmlDeviceGetProcessesUtilizationInfo": ["lastSeenTimeStamp"],
        "nvmlDeviceGetProcessUtilization": ["lastSeenTimeStamp"],
        "nvmlDeviceGetSamples": ["lastSeenTimeStamp"],
        "nvmlDeviceSetDefaultAutoBoostedClocksEnabled": ["flags"],
        "nvmlGpuInstanceGetComputeInstanceProfileInfo": ["engProfile"],
        "nvmlGpuInstanceGetComputeInstanceProfileInfoV": ["engProfile"],
    }
    parameters = _required(getattr(nvml, own_name(name))) + optional.get(name, [])
    if name == "nvmlDeviceSetPowerManagementLimit_v2":
        parameters.insert(1, "powerScope")
    numbers = itertools.count(first)
    return {one: makers[one]() if one in makers else next(numbers) for one in parameters}
