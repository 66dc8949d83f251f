# The NVLink fabric that joins hosts, and the registers of its ports.

cdef extern from "drivers/nvml_api.h":
    enum:
        NVML_GPU_FABRIC_UUID_LEN
        NVML_PRM_DATA_MAX_SIZE
        nvmlGpuFabricInfo_v2
        nvmlGpuFabricInfo_v3

    ctypedef struct nvmlGpuFabricInfo_t:
        unsigned char* clusterUuid
        unsigned int status, cliqueId, state

    ctypedef struct nvmlGpuFabricInfo_v3_t:
        unsigned char* clusterUuid
        unsigned int status, cliqueId, state, healthMask, healthSummary

    ctypedef struct nvmlGpuFabricInfo_v4_t:
        char* cliques
        unsigned int numCliques

    ctypedef struct nvmlPRMTLV_v1_t:
        unsigned int dataSize, status
        unsigned char* inData
        unsigned char* outData

    ctypedef struct nvmlPRMCounter_v1_t:
        unsigned int counterId
        unsigned int localPort "inData.localPort"
        unsigned int status "counterValue.status"
        unsigned int outputType "counterValue.outputType"
        nvmlValue_t outputValue "counterValue.outputValue"

    ctypedef struct nvmlPRMCounterList_v1_t:
        unsigned int numCounters
        nvmlPRMCounter_v1_t* counters


cdef struct Counter:
    long long counterId, localPort, status
    double value


class GpuFabricInfo(Result):
    """A GPU's cluster and clique, and its GPU_FABRIC_STATE_* (nvmlGpuFabricInfoV_t).

    `status` is the outcome of joining. What the driver cannot tell is None.
    """


cdef object _fabric_info(
    const unsigned char* uuid, status, cliqueId, state, healthMask, healthSummary
):
    info = result(GpuFabricInfo, {"status": status, "cliqueId": cliqueId, "state": state})
    info.healthMask, info.healthSummary = healthMask, healthSummary
    info.clusterUuid = uuid[:NVML_GPU_FABRIC_UUID_LEN]
    return info


def deviceGetGpuFabricInfo(Device device not None) -> GpuFabricInfo:
    """The GPU's place in the fabric, and its health there (nvmlDeviceGetGpuFabricInfo)."""
    cdef nvmlGpuFabricInfo_t old
    cdef nvmlGpuFabricInfo_v3_t new
    if not api.DeviceGetGpuFabricInfoV.exists():
        call(api.DeviceGetGpuFabricInfo, device.handle, zeroed(&old))
        return _fabric_info(old.clusterUuid, old.status, old.cliqueId, old.state, None, None)
    versioned(&new, nvmlGpuFabricInfo_v3)
    status = attempt(api.DeviceGetGpuFabricInfoV, device.handle, &new)
    summary = <object>new.healthSummary
    if status == NVML_ERROR_ARGUMENT_VERSION_MISMATCH:
        versioned(&new, nvmlGpuFabricInfo_v2)
        status, summary = attempt(api.DeviceGetGpuFabricInfoV, device.handle, &new), None
    checked(status, "nvmlDeviceGetGpuFabricInfo")
    return _fabric_info(
        new.clusterUuid, new.status, new.cliqueId, new.state, new.healthMask, summary
    )


def deviceGetGpuFabricCliques(Device device not None) -> Table:
    """The GPU's cliques: a GPU_FABRIC_CLIQUE_TYPE_* and an id (nvmlDeviceGetGpuFabricInfo_v4)."""
    cdef nvmlGpuFabricInfo_v4_t info
    call(api.DeviceGetGpuFabricInfo_v4, device.handle, zeroed(&info))
    return table(rows(info.cliques, info.numCliques), "u1:type u4:id")


def deviceReadWritePRM(Device device not None, bytes data not None) -> tuple[int, bytes]:
    """Send a port's register a TLV command in network byte order (nvmlDeviceReadWritePRM).

    Returns the command's own status, and the whole buffer of the answer.
    """
    cdef nvmlPRMTLV_v1_t buffer
    if len(data) > NVML_PRM_DATA_MAX_SIZE:
        raise ValueError(f"data has {len(data)} bytes; NVML takes {<int>NVML_PRM_DATA_MAX_SIZE}")
    zeroed(&buffer)
    buffer.dataSize = len(data)
    memcpy(buffer.inData, <const char*>data, len(data))
    call(api.DeviceReadWritePRM_v1, device.handle, &buffer)
    return buffer.status, buffer.outData[:NVML_PRM_DATA_MAX_SIZE]


def deviceReadPRMCounters(Device device not None, counters: Iterable[tuple[int, int]]) -> Table:
    """Read counters, each given as (PRM_COUNTER_ID_*, port) (nvmlDeviceReadPRMCounters).

    An array of counterId, localPort, status and value, which is NaN for one that fails.
    """
    cdef vector[nvmlPRMCounter_v1_t] asked
    cdef nvmlPRMCounter_v1_t one
    cdef nvmlPRMCounterList_v1_t request
    cdef vector[Counter] answers
    zeroed(&one)
    for counter in each(counters):
        counterId, localPort = each(counter)
        one.counterId, one.localPort = uint(counterId), uint(localPort)
        asked.push_back(one)
    request.numCounters, request.counters = asked.size(), asked.data()
    if asked.size():
        call(api.DeviceReadPRMCounters_v1, device.handle, &request)
    for one in asked:
        value = value_as_double(one.outputType, one.outputValue)
        if one.status != NVML_SUCCESS:
            value = NAN
        answers.push_back(Counter(one.counterId, one.localPort, one.status, value))
    layout = "i8:counterId,localPort,status f8:value"
    return table(rows(answers), layout)
