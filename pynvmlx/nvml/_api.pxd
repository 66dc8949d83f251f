# The core's table of NVML functions, and its choices among their versions.

from libcpp.string cimport string
from libcpp.vector cimport vector

from pynvmlx._native.errors cimport raise_python_error


cdef extern from "drivers/nvml_api.h" nogil:
    ctypedef struct nvmlDevice_st
    ctypedef nvmlDevice_st* nvmlDevice_t

    ctypedef struct nvmlMemory_v2_t:
        unsigned int version
        unsigned long long total, reserved, free, used

    ctypedef struct nvmlProcessInfo_v2_t:
        pass

    ctypedef union nvmlValue_t:
        double dVal


cdef extern from "drivers/nvml_versions.h" namespace "pynvmlx::nvml" nogil:
    cdef struct RetiredPage:
        pass

    int get_memory(nvmlDevice_t, nvmlMemory_v2_t*)
    int get_temperature(nvmlDevice_t, unsigned int sensor, int*)
    int get_clocks_event_reasons(nvmlDevice_t, unsigned long long*)
    int get_processes(
        nvmlDevice_t, unsigned int mode, vector[nvmlProcessInfo_v2_t]*
    ) except +raise_python_error
    int get_retired_pages(
        nvmlDevice_t, unsigned int cause, vector[RetiredPage]*
    ) except +raise_python_error
    double value_as_double(unsigned int type, const nvmlValue_t&)


