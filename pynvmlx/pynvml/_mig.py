"""MIG."""

from __future__ import annotations

from ctypes import Structure, c_char, c_uint, c_ulonglong

from pynvmlx.pynvml import _header as h
from pynvmlx.pynvml._buffers import list_into
from pynvmlx.pynvml._calls import call, fill, read
from pynvmlx.pynvml._errors import NVMLError
from pynvmlx.pynvml._structure import (
    ComputeInstance,
    Device,
    GpuInstance,
    Versioned,
    _PrintableStructure,
    c_nvmlComputeInstance_t,
    c_nvmlDevice_t,
    c_nvmlGpuInstance_t,
    fields,
    forget,
)

TYPE_CHECKING = False  # The typing module is slow to import.
if TYPE_CHECKING:
    from typing import Any


class c_nvmlGpuInstancePlacement_t(Structure):
    _fields_ = fields((c_uint, "start size"))


class c_nvmlGpuInstanceProfileInfo_t(Structure):
    _fields_ = fields(
        (c_uint, "id isP2pSupported sliceCount instanceCount multiprocessorCount"),
        (c_uint, "copyEngineCount decoderCount encoderCount jpegCount ofaCount"),
        (c_ulonglong, "memorySizeMB"),
    )


class c_nvmlGpuInstanceProfileInfo_v2_t(Versioned, _PrintableStructure):
    _fields_ = fields(
        (c_uint, "version id isP2pSupported sliceCount instanceCount multiprocessorCount"),
        (c_uint, "copyEngineCount decoderCount encoderCount jpegCount ofaCount"),
        (c_ulonglong, "memorySizeMB"),
        (c_char * h.NVML_DEVICE_NAME_V2_BUFFER_SIZE, "name"),
    )
    _version_ = h.nvmlGpuInstanceProfileInfo_v2


class c_nvmlGpuInstanceInfo_t(Structure):
    _fields_ = fields(
        (c_nvmlDevice_t, "device"),
        (c_uint, "id profileId"),
        (c_nvmlGpuInstancePlacement_t, "placement"),
    )


class c_nvmlComputeInstancePlacement_t(Structure):
    _fields_ = fields((c_uint, "start size"))


class c_nvmlComputeInstanceProfileInfo_t(Structure):
    _fields_ = fields(
        (c_uint, "id sliceCount instanceCount multiprocessorCount sharedCopyEngineCount"),
        (c_uint, "sharedDecoderCount sharedEncoderCount sharedJpegCount sharedOfaCount"),
    )


class c_nvmlComputeInstanceProfileInfo_v2_t(Versioned, _PrintableStructure):
    _fields_ = fields(
        (c_uint, "version id sliceCount instanceCount multiprocessorCount"),
        (c_uint, "sharedCopyEngineCount sharedDecoderCount sharedEncoderCount"),
        (c_uint, "sharedJpegCount sharedOfaCount"),
        (c_char * h.NVML_DEVICE_NAME_V2_BUFFER_SIZE, "name"),
    )
    _version_ = h.nvmlComputeInstanceProfileInfo_v2


class c_nvmlComputeInstanceInfo_t(Structure):
    _fields_ = fields(
        (c_nvmlDevice_t, "device"),
        (c_nvmlGpuInstance_t, "gpuInstance"),
        (c_uint, "id profileId"),
        (c_nvmlComputeInstancePlacement_t, "placement"),
    )


class c_nvmlDeviceAttributes(Structure):
    _fields_ = fields(
        (c_uint, "multiprocessorCount sharedCopyEngineCount sharedDecoderCount"),
        (c_uint, "sharedEncoderCount sharedJpegCount sharedOfaCount gpuInstanceSliceCount"),
        (c_uint, "computeInstanceSliceCount"),
        (c_ulonglong, "memorySizeMB"),
    )


def nvmlDeviceSetMigMode(device: Device, mode: int) -> int:
    return read("nvmlDeviceSetMigMode", device, mode)


