# The PCI bus: addresses, the link, and taking GPUs off it.

cdef extern from "drivers/nvml_api.h":
    enum:
        NVML_DETACH_GPU_REMOVE
        NVML_PCIE_LINK_KEEP
        nvmlPciInfoExt_v1

    ctypedef struct nvmlPciInfo_t:
        char[1] busId, busIdLegacy
        unsigned int domain, bus, device, pciDeviceId, pciSubSystemId

    ctypedef struct nvmlPciInfoExt_t:
        char* busId
        unsigned int domain, bus, device, pciDeviceId, pciSubSystemId, baseClass, subClass

    ctypedef struct nvmlBridgeChipInfo_t:
        pass

    ctypedef struct nvmlBridgeChipHierarchy_t:
        unsigned char bridgeCount
        nvmlBridgeChipInfo_t* bridgeChipInfo

    ctypedef struct nvmlExcludedDeviceInfo_t:
        nvmlPciInfo_t pciInfo
        char* uuid


cdef class PciInfo(Result):
    """Where a GPU sits on the bus (nvmlPciInfo_t)."""

    cdef public str busId, busIdLegacy
    cdef public unsigned int domain, bus, device, pciDeviceId, pciSubSystemId


class PciInfoExt(Result):
    """Where a GPU sits on the bus, and its PCI class (nvmlPciInfoExt_t)."""


class ExcludedDeviceInfo(Result):
    """A GPU that the kernel module was told to exclude (nvmlExcludedDeviceInfo_t)."""


cdef object pci_info(const nvmlPciInfo_t* pci):
    return result(PciInfo, pci[0])


cdef nvmlPciInfo_t _in_c(PciInfo info) except *:
    cdef nvmlPciInfo_t pci
    zeroed(&pci)
    copy_text(info.busId or "", pci.busId, sizeof(pci.busId))
    copy_text(info.busIdLegacy or "", pci.busIdLegacy, sizeof(pci.busIdLegacy))
    pci.domain, pci.bus, pci.device = info.domain, info.bus, info.device
    pci.pciDeviceId, pci.pciSubSystemId = info.pciDeviceId, info.pciSubSystemId
    return pci


def deviceGetPciInfo(Device device not None) -> PciInfo:
    """The GPU's address and ids on the PCI bus (nvmlDeviceGetPciInfo)."""
    cdef nvmlPciInfo_t pci
    call(api.DeviceGetPciInfo_v3, device.handle, zeroed(&pci))
    return pci_info(&pci)


def deviceGetPciInfoExt(Device device not None) -> PciInfoExt:
    """The GPU's address, ids and class on the PCI bus (nvmlDeviceGetPciInfoExt)."""
    cdef nvmlPciInfoExt_t pci
    call(api.DeviceGetPciInfoExt, device.handle, versioned(&pci, nvmlPciInfoExt_v1))
    return result(PciInfoExt, pci)


def deviceGetBusType(Device device not None) -> int:
    """A BUS_TYPE_* (nvmlDeviceGetBusType)."""
    return read(api.DeviceGetBusType, device.handle)


def deviceGetIrqNum(Device device not None) -> int:
    """The number of the GPU's interrupt (nvmlDeviceGetIrqNum)."""
    return read(api.DeviceGetIrqNum, device.handle)


def deviceGetBridgeChipInfo(Device device not None) -> Table:
    """The board's bridges, nearest first: type and fwVersion (nvmlDeviceGetBridgeChipInfo)."""
    cdef nvmlBridgeChipHierarchy_t chips
    call(api.DeviceGetBridgeChipInfo, device.handle, zeroed(&chips))
    return table(rows(chips.bridgeChipInfo, chips.bridgeCount), "u4:type,fwVersion")


def deviceGetCurrPcieLinkGeneration(Device device not None) -> int:
    """The link's generation now; it drops when idle (nvmlDeviceGetCurrPcieLinkGeneration)."""
    return read(api.DeviceGetCurrPcieLinkGeneration, device.handle)


def deviceGetMaxPcieLinkGeneration(Device device not None) -> int:
    """The newest generation that both GPU and host have (nvmlDeviceGetMaxPcieLinkGeneration)."""
    return read(api.DeviceGetMaxPcieLinkGeneration, device.handle)


