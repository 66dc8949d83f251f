# The core's table of NVML functions. Their arguments are left out here, because the C++ compiler
# checks every call against the real header.

from libcpp.string cimport string
from libcpp.vector cimport vector

from pynvmlx._native.errors cimport raise_python_error


cdef extern from "drivers/nvml_api.h" nogil:
    ctypedef struct nvmlDevice_st
    ctypedef nvmlDevice_st* nvmlDevice_t

    ctypedef enum nvmlReturn_t:
        NVML_SUCCESS

    ctypedef struct nvmlMemory_v2_t:
        unsigned int version
        unsigned long long total, reserved, free, used

    ctypedef struct nvmlProcessInfo_v2_t:
        unsigned int pid, gpuInstanceId, computeInstanceId
        unsigned long long usedGpuMemory

    ctypedef struct nvmlFieldValue_t:
        unsigned int fieldId, scopeId
        long long timestamp, latencyUsec
        nvmlReturn_t nvmlReturn

    ctypedef enum nvmlTemperatureSensors_t:
        pass


cdef extern from "drivers/nvml_api.h" namespace "pynvmlx::nvml" nogil:
    cdef cppclass Api:
        nvmlReturn_t Shutdown()
        nvmlReturn_t SystemGetCudaDriverVersion_v2(...)
        nvmlReturn_t SystemGetDriverVersion(...)
        nvmlReturn_t SystemGetNVMLVersion(...)
        nvmlReturn_t DeviceGetClockInfo(...)
        nvmlReturn_t DeviceGetCount_v2(...)
        nvmlReturn_t DeviceGetCudaComputeCapability(...)
        nvmlReturn_t DeviceGetDeviceHandleFromMigDeviceHandle(...)
        nvmlReturn_t DeviceGetFieldValues(...)
        nvmlReturn_t DeviceGetHandleByIndex_v2(...)
        nvmlReturn_t DeviceGetHandleByPciBusId_v2(...)
        nvmlReturn_t DeviceGetHandleByUUID(...)
        nvmlReturn_t DeviceGetIndex(...)
        nvmlReturn_t DeviceGetMaxMigDeviceCount(...)
        nvmlReturn_t DeviceGetMigDeviceHandleByIndex(...)
        nvmlReturn_t DeviceGetMigMode(...)
        nvmlReturn_t DeviceGetName(...)
        nvmlReturn_t DeviceGetPciInfo_v3(...)
        nvmlReturn_t DeviceGetPcieThroughput(...)
        nvmlReturn_t DeviceGetPerformanceState(...)
        nvmlReturn_t DeviceGetPowerUsage(...)
        nvmlReturn_t DeviceGetTotalEnergyConsumption(...)
        nvmlReturn_t DeviceGetUtilizationRates(...)
        nvmlReturn_t DeviceGetUUID(...)
        nvmlReturn_t DeviceIsMigDeviceHandle(...)

    Api api
    void init(unsigned int flags) except +raise_python_error
    string status_text(int status) except +raise_python_error
    void check(nvmlReturn_t status, const char* function) except +raise_python_error


cdef extern from "drivers/nvml_versions.h" namespace "pynvmlx::nvml" nogil:
    nvmlReturn_t get_memory(nvmlDevice_t, nvmlMemory_v2_t*)
    nvmlReturn_t get_temperature(nvmlDevice_t, nvmlTemperatureSensors_t, int*)
    nvmlReturn_t get_clocks_event_reasons(nvmlDevice_t, unsigned long long*)
    nvmlReturn_t get_compute_processes(
        nvmlDevice_t, vector[nvmlProcessInfo_v2_t]*
    ) except +raise_python_error
    double field_as_double(const nvmlFieldValue_t&)
