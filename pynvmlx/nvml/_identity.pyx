"""Finding GPUs, and telling them apart."""

from pynvmlx.nvml._api cimport api, check, nvmlDevice_t
from pynvmlx.nvml._base cimport Device, Result, from_text, to_text, wrap_device


cdef extern from "drivers/nvml_api.h":
    enum:
        NVML_DEVICE_NAME_V2_BUFFER_SIZE
        NVML_DEVICE_UUID_V2_BUFFER_SIZE

    ctypedef struct nvmlPciInfo_t:
        char* busIdLegacy
        char* busId
        unsigned int domain, bus, device, pciDeviceId, pciSubSystemId

__all__ = [
    "PciInfo",
    "deviceGetCount",
    "deviceGetCudaComputeCapability",
    "deviceGetHandleByIndex",
    "deviceGetHandleByPciBusId",
    "deviceGetHandleByUUID",
    "deviceGetIndex",
    "deviceGetName",
    "deviceGetPciInfo",
    "deviceGetUUID",
]


cdef class PciInfo(Result):
    """Where a GPU sits on the bus (nvmlPciInfo_t)."""

    cdef public str busId, busIdLegacy
    cdef public unsigned int domain, bus, device, pciDeviceId, pciSubSystemId


def deviceGetCount() -> int:
    """How many GPUs NVML knows (nvmlDeviceGetCount)."""
    cdef unsigned int count = 0
    with nogil:
        status = api.DeviceGetCount_v2(&count)
    check(status, "nvmlDeviceGetCount")
    return count


def deviceGetHandleByIndex(unsigned int index) -> Device:
    """The GPU with this number in nvidia-smi, which may not be CUDA's (nvmlDeviceGetHandleByIndex).
    """
    cdef nvmlDevice_t handle = NULL
    with nogil:
        status = api.DeviceGetHandleByIndex_v2(index, &handle)
    check(status, "nvmlDeviceGetHandleByIndex")
    return wrap_device(handle)


def deviceGetHandleByUUID(str uuid not None) -> Device:
    """The GPU or MIG instance with this whole UUID (nvmlDeviceGetHandleByUUID)."""
    cdef bytes encoded = from_text(uuid)
    cdef const char* text = encoded
    cdef nvmlDevice_t handle = NULL
    with nogil:
        status = api.DeviceGetHandleByUUID(text, &handle)
    check(status, "nvmlDeviceGetHandleByUUID")
    return wrap_device(handle)


def deviceGetHandleByPciBusId(str pciBusId not None) -> Device:
    """The GPU at this address, such as "00000000:1B:00.0" (nvmlDeviceGetHandleByPciBusId)."""
    cdef bytes encoded = from_text(pciBusId)
    cdef const char* text = encoded
    cdef nvmlDevice_t handle = NULL
    with nogil:
        status = api.DeviceGetHandleByPciBusId_v2(text, &handle)
    check(status, "nvmlDeviceGetHandleByPciBusId")
    return wrap_device(handle)


def deviceGetIndex(Device device not None) -> int:
    """The GPU's number in NVML and nvidia-smi (nvmlDeviceGetIndex)."""
    cdef unsigned int index = 0
    with nogil:
        status = api.DeviceGetIndex(device.handle, &index)
    check(status, "nvmlDeviceGetIndex")
    return index


def deviceGetName(Device device not None) -> str:
    """The name of the model (nvmlDeviceGetName)."""
    cdef char[NVML_DEVICE_NAME_V2_BUFFER_SIZE] name
    with nogil:
        status = api.DeviceGetName(device.handle, name, sizeof(name))
    check(status, "nvmlDeviceGetName")
    return to_text(name)


def deviceGetUUID(Device device not None) -> str:
    """The UUID, which begins with "GPU-" or "MIG-" (nvmlDeviceGetUUID)."""
    cdef char[NVML_DEVICE_UUID_V2_BUFFER_SIZE] uuid
    with nogil:
        status = api.DeviceGetUUID(device.handle, uuid, sizeof(uuid))
    check(status, "nvmlDeviceGetUUID")
    return to_text(uuid)


def deviceGetPciInfo(Device device not None) -> PciInfo:
    """The GPU's address and ids on the PCI bus (nvmlDeviceGetPciInfo)."""
    cdef nvmlPciInfo_t pci
    with nogil:
        status = api.DeviceGetPciInfo_v3(device.handle, &pci)
    check(status, "nvmlDeviceGetPciInfo")
    cdef PciInfo result = PciInfo.__new__(PciInfo)
    result.busId, result.busIdLegacy = to_text(pci.busId), to_text(pci.busIdLegacy)
    result.domain, result.bus, result.device = pci.domain, pci.bus, pci.device
    result.pciDeviceId, result.pciSubSystemId = pci.pciDeviceId, pci.pciSubSystemId
    return result


def deviceGetCudaComputeCapability(Device device not None) -> tuple[int, int]:
    """The major and the minor number (nvmlDeviceGetCudaComputeCapability)."""
    cdef int major = 0, minor = 0
    with nogil:
        status = api.DeviceGetCudaComputeCapability(device.handle, &major, &minor)
    check(status, "nvmlDeviceGetCudaComputeCapability")
    return major, minor
