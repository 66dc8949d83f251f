# The processes that use a GPU, and the driver's accounting of earlier ones.

cdef extern from "drivers/nvml_api.h":
    enum:
        NVML_PROCESS_MODE_COMPUTE
        NVML_PROCESS_MODE_GRAPHICS
        NVML_PROCESS_MODE_MPS
        nvmlProcessDetailList_v1
        nvmlProcessesUtilizationInfo_v1

    ctypedef struct nvmlProcessDetail_v1_t:
        pass

    ctypedef struct nvmlProcessDetailList_t:
        unsigned int mode, numProcArrayEntries
        nvmlProcessDetail_v1_t* procArray

    ctypedef struct nvmlProcessUtilizationSample_t:
        pass

    ctypedef struct nvmlProcessUtilizationInfo_v1_t:
        pass

    ctypedef struct nvmlProcessesUtilizationInfo_t:
        unsigned int processSamplesCount
        unsigned long long lastSeenTimeStamp
        nvmlProcessUtilizationInfo_v1_t* procUtilArray

    ctypedef struct nvmlAccountingStats_t:
        unsigned int isRunning, gpuUtilization, memoryUtilization
        unsigned long long maxMemoryUsage, time, startTime

    ctypedef struct nvmlAccountingStats_v2_t:
        unsigned int pid, isRunning, gpuUtilization, memoryUtilization
        unsigned long long maxMemoryUsage, time, startTime
        unsigned int sampleCount
        unsigned long long sumGpuUtil, sumFbUtil

cdef str PROCESS = "u4:pid u8:usedGpuMemory i4:gpuInstanceId,computeInstanceId"


class AccountingStats(Result):
    """A process's use of a GPU over its life (nvmlAccountingStats_v2_t).

    The two utilizations are in percent and the two sums in hundredths of a percent; maxMemoryUsage
    is in bytes, startTime in microseconds since the epoch, and time in milliseconds, which is 0
    until the process has ended. What the driver cannot tell is None.
    """


cdef object _running(Device device, unsigned int mode, const char* function):
    cdef vector[nvmlProcessInfo_v2_t] found
    with nogil:
        status = get_processes(<nvmlDevice_t>device.handle, mode, &found)
    checked(status, function)
    return table(rows(found), PROCESS)


def deviceGetComputeRunningProcesses(Device device not None) -> Table:
    """The processes with a CUDA context (nvmlDeviceGetComputeRunningProcesses).

    An array of pid, usedGpuMemory in bytes, gpuInstanceId and computeInstanceId. What the driver
    does not tell is -1.
    """
    return _running(device, NVML_PROCESS_MODE_COMPUTE, "nvmlDeviceGetComputeRunningProcesses")


def deviceGetGraphicsRunningProcesses(Device device not None) -> Table:
    """The processes with a graphics context; memory in bytes
    (nvmlDeviceGetGraphicsRunningProcesses).
    """
    return _running(device, NVML_PROCESS_MODE_GRAPHICS, "nvmlDeviceGetGraphicsRunningProcesses")


def deviceGetMPSComputeRunningProcesses(Device device not None) -> Table:
    """The processes that are MPS clients; memory in bytes
    (nvmlDeviceGetMPSComputeRunningProcesses).
    """
    return _running(device, NVML_PROCESS_MODE_MPS, "nvmlDeviceGetMPSComputeRunningProcesses")


def deviceGetRunningProcessDetailList(Device device not None, mode) -> Table:
    """The processes of one PROCESS_MODE_* (nvmlDeviceGetRunningProcessDetailList).

    The columns of deviceGetComputeRunningProcesses, and usedGpuCcProtectedMemory in bytes.
    """
    cdef nvmlProcessDetailList_t request
    cdef List[nvmlProcessDetail_v1_t] processes
    versioned(&request, nvmlProcessDetailList_v1)
    request.mode = uint(mode)
    processes.fetch_through(
        &request.numProcArrayEntries, &request.procArray,
        api.DeviceGetRunningProcessDetailList, device.handle, &request,
    )
    return table(rows(processes.found), PROCESS + " u8:usedGpuCcProtectedMemory")


