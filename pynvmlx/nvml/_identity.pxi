# Finding GPUs, and telling them apart.

cdef extern from "drivers/nvml_api.h":
    enum:
        NVML_DEVICE_UUID_BINARY_LEN
        NVML_GSP_FIRMWARE_VERSION_BUF_SIZE
        NVML_UUID_TYPE_BINARY
        nvmlDeviceCapabilities_v1
        nvmlPdi_v1
        nvmlPlatformInfo_v1
        nvmlPlatformInfo_v2
        nvmlUUID_v1

    ctypedef struct nvmlUUID_t:
        unsigned int type
        unsigned char* bytes "value.bytes"

    ctypedef struct nvmlPdi_t:
        unsigned long long value

    ctypedef struct nvmlDeviceCapabilities_t:
        unsigned int capMask

    ctypedef struct nvmlPlatformInfo_v2_t:
        unsigned char[1] ibGuid, chassisSerialNumber
        unsigned char slotNumber, trayIndex, hostId, peerType, moduleId

    ctypedef struct nvmlBBXTimeData_v1_t:
        unsigned int timeRun

    ctypedef struct nvmlGpuUptime_v1_t:
        unsigned int uptime


class PlatformInfo(Result):
    """Where a GPU sits in a rack (nvmlPlatformInfo_t)."""


def deviceGetCount() -> int:
    """How many GPUs NVML knows (nvmlDeviceGetCount)."""
    return read(api.DeviceGetCount_v2)


def deviceGetHandleByIndex(index) -> Device:
    """The GPU with this number in nvidia-smi, which may not be CUDA's (nvmlDeviceGetHandleByIndex).
    """
    cdef void* handle = NULL
    call(api.DeviceGetHandleByIndex_v2, uint(index), &handle)
    return wrap(Device, handle)


def deviceGetHandleByUUID(uuid: str | bytes) -> Device:
    """The GPU or MIG instance with this UUID, as text or 16 bytes (nvmlDeviceGetHandleByUUID).
    """
    cdef void* handle = NULL
    cdef nvmlUUID_t binary
    if isinstance(uuid, str):
        encoded = from_text(str(uuid))
        call(api.DeviceGetHandleByUUID, <const char*>encoded, &handle)
    elif isinstance(uuid, bytes) and len(uuid) == NVML_DEVICE_UUID_BINARY_LEN:
        versioned(&binary, nvmlUUID_v1).type = NVML_UUID_TYPE_BINARY
        memcpy(binary.bytes, <const char*>uuid, NVML_DEVICE_UUID_BINARY_LEN)
        call(api.DeviceGetHandleByUUIDV, &binary, &handle)
    else:
        raise TypeError(f"uuid must be a string or 16 bytes, not {uuid!r}")
    return wrap(Device, handle)


def deviceGetHandleByPciBusId(str pciBusId not None) -> Device:
    """The GPU at this address, such as "00000000:1B:00.0" (nvmlDeviceGetHandleByPciBusId)."""
    cdef void* handle = NULL
    encoded = from_text(pciBusId)
    call(api.DeviceGetHandleByPciBusId_v2, <const char*>encoded, &handle)
    return wrap(Device, handle)


def deviceGetHandleBySerial(str serial not None) -> Device:
    """The GPU on the board with this serial number (nvmlDeviceGetHandleBySerial)."""
    cdef void* handle = NULL
    encoded = from_text(serial)
    call(api.DeviceGetHandleBySerial, <const char*>encoded, &handle)
    return wrap(Device, handle)


def deviceGetIndex(Device device not None) -> int:
    """The GPU's number in NVML and nvidia-smi (nvmlDeviceGetIndex)."""
    return read(api.DeviceGetIndex, device.handle)


def deviceGetMinorNumber(Device device not None) -> int:
    """The N of the GPU's /dev/nvidiaN (nvmlDeviceGetMinorNumber)."""
    return read(api.DeviceGetMinorNumber, device.handle)


def deviceGetName(Device device not None) -> str:
    """The name of the model (nvmlDeviceGetName)."""
    return read_text(api.DeviceGetName, device.handle)


def deviceGetUUID(Device device not None) -> str:
    """The UUID, which begins with "GPU-" or "MIG-" (nvmlDeviceGetUUID)."""
    return read_text(api.DeviceGetUUID, device.handle)


def deviceGetSerial(Device device not None) -> str:
    """The serial number that is printed on the board (nvmlDeviceGetSerial)."""
    return read_text(api.DeviceGetSerial, device.handle)


def deviceGetPdi(Device device not None) -> int:
    """The 64-bit identifier of the chip itself (nvmlDeviceGetPdi)."""
    cdef nvmlPdi_t pdi
    call(api.DeviceGetPdi, device.handle, versioned(&pdi, nvmlPdi_v1))
    return pdi.value


def deviceGetBrand(Device device not None) -> int:
    """The product line, a BRAND_* (nvmlDeviceGetBrand)."""
    return read(api.DeviceGetBrand, device.handle)


def deviceGetArchitecture(Device device not None) -> int:
    """The generation, a DEVICE_ARCH_* (nvmlDeviceGetArchitecture)."""
    return read(api.DeviceGetArchitecture, device.handle)