cdef extern from "drivers/nvml_api.h" namespace "pynvmlx::nvml" nogil:
    void init(unsigned int flags) except +raise_python_error
    bint is_held()
    string status_text(int status) except +raise_python_error

    cdef cppclass Function:
        bint exists()

    cdef cppclass Api:
        Function ComputeInstanceDestroy, ComputeInstanceGetInfo_v2, DeviceClearAccountingPids
        Function DeviceClearCpuAffinity, DeviceClearEccErrorCounts, DeviceClearFieldValues
        Function DeviceCreateGpuInstance, DeviceCreateGpuInstanceWithPlacement, DeviceDiscoverGpus
        Function DeviceFreezeNvLinkUtilizationCounter, DeviceGetAPIRestriction
        Function DeviceGetAccountingBufferSize, DeviceGetAccountingMode, DeviceGetAccountingPids
        Function DeviceGetAccountingStats, DeviceGetAccountingStats_v2
        Function DeviceGetAdaptiveClockInfoStatus, DeviceGetAdaptiveTgpModeInfo_v1
        Function DeviceGetAddressingMode, DeviceGetApplicationsClock, DeviceGetArchitecture
        Function DeviceGetAttributes_v2, DeviceGetAutoBoostedClocksEnabled, DeviceGetBAR1MemoryInfo
        Function DeviceGetBBXTimeData_v1, DeviceGetBankRemapperStatus_v1, DeviceGetBoardId
        Function DeviceGetBoardPartNumber, DeviceGetBrand, DeviceGetBridgeChipInfo
        Function DeviceGetBusType, DeviceGetC2cModeInfoV, DeviceGetCapabilities
        Function DeviceGetClkMonStatus, DeviceGetClock, DeviceGetClockInfo, DeviceGetClockOffsets
        Function DeviceGetComputeInstanceId, DeviceGetComputeMode
        Function DeviceGetConfComputeGpuAttestationReport, DeviceGetConfComputeGpuCertificate
        Function DeviceGetConfComputeMemSizeInfo, DeviceGetConfComputeProtectedMemoryUsage
        Function DeviceGetCoolerInfo, DeviceGetCount_v2, DeviceGetCpuAffinity
        Function DeviceGetCpuAffinityWithinScope, DeviceGetCudaComputeCapability
        Function DeviceGetCurrPcieLinkGeneration, DeviceGetCurrPcieLinkWidth
        Function DeviceGetCurrentClockFreqs, DeviceGetCurrentClocksThrottleReasons
        Function DeviceGetDecoderUtilization, DeviceGetDefaultApplicationsClock
        Function DeviceGetDefaultEccMode, DeviceGetDetailedEccErrors
        Function DeviceGetDeviceHandleFromMigDeviceHandle, DeviceGetDisplayActive
        Function DeviceGetDisplayMode, DeviceGetDramEncryptionMode, DeviceGetDriverModel
        Function DeviceGetDriverModel_v2, DeviceGetDynamicPstatesInfo, DeviceGetEccMode
        Function DeviceGetEncoderCapacity, DeviceGetEncoderSessions, DeviceGetEncoderStats
        Function DeviceGetEncoderUtilization, DeviceGetEnforcedPowerLimit, DeviceGetFBCSessions
        Function DeviceGetFBCStats, DeviceGetFanControlPolicy_v2, DeviceGetFanSpeed
        Function DeviceGetFanSpeedRPM, DeviceGetFanSpeed_v2, DeviceGetFieldValues
        Function DeviceGetGpcClkMinMaxVfOffset, DeviceGetGpcClkVfOffset, DeviceGetGpuFabricInfo
        Function DeviceGetGpuFabricInfoV, DeviceGetGpuFabricInfo_v4, DeviceGetGpuInstanceById
        Function DeviceGetGpuInstanceId, DeviceGetGpuInstancePossiblePlacements_v2
        Function DeviceGetGpuInstanceProfileInfoByIdV, DeviceGetGpuInstanceProfileInfoV
        Function DeviceGetGpuInstanceRemainingCapacity, DeviceGetGpuInstances
        Function DeviceGetGpuMaxPcieLinkGeneration, DeviceGetGpuOperationMode
        Function DeviceGetGpuUptime_v1, DeviceGetGspFirmwareMode, DeviceGetGspFirmwareVersion
        Function DeviceGetHandleByIndex_v2, DeviceGetHandleByPciBusId_v2, DeviceGetHandleBySerial
        Function DeviceGetHandleByUUID, DeviceGetHandleByUUIDV, DeviceGetHostname_v1
        Function DeviceGetIndex, DeviceGetInforomConfigurationChecksum
        Function DeviceGetInforomImageVersion, DeviceGetInforomVersion, DeviceGetIrqNum
        Function DeviceGetJpgUtilization, DeviceGetLastBBXFlushTime, DeviceGetMarginTemperature
        Function DeviceGetMaxClockInfo, DeviceGetMaxCustomerBoostClock, DeviceGetMaxMigDeviceCount
        Function DeviceGetMaxPcieLinkGeneration, DeviceGetMaxPcieLinkWidth
        Function DeviceGetMemClkMinMaxVfOffset, DeviceGetMemClkVfOffset, DeviceGetMemoryAffinity
        Function DeviceGetMemoryBusWidth, DeviceGetMemoryErrorCounter, DeviceGetMemoryLimits_v1
        Function DeviceGetMigDeviceHandleByIndex, DeviceGetMigMode, DeviceGetMinMaxClockOfPState
        Function DeviceGetMinMaxFanSpeed, DeviceGetMinorNumber, DeviceGetModuleId
        Function DeviceGetMultiGpuBoard, DeviceGetName, DeviceGetNumFans, DeviceGetNumGpuCores
        Function DeviceGetNumaNodeId, DeviceGetNvLinkCapability, DeviceGetNvLinkErrorCounter
        Function DeviceGetNvLinkInfo, DeviceGetNvLinkInfo_v3, DeviceGetNvLinkRemoteDeviceType
        Function DeviceGetNvLinkRemotePciInfo_v2, DeviceGetNvLinkState
        Function DeviceGetNvLinkTelemetrySamples_v1, DeviceGetNvLinkUtilizationControl
        Function DeviceGetNvLinkUtilizationCounter, DeviceGetNvLinkVersion, DeviceGetNvlinkBwMode
        Function DeviceGetNvlinkSupportedBwModes, DeviceGetOfaUtilization, DeviceGetP2PStatus
        Function DeviceGetPciInfoExt, DeviceGetPciInfo_v3, DeviceGetPcieLinkMaxSpeed
        Function DeviceGetPcieReplayCounter, DeviceGetPcieSpeed, DeviceGetPcieThroughput
        Function DeviceGetPdi, DeviceGetPerformanceModes, DeviceGetPerformanceState
        Function DeviceGetPersistenceMode, DeviceGetPgpuMetadataString, DeviceGetPlatformInfo
        Function DeviceGetPowerManagementDefaultLimit, DeviceGetPowerManagementLimit
        Function DeviceGetPowerManagementLimitConstraints, DeviceGetPowerManagementMode
        Function DeviceGetPowerMizerMode_v1, DeviceGetPowerSource, DeviceGetPowerState
        Function DeviceGetPowerUsage, DeviceGetProcessUtilization
        Function DeviceGetProcessesUtilizationInfo, DeviceGetRemappedRows, DeviceGetRemappedRows_v2
        Function DeviceGetRepairStatus, DeviceGetRetiredPagesPendingStatus
        Function DeviceGetRowRemapperHistogram, DeviceGetRunningProcessDetailList, DeviceGetSamples
        Function DeviceGetSerial, DeviceGetSramEccErrorStatus
        Function DeviceGetSramUniqueUncorrectedEccErrorCounts, DeviceGetSupportedClocksEventReasons
        Function DeviceGetSupportedClocksThrottleReasons, DeviceGetSupportedEventTypes
        Function DeviceGetSupportedGraphicsClocks, DeviceGetSupportedMemoryClocks
        Function DeviceGetSupportedPerformanceStates, DeviceGetTargetFanSpeed
        Function DeviceGetTemperatureThreshold, DeviceGetThermalSettings
        Function DeviceGetTopologyCommonAncestor, DeviceGetTopologyNearestGpus
        Function DeviceGetTotalEccErrors, DeviceGetTotalEnergyConsumption, DeviceGetUUID
        Function DeviceGetUnrepairableMemoryFlag_v1, DeviceGetUtilizationRates
        Function DeviceGetVbiosVersion, DeviceGetViolationStatus, DeviceGetVirtualizationMode
        Function DeviceIsMigDeviceHandle, DeviceModifyDrainState, DeviceOnSameBoard
        Function DevicePerfMetricsGetSamples_v1, DevicePowerSmoothingActivatePresetProfile
        Function DevicePowerSmoothingSetState, DevicePowerSmoothingUpdatePresetProfileParam
        Function DeviceQueryDrainState, DeviceReadPRMCounters_v1, DeviceReadWritePRM_v1
        Function DeviceRegisterEvents, DeviceRemoveGpu_v2, DeviceResetApplicationsClocks
        Function DeviceResetGpuLockedClocks, DeviceResetMemoryLockedClocks
        Function DeviceResetNvLinkErrorCounters, DeviceResetNvLinkUtilizationCounter
        Function DeviceSetAPIRestriction, DeviceSetAccountingMode, DeviceSetAdaptiveTgpMode_v1
        Function DeviceSetApplicationsClocks, DeviceSetAutoBoostedClocksEnabled
        Function DeviceSetClockOffsets, DeviceSetComputeMode
        Function DeviceSetConfComputeUnprotectedMemSize, DeviceSetCpuAffinity
        Function DeviceSetDefaultAutoBoostedClocksEnabled, DeviceSetDefaultFanSpeed_v2
        Function DeviceSetDramEncryptionMode, DeviceSetDriverModel, DeviceSetEccMode
        Function DeviceSetFanControlPolicy, DeviceSetFanSpeed_v2, DeviceSetGpcClkVfOffset
        Function DeviceSetGpuLockedClocks, DeviceSetGpuOperationMode, DeviceSetHostname_v1
        Function DeviceSetMemClkVfOffset, DeviceSetMemoryLimits_v1, DeviceSetMemoryLockedClocks
        Function DeviceSetMigMode, DeviceSetNvLinkDeviceLowPowerThreshold
        Function DeviceSetNvLinkUtilizationControl, DeviceSetNvlinkBwMode
        Function DeviceSetNvlinkBwModeAsync_v1, DeviceSetPersistenceMode
        Function DeviceSetPowerManagementLimit, DeviceSetPowerManagementLimit_v2
        Function DeviceSetPowerMizerMode_v1, DeviceSetRusdSettings_v1
        Function DeviceSetTemperatureThreshold, DeviceSetVirtualizationMode, DeviceValidateInforom
        Function DeviceWorkloadPowerProfileClearRequestedProfiles
        Function DeviceWorkloadPowerProfileGetCurrentProfiles
        Function DeviceWorkloadPowerProfileGetProfilesInfo
        Function DeviceWorkloadPowerProfileSetRequestedProfiles
        Function DeviceWorkloadPowerProfileUpdateProfiles_v1, EventSetCreate, EventSetFree
        Function EventSetGetContextCount_v1, EventSetGetContextData_v1, EventSetGetContextInfo_v1
        Function EventSetGetGpuOperationalEventContextLegacyXid_v1
        Function EventSetRegisterGpuOperationalEvents_v1, EventSetWait_v2, EventSetWait_v3
        Function GetExcludedDeviceCount, GetExcludedDeviceInfoByIndex, GpmMetricsGet
        Function GpmMigSampleGet, GpmQueryDeviceSupport, GpmQueryIfStreamingEnabled, GpmSampleAlloc
        Function GpmSampleFree, GpmSampleGet, GpmSetStreamingEnabled
        Function GpuInstanceCreateComputeInstance, GpuInstanceCreateComputeInstanceWithPlacement
        Function GpuInstanceDestroy, GpuInstanceGetComputeInstanceById
        Function GpuInstanceGetComputeInstancePossiblePlacements
        Function GpuInstanceGetComputeInstanceProfileInfoV
        Function GpuInstanceGetComputeInstanceRemainingCapacity, GpuInstanceGetComputeInstances
        Function GpuInstanceGetInfo, Shutdown, SystemEventSetCreate, SystemEventSetFree
        Function SystemEventSetWait, SystemGetCPER_v1, SystemGetConfComputeCapabilities
        Function SystemGetConfComputeGpusReadyState, SystemGetConfComputeKeyRotationThresholdInfo
        Function SystemGetConfComputeSettings, SystemGetConfComputeSettings_v2
        Function SystemGetConfComputeState, SystemGetCudaDriverVersion_v2, SystemGetDriverBranch
        Function SystemGetDriverVersion, SystemGetHicVersion, SystemGetNVMLVersion
        Function SystemGetNvlinkBwMode, SystemGetProcessName, SystemGetTopologyGpuSet
        Function SystemRegisterEvents, SystemSetConfComputeGpusReadyState
        Function SystemSetConfComputeKeyRotationThresholdInfo, SystemSetNvlinkBwMode

    Api api
