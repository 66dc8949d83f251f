# Topology: how GPUs are connected to each other, to CPUs and to memory.

cdef extern from "drivers/nvml_api.h":
    enum:
        NVML_AFFINITY_SCOPE_NODE

    ctypedef struct nvmlC2cModeInfo_v1_t:
        unsigned int isC2cEnabled


cdef enum:
    WORDS = 128  # Linux takes up to 8,192 CPUs.

cdef struct Mask:
    unsigned long[WORDS] words


cdef list _members(const Mask* mask):
    cdef size_t n, bits = 8 * sizeof(unsigned long)
    return [n for n in range(WORDS * bits) if mask.words[n // bits] >> n % bits & 1]


def deviceGetCpuAffinity(Device device not None) -> list[int]:
    """The numbers of the CPUs nearest to the GPU (nvmlDeviceGetCpuAffinity)."""
    cdef Mask cpus
    zeroed(&cpus)
    call(api.DeviceGetCpuAffinity, device.handle, WORDS, &cpus.words[0])
    return _members(&cpus)


def deviceGetCpuAffinityWithinScope(Device device not None, scope) -> list[int]:
    """The numbers of the CPUs in its AFFINITY_SCOPE_* (nvmlDeviceGetCpuAffinityWithinScope)."""
    cdef Mask cpus
    zeroed(&cpus)
    call(api.DeviceGetCpuAffinityWithinScope, device.handle, WORDS, &cpus.words[0], uint(scope))
    return _members(&cpus)


def deviceGetMemoryAffinity(Device device not None, scope=NVML_AFFINITY_SCOPE_NODE) -> list[int]:
    """The numbers of the NUMA nodes in its AFFINITY_SCOPE_* (nvmlDeviceGetMemoryAffinity)."""
    cdef Mask nodes
    zeroed(&nodes)
    call(api.DeviceGetMemoryAffinity, device.handle, WORDS, &nodes.words[0], uint(scope))
    return _members(&nodes)


def deviceSetCpuAffinity(Device device not None) -> None:
    """Keep the calling thread on the CPUs nearest to the GPU (nvmlDeviceSetCpuAffinity)."""
    call(api.DeviceSetCpuAffinity, device.handle)


def deviceClearCpuAffinity(Device device not None) -> None:
    """Let the calling thread run on any CPU (nvmlDeviceClearCpuAffinity)."""
    call(api.DeviceClearCpuAffinity, device.handle)


def deviceGetNumaNodeId(Device device not None) -> int:
    """The NUMA node that the GPU's own memory is, where it is one (nvmlDeviceGetNumaNodeId)."""
    return read(api.DeviceGetNumaNodeId, device.handle)


def deviceGetC2cModeInfo(Device device not None) -> bool:
    """Whether the GPU has a chip-to-chip link to the CPU (nvmlDeviceGetC2cModeInfoV)."""
    cdef nvmlC2cModeInfo_v1_t info
    call(api.DeviceGetC2cModeInfoV, device.handle, zeroed(&info))
    return info.isC2cEnabled != 0


def deviceOnSameBoard(Device device1 not None, Device device2 not None) -> bool:
    """Whether two GPUs share a board (nvmlDeviceOnSameBoard)."""
    return read(api.DeviceOnSameBoard, device1.handle, device2.handle) != 0


def deviceGetTopologyCommonAncestor(Device device1 not None, Device device2 not None) -> int:
    """The TOPOLOGY_* level at which two GPUs meet (nvmlDeviceGetTopologyCommonAncestor)."""
    return read(api.DeviceGetTopologyCommonAncestor, device1.handle, device2.handle)


def deviceGetP2PStatus(Device device1 not None, Device device2 not None, p2pIndex) -> int:
    """The P2P_STATUS_* of a P2P_CAPS_INDEX_* between two GPUs (nvmlDeviceGetP2PStatus)."""
    return read(api.DeviceGetP2PStatus, device1.handle, device2.handle, uint(p2pIndex))


def deviceGetTopologyNearestGpus(Device device not None, level) -> list[Device]:
    """The other GPUs within a TOPOLOGY_* level (nvmlDeviceGetTopologyNearestGpus)."""
    cdef List[Pointer] gpus
    cdef unsigned int reach = uint(level)
    gpus.fetch(api.DeviceGetTopologyNearestGpus, device.handle, reach, gpus.count(), gpus.items())
    return [wrap(Device, gpu) for gpu in gpus.found]


def systemGetTopologyGpuSet(cpuNumber) -> list[Device]:
    """The GPUs that are nearest to a CPU (nvmlSystemGetTopologyGpuSet)."""
    cdef List[Pointer] gpus
    cdef unsigned int cpu = uint(cpuNumber)
    gpus.fetch(api.SystemGetTopologyGpuSet, cpu, gpus.count(), gpus.items())
    return [wrap(Device, gpu) for gpu in gpus.found]