def deviceGetGpuMaxPcieLinkGeneration(Device device not None) -> int:
    """The newest generation that the GPU has (nvmlDeviceGetGpuMaxPcieLinkGeneration)."""
    return read(api.DeviceGetGpuMaxPcieLinkGeneration, device.handle)


def deviceGetCurrPcieLinkWidth(Device device not None) -> int:
    """The PCIe lanes in use (nvmlDeviceGetCurrPcieLinkWidth)."""
    return read(api.DeviceGetCurrPcieLinkWidth, device.handle)


def deviceGetMaxPcieLinkWidth(Device device not None) -> int:
    """The most lanes that both GPU and host have (nvmlDeviceGetMaxPcieLinkWidth)."""
    return read(api.DeviceGetMaxPcieLinkWidth, device.handle)


def deviceGetPcieSpeed(Device device not None) -> int:
    """The speed of a lane now, in Mbit/s (nvmlDeviceGetPcieSpeed)."""
    return read(api.DeviceGetPcieSpeed, device.handle)


def deviceGetPcieLinkMaxSpeed(Device device not None) -> int:
    """The top speed of a lane, as a PCIE_LINK_MAX_SPEED_* (nvmlDeviceGetPcieLinkMaxSpeed)."""
    return read(api.DeviceGetPcieLinkMaxSpeed, device.handle)


def deviceGetPcieThroughput(Device device not None, counter) -> int:
    """KiB/s in one PCIE_UTIL_* direction. It blocks for 20 ms (nvmlDeviceGetPcieThroughput)."""
    return read(api.DeviceGetPcieThroughput, device.handle, uint(counter))


def deviceGetPcieReplayCounter(Device device not None) -> int:
    """How many packets had to be sent again (nvmlDeviceGetPcieReplayCounter)."""
    return read(api.DeviceGetPcieReplayCounter, device.handle)


def getExcludedDeviceCount() -> int:
    """How many GPUs the kernel module was told to exclude (nvmlGetExcludedDeviceCount)."""
    return read(api.GetExcludedDeviceCount)


def getExcludedDeviceInfoByIndex(index) -> ExcludedDeviceInfo:
    """The address and UUID of an excluded GPU (nvmlGetExcludedDeviceInfoByIndex)."""
    cdef nvmlExcludedDeviceInfo_t info
    call(api.GetExcludedDeviceInfoByIndex, uint(index), zeroed(&info))
    fields = {"pciInfo": pci_info(&info.pciInfo), "uuid": to_text(info.uuid)}
    return result(ExcludedDeviceInfo, fields)


def deviceQueryDrainState(PciInfo pciInfo not None) -> int:
    """FEATURE_ENABLED if the GPU takes no new clients (nvmlDeviceQueryDrainState)."""
    cdef nvmlPciInfo_t pci = _in_c(pciInfo)
    return read(api.DeviceQueryDrainState, &pci)


def deviceModifyDrainState(PciInfo pciInfo not None, newState) -> None:
    """With FEATURE_ENABLED, make the GPU take no new clients (nvmlDeviceModifyDrainState)."""
    cdef nvmlPciInfo_t pci = _in_c(pciInfo)
    call(api.DeviceModifyDrainState, &pci, uint(newState))


def deviceRemoveGpu(
    PciInfo pciInfo not None, gpuState=NVML_DETACH_GPU_REMOVE, linkState=NVML_PCIE_LINK_KEEP
) -> None:
    """Remove a drained GPU, with a DETACH_GPU_* and a PCIE_LINK_* (nvmlDeviceRemoveGpu)."""
    cdef nvmlPciInfo_t pci = _in_c(pciInfo)
    call(api.DeviceRemoveGpu_v2, &pci, uint(gpuState), uint(linkState))


def deviceDiscoverGpus(PciInfo pciInfo not None) -> None:
    """Look for removed GPUs under an address; zeros mean everywhere (nvmlDeviceDiscoverGpus)."""
    cdef nvmlPciInfo_t pci = _in_c(pciInfo)
    call(api.DeviceDiscoverGpus, &pci)
