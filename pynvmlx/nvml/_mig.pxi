# MIG: a GPU is partitioned into GPU instances, and each of those into compute instances.

cdef extern from "drivers/nvml_api.h":
    enum:
        NVML_COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED
        nvmlComputeInstanceProfileInfo_v2
        nvmlGpuInstanceProfileInfo_v2

    ctypedef struct nvmlDeviceAttributes_t:
        unsigned int multiprocessorCount, sharedCopyEngineCount, sharedDecoderCount
        unsigned int sharedEncoderCount, sharedJpegCount, sharedOfaCount
        unsigned int gpuInstanceSliceCount, computeInstanceSliceCount
        unsigned long long memorySizeMB

    ctypedef struct nvmlGpuInstancePlacement_t:
        unsigned int start, size

    ctypedef struct nvmlComputeInstancePlacement_t:
        unsigned int start, size

    ctypedef struct nvmlGpuInstanceProfileInfo_v2_t:
        char* name
        unsigned int id, isP2pSupported, sliceCount, instanceCount, multiprocessorCount
        unsigned int copyEngineCount, decoderCount, encoderCount, jpegCount, ofaCount
        unsigned long long memorySizeMB

    ctypedef struct nvmlComputeInstanceProfileInfo_v2_t:
        char* name
        unsigned int id, sliceCount, instanceCount, multiprocessorCount, sharedCopyEngineCount
        unsigned int sharedDecoderCount, sharedEncoderCount, sharedJpegCount, sharedOfaCount

    ctypedef struct nvmlGpuInstanceInfo_t:
        void* device
        unsigned int id, profileId
        nvmlGpuInstancePlacement_t placement

    ctypedef struct nvmlComputeInstanceInfo_t:
        void* device
        void* gpuInstance
        unsigned int id, profileId
        nvmlComputeInstancePlacement_t placement


# The functions that list instances take no size, and no GPU has nearly this many.
cdef enum:
    MOST_INSTANCES = 1024


cdef class GpuInstance(Handle):
    """The handle of a part of a GPU with memory of its own (nvmlGpuInstance_t)."""


cdef class ComputeInstance(Handle):
    """The handle of a part of a GPU instance (nvmlComputeInstance_t)."""


class DeviceAttributes(Result):
    """The engines, slices and memory in MiB of a MIG instance (nvmlDeviceAttributes_t)."""


class GpuInstanceProfileInfo(Result):
    """A size of GPU instance; its memory is in MiB (nvmlGpuInstanceProfileInfo_v2_t)."""


class ComputeInstanceProfileInfo(Result):
    """A size of compute instance (nvmlComputeInstanceProfileInfo_v2_t)."""


class GpuInstanceInfo(Result):
    """Its `placement` is the first memory slice and their number (nvmlGpuInstanceInfo_t)."""


class ComputeInstanceInfo(Result):
    """Its `placement` is the first compute slice and their number (nvmlComputeInstanceInfo_t)."""


def deviceGetMigMode(Device device not None) -> tuple[int, int]:
    """The DEVICE_MIG_* mode now, and after the next reset (nvmlDeviceGetMigMode)."""
    return read(api.DeviceGetMigMode, device.handle)


def deviceSetMigMode(Device device not None, mode) -> int:
    """Set a DEVICE_MIG_* mode; returns the status of activating it (nvmlDeviceSetMigMode)."""
    return read(api.DeviceSetMigMode, device.handle, uint(mode))


def deviceGetMaxMigDeviceCount(Device device not None) -> int:
    """How many slots for instances the GPU has (nvmlDeviceGetMaxMigDeviceCount)."""
    return read(api.DeviceGetMaxMigDeviceCount, device.handle)


def deviceGetMigDeviceHandleByIndex(Device device not None, index) -> Device:
    """The instance in a slot; ERROR_NOT_FOUND if it is empty (nvmlDeviceGetMigDeviceHandleByIndex).
    """
    cdef void* handle = NULL
    call(api.DeviceGetMigDeviceHandleByIndex, device.handle, uint(index), &handle)
    return wrap(Device, handle)


def deviceIsMigDeviceHandle(Device device not None) -> bool:
    """Whether the handle is an instance's (nvmlDeviceIsMigDeviceHandle)."""
    return read(api.DeviceIsMigDeviceHandle, device.handle) != 0


def deviceGetDeviceHandleFromMigDeviceHandle(Device device not None) -> Device:
    """The GPU that holds an instance (nvmlDeviceGetDeviceHandleFromMigDeviceHandle)."""
    cdef void* handle = NULL
    call(api.DeviceGetDeviceHandleFromMigDeviceHandle, device.handle, &handle)
    return wrap(Device, handle)


def deviceGetAttributes(Device device not None) -> DeviceAttributes:
    """What a MIG instance has of the GPU; memory in MiB (nvmlDeviceGetAttributes)."""
    cdef nvmlDeviceAttributes_t attributes
    call(api.DeviceGetAttributes_v2, device.handle, zeroed(&attributes))
    return result(DeviceAttributes, attributes)


