# How busy a GPU is, and how much of its memory is in use.

cdef extern from "drivers/nvml_api.h":
    enum:
        nvmlDeviceAddressingMode_v1

    ctypedef struct nvmlUtilization_t:
        unsigned int gpu, memory

    ctypedef struct nvmlGpuDynamicPstatesInfo_t:
        unsigned int flags
        char* utilization

    ctypedef struct nvmlBAR1Memory_t:
        unsigned long long bar1Total, bar1Free, bar1Used

    ctypedef struct nvmlDeviceAddressingMode_t:
        unsigned int value

    ctypedef struct nvmlGetMemoryLimits_v1_t:
        const char* nameSpace
        unsigned long long softLimit, hardLimit, currentUsed

    ctypedef struct nvmlSetMemoryLimits_v1_t:
        const char* nameSpace
        unsigned long long softLimit, hardLimit


cdef class Utilization(Result):
    """Percent of the last period in which a kernel ran, and memory was used (nvmlUtilization_t)."""

    cdef public unsigned int gpu, memory


cdef class Memory(Result):
    """Bytes of device memory (nvmlMemory_v2_t).

    A driver that cannot tell `reserved` gives None for it, and counts it as used.
    """

    cdef public unsigned long long total, free, used
    cdef public object reserved


class BAR1Memory(Result):
    """Bytes of BAR1, through which the CPU maps device memory (nvmlBAR1Memory_t)."""


class MemoryLimits(Result):
    """Bytes of device memory that a cgroup may use, and uses (nvmlGetMemoryLimits_v1_t)."""


class DynamicPstatesInfo(Result):
    """What the driver picks a performance state by (nvmlGpuDynamicPstatesInfo_t).

    `utilization` has a row for each GPU_UTILIZATION_DOMAIN_*: bIsPresent, and in percent
    percentage, incThreshold and decThreshold.
    """


def deviceGetUtilizationRates(Device device not None) -> Utilization:
    """Utilization in percent (nvmlDeviceGetUtilizationRates)."""
    cdef nvmlUtilization_t rates
    call_quick(api.DeviceGetUtilizationRates, device.handle, &rates)
    cdef Utilization made = Utilization.__new__(Utilization)
    made.gpu, made.memory = rates.gpu, rates.memory
    return made


def deviceGetDynamicPstatesInfo(Device device not None) -> DynamicPstatesInfo:
    """The load on each part of the GPU, in percent (nvmlDeviceGetDynamicPstatesInfo)."""
    cdef nvmlGpuDynamicPstatesInfo_t info
    call(api.DeviceGetDynamicPstatesInfo, device.handle, zeroed(&info))
    domains = table(
        rows(info.utilization),
        "u4:bIsPresent,percentage,incThreshold,decThreshold",
    )
    return result(DynamicPstatesInfo, {"flags": info.flags, "utilization": domains})


def deviceGetMemoryInfo(Device device not None) -> Memory:
    """Device memory in bytes, as nvidia-smi counts it (nvmlDeviceGetMemoryInfo)."""
    cdef nvmlMemory_v2_t memory
    with nogil:
        status = get_memory(<nvmlDevice_t>device.handle, &memory)
    checked(status, "nvmlDeviceGetMemoryInfo")
    cdef Memory made = Memory.__new__(Memory)
    made.total, made.free, made.used = memory.total, memory.free, memory.used
    if memory.version:
        made.reserved = memory.reserved
    return made


def deviceGetBAR1MemoryInfo(Device device not None) -> BAR1Memory:
    """BAR1 memory, through which the CPU maps device memory, in bytes
    (nvmlDeviceGetBAR1MemoryInfo).
    """
    cdef nvmlBAR1Memory_t memory
    call(api.DeviceGetBAR1MemoryInfo, device.handle, zeroed(&memory))
    return result(BAR1Memory, memory)


def deviceGetMemoryBusWidth(Device device not None) -> int:
    """The width of the memory bus in bits (nvmlDeviceGetMemoryBusWidth)."""
    return read(api.DeviceGetMemoryBusWidth, device.handle)


def deviceGetAddressingMode(Device device not None) -> int:
    """How the GPU reaches host memory, a DEVICE_ADDRESSING_MODE_* (nvmlDeviceGetAddressingMode)."""
    cdef nvmlDeviceAddressingMode_t mode
    call(api.DeviceGetAddressingMode, device.handle, versioned(&mode, nvmlDeviceAddressingMode_v1))
    return mode.value


def deviceGetMemoryLimits(Device device not None, str nameSpace not None) -> MemoryLimits:
    """The limits of the cgroup at this path, in bytes (nvmlDeviceGetMemoryLimits)."""
    cdef nvmlGetMemoryLimits_v1_t limits
    path = from_text(nameSpace)
    zeroed(&limits).nameSpace = path
    call(api.DeviceGetMemoryLimits_v1, device.handle, &limits)
    return result(MemoryLimits, limits)


def deviceSetMemoryLimits(
    Device device not None, str nameSpace not None, softLimit, hardLimit
) -> None:
    """Limit the cgroup at this path, in bytes (nvmlDeviceSetMemoryLimits)."""
    cdef nvmlSetMemoryLimits_v1_t limits
    path = from_text(nameSpace)
    limits.nameSpace = path
    limits.softLimit, limits.hardLimit = uint64(softLimit), uint64(hardLimit)
    call(api.DeviceSetMemoryLimits_v1, device.handle, &limits)
