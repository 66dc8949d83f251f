cdef extern from "drivers/nvml_api.h":
    ctypedef struct nvmlPciInfo_t:
        char[1] busId, busIdLegacy
        unsigned int domain, bus, device, pciDeviceId, pciSubSystemId


cdef object pci_info(const nvmlPciInfo_t* pci)