def nvmlDeviceGetMigMode(device: Device) -> list[int]:
    return read("nvmlDeviceGetMigMode", device)


def nvmlDeviceGetGpuInstanceProfileInfoById(
    device: Device, profileId: int
) -> c_nvmlGpuInstanceProfileInfo_v2_t:
    return fill(
        "nvmlDeviceGetGpuInstanceProfileInfoByIdV",
        device,
        profileId,
        c_nvmlGpuInstanceProfileInfo_v2_t(),
    )


def nvmlDeviceGetGpuInstanceRemainingCapacity(device: Device, profileId: int) -> int:
    return read("nvmlDeviceGetGpuInstanceRemainingCapacity", device, profileId)


def nvmlDeviceCreateGpuInstance(device: Device, profileId: int) -> GpuInstance:
    return read("nvmlDeviceCreateGpuInstance", device, profileId)


def nvmlDeviceCreateGpuInstanceWithPlacement(
    device: Device, profileId: int, placement: Any
) -> GpuInstance:
    return read("nvmlDeviceCreateGpuInstanceWithPlacement", device, profileId, placement)


def nvmlDeviceGetGpuInstanceById(device: Device, gpuInstanceId: int) -> GpuInstance:
    return read("nvmlDeviceGetGpuInstanceById", device, gpuInstanceId)


def nvmlGpuInstanceGetInfo(gpuInstance: GpuInstance) -> c_nvmlGpuInstanceInfo_t:
    return fill("nvmlGpuInstanceGetInfo", gpuInstance, c_nvmlGpuInstanceInfo_t())


def nvmlGpuInstanceGetComputeInstanceRemainingCapacity(
    gpuInstance: GpuInstance, profileId: int
) -> int:
    return read("nvmlGpuInstanceGetComputeInstanceRemainingCapacity", gpuInstance, profileId)


def nvmlGpuInstanceCreateComputeInstance(
    gpuInstance: GpuInstance, profileId: int
) -> ComputeInstance:
    return read("nvmlGpuInstanceCreateComputeInstance", gpuInstance, profileId)


def nvmlGpuInstanceCreateComputeInstanceWithPlacement(
    gpuInstance: GpuInstance, profileId: int, placement: Any
) -> ComputeInstance:
    return read(
        "nvmlGpuInstanceCreateComputeInstanceWithPlacement", gpuInstance, profileId, placement
    )


def nvmlGpuInstanceGetComputeInstanceById(
    gpuInstance: GpuInstance, computeInstanceId: int
) -> ComputeInstance:
    return read("nvmlGpuInstanceGetComputeInstanceById", gpuInstance, computeInstanceId)


def nvmlComputeInstanceGetInfo_v2(computeInstance: ComputeInstance) -> c_nvmlComputeInstanceInfo_t:
    return fill("nvmlComputeInstanceGetInfo_v2", computeInstance, c_nvmlComputeInstanceInfo_t())


def nvmlDeviceGetGpuInstanceId(device: Device) -> int:
    return read("nvmlDeviceGetGpuInstanceId", device)


def nvmlDeviceGetComputeInstanceId(device: Device) -> int:
    return read("nvmlDeviceGetComputeInstanceId", device)


def nvmlDeviceGetMaxMigDeviceCount(device: Device) -> int:
    return read("nvmlDeviceGetMaxMigDeviceCount", device)


def nvmlDeviceGetMigDeviceHandleByIndex(device: Device, index: int) -> Device:
    return read("nvmlDeviceGetMigDeviceHandleByIndex", device, index)


def nvmlDeviceGetDeviceHandleFromMigDeviceHandle(migDevice: Device) -> Device:
    return read("nvmlDeviceGetDeviceHandleFromMigDeviceHandle", migDevice)


def nvmlDeviceGetAttributes_v2(device: Device) -> c_nvmlDeviceAttributes:
    return fill("nvmlDeviceGetAttributes_v2", device, c_nvmlDeviceAttributes())