def deviceGetCudaComputeCapability(Device device not None) -> tuple[int, int]:
    """The compute capability, as its major and minor number (nvmlDeviceGetCudaComputeCapability).
    """
    return read(api.DeviceGetCudaComputeCapability, device.handle)


def deviceGetNumGpuCores(Device device not None) -> int:
    """How many CUDA cores the GPU has (nvmlDeviceGetNumGpuCores)."""
    return read(api.DeviceGetNumGpuCores, device.handle)


def deviceGetCapabilities(Device device not None) -> int:
    """A mask of DEV_CAP_* bits (nvmlDeviceGetCapabilities)."""
    cdef nvmlDeviceCapabilities_t found
    call(api.DeviceGetCapabilities, device.handle, versioned(&found, nvmlDeviceCapabilities_v1))
    return found.capMask


def deviceGetBoardId(Device device not None) -> int:
    """A number that the GPUs of one board share (nvmlDeviceGetBoardId)."""
    return read(api.DeviceGetBoardId, device.handle)


def deviceGetBoardPartNumber(Device device not None) -> str:
    """The board's part number (nvmlDeviceGetBoardPartNumber)."""
    return read_text(api.DeviceGetBoardPartNumber, device.handle)


def deviceGetMultiGpuBoard(Device device not None) -> bool:
    """Whether the GPU shares its board with another (nvmlDeviceGetMultiGpuBoard)."""
    return read(api.DeviceGetMultiGpuBoard, device.handle) != 0


def deviceGetModuleId(Device device not None) -> int:
    """The number of the GPU's socket on its baseboard (nvmlDeviceGetModuleId)."""
    return read(api.DeviceGetModuleId, device.handle)


def deviceGetPlatformInfo(Device device not None) -> PlatformInfo:
    """The GPU's chassis, slot and tray (nvmlDeviceGetPlatformInfo)."""
    cdef nvmlPlatformInfo_v2_t info
    versioned(&info, nvmlPlatformInfo_v2)
    status = attempt(api.DeviceGetPlatformInfo, device.handle, &info)
    if status == NVML_ERROR_ARGUMENT_VERSION_MISMATCH:  # Version 1 has the same layout.
        versioned(&info, nvmlPlatformInfo_v1)
        status = attempt(api.DeviceGetPlatformInfo, device.handle, &info)
    checked(status, "nvmlDeviceGetPlatformInfo")
    place = result(PlatformInfo, info)
    place.ibGuid = info.ibGuid[:sizeof(info.ibGuid)]
    place.chassisSerialNumber = info.chassisSerialNumber[:sizeof(info.chassisSerialNumber)]
    return place


def deviceGetVbiosVersion(Device device not None) -> str:
    """The version of the video BIOS (nvmlDeviceGetVbiosVersion)."""
    return read_text(api.DeviceGetVbiosVersion, device.handle)


def deviceGetGspFirmwareVersion(Device device not None) -> str:
    """The version of the GPU system processor's firmware (nvmlDeviceGetGspFirmwareVersion)."""
    cdef char[NVML_GSP_FIRMWARE_VERSION_BUF_SIZE] version
    version[0] = 0
    call(api.DeviceGetGspFirmwareVersion, device.handle, version)
    return to_text(version)


def deviceGetGspFirmwareMode(Device device not None) -> tuple[int, int]:
    """Whether the GSP firmware is in use, and whether by default (nvmlDeviceGetGspFirmwareMode)."""
    return read(api.DeviceGetGspFirmwareMode, device.handle)


def deviceGetInforomVersion(Device device not None, part) -> str:
    """The version of one INFOROM_* part of the board's memory (nvmlDeviceGetInforomVersion)."""
    return read_text(api.DeviceGetInforomVersion, device.handle, uint(part))


def deviceGetInforomImageVersion(Device device not None) -> str:
    """The version of the infoROM as a whole (nvmlDeviceGetInforomImageVersion)."""
    return read_text(api.DeviceGetInforomImageVersion, device.handle)


def deviceGetInforomConfigurationChecksum(Device device not None) -> int:
    """A checksum of the settings in the infoROM (nvmlDeviceGetInforomConfigurationChecksum)."""
    return read(api.DeviceGetInforomConfigurationChecksum, device.handle)


def deviceValidateInforom(Device device not None) -> None:
    """Raise with ERROR_CORRUPTED_INFOROM if the infoROM is damaged (nvmlDeviceValidateInforom)."""
    call(api.DeviceValidateInforom, device.handle)


def deviceGetLastBBXFlushTime(Device device not None) -> tuple[int, int]:
    """When the black box (BBX) was last written, and for how many µs
    (nvmlDeviceGetLastBBXFlushTime).
    """
    return read(api.DeviceGetLastBBXFlushTime, device.handle)


def deviceGetBBXTimeData(Device device not None) -> int:
    """Seconds that the GPU has run under a driver, in its whole life (nvmlDeviceGetBBXTimeData)."""
    cdef nvmlBBXTimeData_v1_t data
    call(api.DeviceGetBBXTimeData_v1, device.handle, zeroed(&data))
    return data.timeRun


def deviceGetGpuUptime(Device device not None) -> int:
    """Seconds since the driver started the GPU (nvmlDeviceGetGpuUptime)."""
    cdef nvmlGpuUptime_v1_t data
    call(api.DeviceGetGpuUptime_v1, device.handle, zeroed(&data))
    return data.uptime