def deviceGetGpuInstanceId(Device device not None) -> int:
    """The id of a MIG instance's GPU instance (nvmlDeviceGetGpuInstanceId)."""
    return read(api.DeviceGetGpuInstanceId, device.handle)


def deviceGetComputeInstanceId(Device device not None) -> int:
    """The id of a MIG instance's compute instance (nvmlDeviceGetComputeInstanceId)."""
    return read(api.DeviceGetComputeInstanceId, device.handle)


def deviceGetGpuInstanceProfileInfo(Device device not None, profile) -> GpuInstanceProfileInfo:
    """A GPU_INSTANCE_PROFILE_*, with its id for other calls (nvmlDeviceGetGpuInstanceProfileInfo).
    """
    cdef nvmlGpuInstanceProfileInfo_v2_t info
    versioned(&info, nvmlGpuInstanceProfileInfo_v2)
    call(api.DeviceGetGpuInstanceProfileInfoV, device.handle, uint(profile), &info)
    return result(GpuInstanceProfileInfo, info)


def deviceGetGpuInstanceProfileInfoById(
    Device device not None, profileId
) -> GpuInstanceProfileInfo:
    """The profile with this id (nvmlDeviceGetGpuInstanceProfileInfoByIdV)."""
    cdef nvmlGpuInstanceProfileInfo_v2_t info
    versioned(&info, nvmlGpuInstanceProfileInfo_v2)
    call(api.DeviceGetGpuInstanceProfileInfoByIdV, device.handle, uint(profileId), &info)
    return result(GpuInstanceProfileInfo, info)


def deviceGetGpuInstanceRemainingCapacity(Device device not None, profileId) -> int:
    """How many more instances of a profile fit (nvmlDeviceGetGpuInstanceRemainingCapacity)."""
    return read(api.DeviceGetGpuInstanceRemainingCapacity, device.handle, uint(profileId))


def deviceGetGpuInstancePossiblePlacements(Device device not None, profileId) -> Table:
    """The possible placements of a profile: start and size, in slices
    (nvmlDeviceGetGpuInstancePossiblePlacements).
    """
    cdef List[nvmlGpuInstancePlacement_t] places
    cdef unsigned int profile = uint(profileId)
    places.fetch(
        api.DeviceGetGpuInstancePossiblePlacements_v2, device.handle, profile,
        places.items(), places.count(),
    )
    return table(rows(places.found), "u4:start,size")


def deviceCreateGpuInstance(Device device not None, profileId) -> GpuInstance:
    """Make a GPU instance wherever it fits (nvmlDeviceCreateGpuInstance)."""
    cdef void* handle = NULL
    call(api.DeviceCreateGpuInstance, device.handle, uint(profileId), &handle)
    return wrap(GpuInstance, handle)


def deviceCreateGpuInstanceWithPlacement(
    Device device not None, profileId, placement: tuple[int, int]
) -> GpuInstance:
    """Make a GPU instance at (start, size), in slices (nvmlDeviceCreateGpuInstanceWithPlacement).
    """
    cdef nvmlGpuInstancePlacement_t place
    cdef void* handle = NULL
    start, size = each(placement)
    place.start, place.size = uint(start), uint(size)
    call(
        api.DeviceCreateGpuInstanceWithPlacement, device.handle, uint(profileId), &place, &handle
    )
    return wrap(GpuInstance, handle)


def deviceGetGpuInstances(Device device not None, profileId) -> list[GpuInstance]:
    """The GPU instances of a profile (nvmlDeviceGetGpuInstances)."""
    cdef List[Pointer] made
    cdef unsigned int profile = uint(profileId)
    made.found.resize(MOST_INSTANCES)
    made.fetch(api.DeviceGetGpuInstances, device.handle, profile, made.items(), made.count())
    return [wrap(GpuInstance, handle) for handle in made.found]


def deviceGetGpuInstanceById(Device device not None, id) -> GpuInstance:
    """The GPU instance with this id (nvmlDeviceGetGpuInstanceById)."""
    cdef void* handle = NULL
    call(api.DeviceGetGpuInstanceById, device.handle, uint(id), &handle)
    return wrap(GpuInstance, handle)


def gpuInstanceGetInfo(GpuInstance gpuInstance not None) -> GpuInstanceInfo:
    """A GPU instance's GPU, id, profile and placement (nvmlGpuInstanceGetInfo)."""
    cdef nvmlGpuInstanceInfo_t info
    call(api.GpuInstanceGetInfo, live(gpuInstance), zeroed(&info))
    made = result(GpuInstanceInfo, {"id": info.id, "profileId": info.profileId})
    made.device = wrap(Device, info.device)
    made.placement = info.placement.start, info.placement.size
    return made