def deviceGetProcessUtilization(Device device not None, lastSeenTimeStamp=0) -> Table:
    """Each busy process's share since a time; ERROR_NOT_FOUND if none was busy
    (nvmlDeviceGetProcessUtilization).

    An array of pid, timeStamp in microseconds since the epoch, and smUtil, memUtil, encUtil and
    decUtil in percent.
    """
    cdef List[nvmlProcessUtilizationSample_t] samples
    cdef unsigned long long since = uint64(lastSeenTimeStamp)
    samples.fetch(
        api.DeviceGetProcessUtilization, device.handle, samples.items(), samples.count(), since
    )
    return table(rows(samples.found), "u4:pid u8:timeStamp u4:smUtil,memUtil,encUtil,decUtil")


def deviceGetProcessesUtilizationInfo(Device device not None, lastSeenTimeStamp=0) -> Table:
    """As deviceGetProcessUtilization, with jpgUtil and ofaUtil in percent too
    (nvmlDeviceGetProcessesUtilizationInfo).
    """
    cdef nvmlProcessesUtilizationInfo_t request
    cdef List[nvmlProcessUtilizationInfo_v1_t] samples
    versioned(&request, nvmlProcessesUtilizationInfo_v1)
    request.lastSeenTimeStamp = uint64(lastSeenTimeStamp)
    samples.fetch_through(
        &request.processSamplesCount, &request.procUtilArray,
        api.DeviceGetProcessesUtilizationInfo, device.handle, &request,
    )
    layout = "u8:timeStamp u4:pid,smUtil,memUtil,encUtil,decUtil,jpgUtil,ofaUtil"
    return table(rows(samples.found), layout)


def deviceGetAccountingMode(Device device not None) -> int:
    """FEATURE_ENABLED if the driver keeps accounting statistics (nvmlDeviceGetAccountingMode)."""
    return read(api.DeviceGetAccountingMode, device.handle)


def deviceSetAccountingMode(Device device not None, mode) -> None:
    """Switch accounting with a FEATURE_*; off erases the statistics (nvmlDeviceSetAccountingMode).
    """
    call(api.DeviceSetAccountingMode, device.handle, uint(mode))


def deviceGetAccountingBufferSize(Device device not None) -> int:
    """For how many processes accounting statistics are kept (nvmlDeviceGetAccountingBufferSize)."""
    return read(api.DeviceGetAccountingBufferSize, device.handle)


def deviceGetAccountingPids(Device device not None) -> list[int]:
    """The processes that have accounting statistics (nvmlDeviceGetAccountingPids)."""
    cdef List[unsigned int] pids
    pids.found.resize(4096)  # With an empty buffer, the driver does not report the count.
    pids.fetch(api.DeviceGetAccountingPids, device.handle, pids.count(), pids.items())
    return pids.found


def deviceGetAccountingStats(Device device not None, pid) -> AccountingStats:
    """The accounting statistics of one process (nvmlDeviceGetAccountingStats)."""
    cdef nvmlAccountingStats_v2_t new
    cdef nvmlAccountingStats_t old
    cdef dict fields
    zeroed(&new)
    new.pid = uint(pid)
    if api.DeviceGetAccountingStats_v2.exists():
        call(api.DeviceGetAccountingStats_v2, device.handle, &new)
        fields = new
    else:
        call(api.DeviceGetAccountingStats, device.handle, new.pid, zeroed(&old))
        fields = dict.fromkeys(<dict>new) | <dict>old | {"pid": new.pid}
    for name, bits in ("gpuUtilization", 32), ("memoryUtilization", 32), ("maxMemoryUsage", 64):
        if fields[name] == 2**bits - 1:
            fields[name] = None
    return result(AccountingStats, fields)


def deviceClearAccountingPids(Device device not None) -> None:
    """Erase the accounting statistics of the processes that have ended
    (nvmlDeviceClearAccountingPids).
    """
    call(api.DeviceClearAccountingPids, device.handle)