def nvmlDeviceIsMigDeviceHandle(device: Device) -> c_uint:
    return fill("nvmlDeviceIsMigDeviceHandle", device, c_uint())


def nvmlDeviceGetAttributes(device: Device) -> c_nvmlDeviceAttributes:
    return nvmlDeviceGetAttributes_v2(device)


def nvmlComputeInstanceGetInfo(computeInstance: ComputeInstance) -> c_nvmlComputeInstanceInfo_t:
    return nvmlComputeInstanceGetInfo_v2(computeInstance)


def _profile(name: str, version: int, old: Any, new: Any, *arguments: object) -> Any:
    if version not in (1, 2):
        raise NVMLError(h.NVML_ERROR_FUNCTION_NOT_FOUND)
    return fill(name, *arguments, old()) if version == 1 else fill(f"{name}V", *arguments, new())


def nvmlDeviceGetGpuInstanceProfileInfo(device: Device, profile: int, version: int = 2) -> Any:
    kinds = c_nvmlGpuInstanceProfileInfo_t, c_nvmlGpuInstanceProfileInfo_v2_t
    return _profile("nvmlDeviceGetGpuInstanceProfileInfo", version, *kinds, device, profile)


def nvmlGpuInstanceGetComputeInstanceProfileInfo(
    device: GpuInstance, profile: int, engProfile: int, version: int = 2
) -> Any:
    name = "nvmlGpuInstanceGetComputeInstanceProfileInfo"
    kinds = c_nvmlComputeInstanceProfileInfo_t, c_nvmlComputeInstanceProfileInfo_v2_t
    return _profile(name, version, *kinds, device, profile, engProfile)


def nvmlDeviceGetGpuInstancePossiblePlacements(
    device: Device, profileId: int, placementsRef: Any, countRef: Any
) -> int:
    name = "nvmlDeviceGetGpuInstancePossiblePlacements_v2"
    return list_into(c_nvmlGpuInstancePlacement_t, name, device, profileId, placementsRef, countRef)


def nvmlDeviceGetGpuInstances(
    device: Device, profileId: int, gpuInstancesRef: Any, countRef: Any
) -> int:
    name = "nvmlDeviceGetGpuInstances"
    return list_into(c_nvmlGpuInstance_t, name, device, profileId, gpuInstancesRef, countRef)


def nvmlGpuInstanceGetComputeInstancePossiblePlacements(
    gpuInstance: GpuInstance, profileId: int, placementsRef: Any, countRef: Any
) -> int:
    name, kind = (
        "nvmlGpuInstanceGetComputeInstancePossiblePlacements",
        c_nvmlComputeInstancePlacement_t,
    )
    return list_into(kind, name, gpuInstance, profileId, placementsRef, countRef)


def nvmlGpuInstanceGetComputeInstances(
    gpuInstance: GpuInstance, profileId: int, computeInstancesRef: Any, countRef: Any
) -> int:
    name, kind = "nvmlGpuInstanceGetComputeInstances", c_nvmlComputeInstance_t
    return list_into(kind, name, gpuInstance, profileId, computeInstancesRef, countRef)


def nvmlGpuInstanceDestroy(gpuInstance: GpuInstance) -> int:
    call("nvmlGpuInstanceDestroy", gpuInstance)
    forget(gpuInstance)
    return h.NVML_SUCCESS


def nvmlComputeInstanceDestroy(computeInstance: ComputeInstance) -> int:
    call("nvmlComputeInstanceDestroy", computeInstance)
    forget(computeInstance)
    return h.NVML_SUCCESS


nvmlDeviceGetGpuInstanceProfileInfoV = nvmlDeviceGetGpuInstanceProfileInfo
nvmlDeviceGetGpuInstanceProfileInfoByIdV = nvmlDeviceGetGpuInstanceProfileInfoById
nvmlGpuInstanceGetComputeInstanceProfileInfoV = nvmlGpuInstanceGetComputeInstanceProfileInfo
