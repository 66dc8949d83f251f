"""How much of a GPU is in use, and by whom."""

from libcpp.vector cimport vector

from pynvmlx.nvml._api cimport (
    api, check, get_compute_processes, get_memory, nvmlMemory_v2_t, nvmlProcessInfo_v2_t
)
from pynvmlx.nvml._base cimport Device, Result


cdef extern from "drivers/nvml_api.h":
    ctypedef struct nvmlUtilization_t:
        unsigned int gpu, memory

    ctypedef enum nvmlPcieUtilCounter_t:
        pass

__all__ = [
    "Memory",
    "Utilization",
    "deviceGetComputeRunningProcesses",
    "deviceGetMemoryInfo",
    "deviceGetPcieThroughput",
    "deviceGetUtilizationRates",
]

cdef list PROCESS_COLUMNS = [
    ("pid", "i8"), ("usedGpuMemory", "i8"), ("gpuInstanceId", "i4"), ("computeInstanceId", "i4")
]


cdef class Utilization(Result):
    """Percent of the last period in which a kernel ran, and memory was used (nvmlUtilization_t)."""

    cdef public unsigned int gpu, memory


cdef class Memory(Result):
    """Bytes of device memory (nvmlMemory_v2_t).

    A driver that cannot tell `reserved` gives None for it, and counts it as used.
    """

    cdef public unsigned long long total, free, used
    cdef public object reserved


def deviceGetUtilizationRates(Device device not None) -> Utilization:
    """Utilization in percent (nvmlDeviceGetUtilizationRates)."""
    cdef nvmlUtilization_t rates
    with nogil:
        status = api.DeviceGetUtilizationRates(device.handle, &rates)
    check(status, "nvmlDeviceGetUtilizationRates")
    cdef Utilization result = Utilization.__new__(Utilization)
    result.gpu, result.memory = rates.gpu, rates.memory
    return result


def deviceGetMemoryInfo(Device device not None) -> Memory:
    """Device memory in bytes, as nvidia-smi counts it (nvmlDeviceGetMemoryInfo)."""
    cdef nvmlMemory_v2_t memory
    with nogil:
        status = get_memory(device.handle, &memory)
    check(status, "nvmlDeviceGetMemoryInfo")
    cdef Memory result = Memory.__new__(Memory)
    result.total, result.free, result.used = memory.total, memory.free, memory.used
    if memory.version:
        result.reserved = memory.reserved
    return result


def deviceGetPcieThroughput(Device device not None, unsigned int counter) -> int:
    """KiB/s in one PCIE_UTIL_* direction. It blocks for 20 ms (nvmlDeviceGetPcieThroughput)."""
    cdef unsigned int kilobytes = 0
    with nogil:
        status = api.DeviceGetPcieThroughput(
            device.handle, <nvmlPcieUtilCounter_t>counter, &kilobytes
        )
    check(status, "nvmlDeviceGetPcieThroughput")
    return kilobytes


def deviceGetComputeRunningProcesses(Device device not None):
    """The processes with a CUDA context (nvmlDeviceGetComputeRunningProcesses).

    An array of pid, usedGpuMemory in bytes, gpuInstanceId and computeInstanceId. What the driver
    does not tell is -1.
    """
    import numpy

    cdef vector[nvmlProcessInfo_v2_t] found
    with nogil:
        status = get_compute_processes(device.handle, &found)
    check(status, "nvmlDeviceGetComputeRunningProcesses")
    rows = [
        (p.pid, <long long>p.usedGpuMemory, <int>p.gpuInstanceId, <int>p.computeInstanceId)
        for p in found
    ]
    return numpy.array(rows, PROCESS_COLUMNS)