def gpuInstanceDestroy(GpuInstance gpuInstance not None) -> None:
    """Remove a GPU instance (nvmlGpuInstanceDestroy)."""
    call(api.GpuInstanceDestroy, live(gpuInstance))
    gpuInstance.handle = NULL


def gpuInstanceGetComputeInstanceProfileInfo(
    GpuInstance gpuInstance not None,
    profile,
    engProfile=NVML_COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED,
) -> ComputeInstanceProfileInfo:
    """A COMPUTE_INSTANCE_PROFILE_*, with its id (nvmlGpuInstanceGetComputeInstanceProfileInfo)."""
    cdef nvmlComputeInstanceProfileInfo_v2_t info
    versioned(&info, nvmlComputeInstanceProfileInfo_v2)
    call(
        api.GpuInstanceGetComputeInstanceProfileInfoV, live(gpuInstance),
        uint(profile), uint(engProfile), &info,
    )
    return result(ComputeInstanceProfileInfo, info)


def gpuInstanceGetComputeInstanceRemainingCapacity(
    GpuInstance gpuInstance not None, profileId
) -> int:
    """How many more of a profile fit (nvmlGpuInstanceGetComputeInstanceRemainingCapacity)."""
    return read(
        api.GpuInstanceGetComputeInstanceRemainingCapacity, live(gpuInstance), uint(profileId)
    )


def gpuInstanceGetComputeInstancePossiblePlacements(
    GpuInstance gpuInstance not None, profileId
) -> Table:
    """The possible placements of a profile: start and size, in slices
    (nvmlGpuInstanceGetComputeInstancePossiblePlacements).
    """
    cdef List[nvmlComputeInstancePlacement_t] places
    cdef unsigned int profile = uint(profileId)
    cdef void* owner = live(gpuInstance)
    places.fetch(
        api.GpuInstanceGetComputeInstancePossiblePlacements, owner, profile,
        places.items(), places.count(),
    )
    return table(rows(places.found), "u4:start,size")


def gpuInstanceCreateComputeInstance(
    GpuInstance gpuInstance not None, profileId
) -> ComputeInstance:
    """Make a compute instance wherever it fits (nvmlGpuInstanceCreateComputeInstance)."""
    cdef void* handle = NULL
    call(api.GpuInstanceCreateComputeInstance, live(gpuInstance), uint(profileId), &handle)
    return wrap(ComputeInstance, handle)


def gpuInstanceCreateComputeInstanceWithPlacement(
    GpuInstance gpuInstance not None, profileId, placement: tuple[int, int]
) -> ComputeInstance:
    """Make a compute instance at (start, size), in slices
    (nvmlGpuInstanceCreateComputeInstanceWithPlacement).
    """
    cdef nvmlComputeInstancePlacement_t place
    cdef void* handle = NULL
    start, size = each(placement)
    place.start, place.size = uint(start), uint(size)
    call(
        api.GpuInstanceCreateComputeInstanceWithPlacement, live(gpuInstance),
        uint(profileId), &place, &handle,
    )
    return wrap(ComputeInstance, handle)


def gpuInstanceGetComputeInstances(
    GpuInstance gpuInstance not None, profileId
) -> list[ComputeInstance]:
    """The compute instances of a profile (nvmlGpuInstanceGetComputeInstances)."""
    cdef List[Pointer] made
    cdef unsigned int profile = uint(profileId)
    cdef void* owner = live(gpuInstance)
    made.found.resize(MOST_INSTANCES)
    made.fetch(api.GpuInstanceGetComputeInstances, owner, profile, made.items(), made.count())
    return [wrap(ComputeInstance, handle) for handle in made.found]


def gpuInstanceGetComputeInstanceById(GpuInstance gpuInstance not None, id) -> ComputeInstance:
    """The compute instance with this id (nvmlGpuInstanceGetComputeInstanceById)."""
    cdef void* handle = NULL
    call(api.GpuInstanceGetComputeInstanceById, live(gpuInstance), uint(id), &handle)
    return wrap(ComputeInstance, handle)


def computeInstanceGetInfo(ComputeInstance computeInstance not None) -> ComputeInstanceInfo:
    """A compute instance's owners, id, profile and placement (nvmlComputeInstanceGetInfo)."""
    cdef nvmlComputeInstanceInfo_t info
    call(api.ComputeInstanceGetInfo_v2, live(computeInstance), zeroed(&info))
    made = result(ComputeInstanceInfo, {"id": info.id, "profileId": info.profileId})
    made.device, made.gpuInstance = wrap(Device, info.device), wrap(GpuInstance, info.gpuInstance)
    made.placement = info.placement.start, info.placement.size
    return made


def computeInstanceDestroy(ComputeInstance computeInstance not None) -> None:
    """Remove a compute instance (nvmlComputeInstanceDestroy)."""
    call(api.ComputeInstanceDestroy, live(computeInstance))
    computeInstance.handle = NULL
