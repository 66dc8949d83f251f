"""The constants of nvidia-ml-py that nvml.h lacks, or has under other names."""

from ctypes import c_uint, c_ulonglong

from pynvmlx.pynvml import _header as h

NVML_VALUE_NOT_AVAILABLE_uint = c_uint(h.NVML_VALUE_NOT_AVAILABLE)
NVML_VALUE_NOT_AVAILABLE_ulonglong = c_ulonglong(h.NVML_VALUE_NOT_AVAILABLE)

NVML_DEVICE_PCI_BUS_ID_FMT = "%08X:%02X:%02X.0"
NVML_DEVICE_PCI_BUS_ID_LEGACY_FMT = "%04X:%02X:%02X.0"

NVML_DEVICE_GPU_FRU_PART_NUMBER_BUFFER_SIZE = 20
NVML_DEVICE_GPU_PART_NUMBER_BUFFER_SIZE = h.NVML_DEVICE_PART_NUMBER_BUFFER_SIZE
NVML_ECC_ERROR_TYPE_COUNT = h.NVML_MEMORY_ERROR_TYPE_COUNT
NVML_MAX_GPC_COUNT = 32
NVML_VGPU_METADATA_OPAQUE_DATA_SIZE = 260
NVML_VGPU_PGPU_METADATA_OPAQUE_DATA_SIZE = 256

NVML_NVLINK_MAX_LANES = 36
NVML_NVLINK_ERROR_DL_ECC_LANE0 = 0
NVML_NVLINK_ERROR_DL_ECC_LANE1 = 1
NVML_NVLINK_ERROR_DL_ECC_LANE2 = 2
NVML_NVLINK_ERROR_DL_ECC_LANE3 = 3
NVML_NVLINK_ERROR_DL_ECC_COUNT = 5

NVML_GPU_NVLINK_BW_MODE_FULL = 0
NVML_GPU_NVLINK_BW_MODE_OFF = 1
NVML_GPU_NVLINK_BW_MODE_MIN = 2
NVML_GPU_NVLINK_BW_MODE_HALF = 3
NVML_GPU_NVLINK_BW_MODE_3QUARTER = 4
NVML_GPU_NVLINK_BW_MODE_COUNT = 5

NVML_CC_KEY_ROTATION_THRESH_ATTACKER_ADVANTAGE_MIN = (
    h.NVML_CC_KEY_ROTATION_THRESHOLD_ATTACKER_ADVANTAGE_MIN
)
NVML_CC_KEY_ROTATION_THRESH_ATTACKER_ADVANTAGE_MAX = (
    h.NVML_CC_KEY_ROTATION_THRESHOLD_ATTACKER_ADVANTAGE_MAX
)
NVML_GPU_FABRIC_HEALTH_MASK_INCORRECT_CONFIURATION_INVALID_LOCATION = (
    h.NVML_GPU_FABRIC_HEALTH_MASK_INCORRECT_CONFIGURATION_INVALID_LOCATION
)

nvmlClocksEventReasonHwPowerBrakeSlowdown = h.nvmlClocksThrottleReasonHwPowerBrakeSlowdown
nvmlClocksEventReasonHwSlowdown = h.nvmlClocksThrottleReasonHwSlowdown
nvmlClocksEventReasonHwThermalSlowdown = h.nvmlClocksThrottleReasonHwThermalSlowdown
nvmlClocksEventReasonUserDefinedClocks = h.nvmlClocksThrottleReasonUserDefinedClocks
nvmlClocksThrottleReasonBoardLimit = h.nvmlClocksEventReasonBoardLimit
nvmlClocksThrottleReasonReliability = h.nvmlClocksEventReasonReliability

ConfComputeGetKeyRotationThresholdInfo_v1 = h.nvmlConfComputeGetKeyRotationThresholdInfo_v1
ConfComputeSetKeyRotationThresholdInfo_v1 = h.nvmlConfComputeSetKeyRotationThresholdInfo_v1
ProcessesUtilizationInfo_v1 = h.nvmlProcessesUtilizationInfo_v1
SystemDriverBranchInfo_v1 = h.nvmlSystemDriverBranchInfo_v1
VgpuHeterogeneousMode_v1 = h.nvmlVgpuHeterogeneousMode_v1
VgpuInstancesUtilizationInfo_v1 = h.nvmlVgpuInstancesUtilizationInfo_v1
VgpuPlacementId_v1 = h.nvmlVgpuPlacementId_v1
VgpuPlacementList_v1 = h.nvmlVgpuPlacementList_v1
VgpuPlacementList_v2 = h.nvmlVgpuPlacementList_v2
VgpuProcessesUtilizationInfo_v1 = h.nvmlVgpuProcessesUtilizationInfo_v1
VgpuRuntimeState_v1 = h.nvmlVgpuRuntimeState_v1
VgpuTypeBar1Info_v1 = h.nvmlVgpuTypeBar1Info_v1

# A version has its number in the top byte, and the struct's size in the other three.
nvmlPerfMetricsSamples_v1 = 1 << 24 | 115_344
nvmlUnrepairableMemory_v1 = 1 << 24 | 8

# The names that nvidia-ml-py gives to the ctypes type of each enum.
_ENUMS = """
    AdaptiveClockInfoStatus AffinityScope BrandType BridgeChipType BusType ClockId ClockLimitId
    ClockType ComputeMode ConfComputeCcFeature ConfComputeCcKeyRotationThreshAttackerAdv
    ConfComputeCpuCaps ConfComputeDevToolsMode ConfComputeGpuCaps ConfComputeGpusReadyState
    CoolerControl CoolerTarget DetachGpuState DeviceArchitecture DeviceGpuRecoveryAction
    DriverModel EccBitType EccCounterType EnableState EncoderQueryType EventDataType
    FBCSessionType FanControlPolicy FanState GpuFabricState GpuOperationMode
    GpuOperationalEventContextType GpuOperationalEventLogLevel GpuP2PCapsIndex GpuP2PStatus
    GpuTopologyLevel InforomObject LedColor MemoryErrorType MemoryLocation NvLinkCapability
    NvLinkDeviceType NvLinkEccLaneErrorCounter NvLinkErrorCounter NvLinkUtilizationCountPktTypes
    NvLinkUtilizationCountUnits NvlinkVersion OperationalEventSeverity PageRetirementCause
    PcieAtomicsCapability PcieLinkMaxSpeed PcieLinkState PcieUtilCounter PerfPolicyType
    PowerMizerMode PowerScopeType PowerSource ProcessMode Pstates RestrictedAPI Return
    SamplingType TemperatureSensors TemperatureThresholds ValueType
"""
ENUM_TYPES = {f"_nvml{name}_t": c_uint for name in _ENUMS.split()}
