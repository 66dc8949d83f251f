# Waiting for errors and changes on GPUs, and for GPUs that come and go.

cdef extern from "drivers/nvml_api.h":
    enum:
        NVML_ERROR_TIMEOUT
        nvmlSystemEventSetCreateRequest_v1
        nvmlSystemEventSetFreeRequest_v1
        nvmlSystemEventSetWaitRequest_v1
        nvmlSystemRegisterEventRequest_v1

    ctypedef struct nvmlEventData_t:
        void* device
        unsigned long long eventType, eventData
        int gpuInstanceId, computeInstanceId

    ctypedef struct nvmlGpuOperationalEventConfig_v1_t:
        char[1] uuid
        unsigned int minLogLevel, minSeverity

    ctypedef struct nvmlEventSetWait_v3_t:
        unsigned int timeoutMs, dataType
        char* uuid
        char* sourceModule
        unsigned long long eventType, eventData, groupCursor, instanceId, timestampUsec, traceId
        int gpuInstanceId, computeInstanceId
        unsigned int severity, categoryId, moduleEventCode, scope, originator, moduleInstance
        unsigned int chipletId, logLevel, attributes, groupCperSize, groupAttributes
        unsigned int groupSize, groupIndex

    ctypedef struct nvmlEventSetGetContextCount_v1_t:
        unsigned int count

    ctypedef struct nvmlEventSetGetContextInfo_v1_t:
        unsigned int index, nvmlGpuOperationalEventContextType, sourceEventContextType
        unsigned int dataSize, dataFormatVersion

    ctypedef struct nvmlEventSetGetContextData_v1_t:
        void* data
        unsigned int index, dataSize

    ctypedef struct nvmlEventSetGetGpuOperationalEventContextLegacyXid_v1_t:
        unsigned int index, xidCode

    ctypedef struct nvmlSystemEventSetCreateRequest_t:
        void* set

    ctypedef struct nvmlSystemEventSetFreeRequest_t:
        void* set

    ctypedef struct nvmlSystemRegisterEventRequest_t:
        unsigned long long eventTypes
        void* set

    ctypedef struct nvmlSystemEventData_v1_t:
        pass

    ctypedef struct nvmlSystemEventSetWaitRequest_t:
        unsigned int timeoutms, dataSize, numEvent
        void* set
        nvmlSystemEventData_v1_t* data


cdef class _Waitable(Handle):
    cdef int waiters

    cdef void* to_free(self) except NULL:
        if self.waiters:
            raise ValueError("This set cannot be freed while a thread waits on it")
        return live(self)


cdef class EventSet(_Waitable):
    """The handle of a set of GPU events (nvmlEventSet_t)."""


cdef class SystemEventSet(_Waitable):
    """The handle of a set of the system's events (nvmlSystemEventSet_t)."""


class EventData(Result):
    """An EVENT_TYPE_*; for an Xid, eventData is its number (nvmlEventData_t).

    The ids of instances are -1 outside MIG.
    """


class OperationalEvent(Result):
    """An event with its source, severity and time in microseconds (nvmlEventSetWait_v3_t)."""


class EventContextInfo(Result):
    """The type and size of a record that came with an event (nvmlEventSetGetContextInfo_v1_t).
    """


ctypedef int (*Wait)(void* handle, void* answer, unsigned int milliseconds) noexcept


cdef int _wait(_Waitable events, Wait once, void* answer, timeoutms) except -1:
    """Return NVML's status. The wait is split into short ones, so that Ctrl-C works."""
    cdef unsigned int step, left = uint(timeoutms)
    cdef void* handle = live(events)
    events.waiters += 1
    try:
        while True:
            step = min(left, 100U)
            left -= step
            status = once(handle, answer, step)
            if status != NVML_ERROR_TIMEOUT or left == 0:
                return status
            PyErr_CheckSignals()
    finally:
        events.waiters -= 1


cdef int _for_event(void* handle, void* answer, unsigned int milliseconds) noexcept:
    return attempt(api.EventSetWait_v2, handle, answer, milliseconds)


cdef int _for_operational_event(void* handle, void* answer, unsigned int milliseconds) noexcept:
    (<nvmlEventSetWait_v3_t*>answer).timeoutMs = milliseconds
    return attempt(api.EventSetWait_v3, handle, answer)


cdef int _for_system_events(void* handle, void* answer, unsigned int milliseconds) noexcept:
    cdef nvmlSystemEventSetWaitRequest_t* request = <nvmlSystemEventSetWaitRequest_t*>answer
    put(&request.set, handle)
    request.timeoutms = milliseconds
    return attempt(api.SystemEventSetWait, request)


def deviceGetSupportedEventTypes(Device device not None) -> int:
    """A mask of the EVENT_TYPE_* that the GPU can report (nvmlDeviceGetSupportedEventTypes)."""
    return read(api.DeviceGetSupportedEventTypes, device.handle)


def eventSetCreate() -> EventSet:
    """Create an empty event set. Free it with eventSetFree (nvmlEventSetCreate)."""
    cdef void* handle = NULL
    call(api.EventSetCreate, &handle)
    return wrap(EventSet, handle)


def eventSetFree(EventSet eventSet not None) -> None:
    """Stop listening, and free the event set (nvmlEventSetFree)."""
    call(api.EventSetFree, eventSet.to_free())
    eventSet.handle = NULL


def deviceRegisterEvents(Device device not None, eventTypes, EventSet eventSet not None) -> None:
    """Add a mask of a GPU's EVENT_TYPE_* to a set (nvmlDeviceRegisterEvents)."""
    call(api.DeviceRegisterEvents, device.handle, uint64(eventTypes), live(eventSet))


def eventSetWait(EventSet eventSet not None, timeoutms) -> EventData:
    """The next event, or ERROR_TIMEOUT after so many milliseconds (nvmlEventSetWait)."""
    cdef nvmlEventData_t data
    checked(_wait(eventSet, _for_event, zeroed(&data), timeoutms), "nvmlEventSetWait")
    event = result(EventData, {"eventType": data.eventType, "eventData": data.eventData})
    event.gpuInstanceId, event.computeInstanceId = data.gpuInstanceId, data.computeInstanceId
    event.device = wrap(Device, data.device)
    return event


def eventSetRegisterGpuOperationalEvents(
    EventSet eventSet not None, str uuid not None, minLogLevel=0, minSeverity=0
) -> None:
    """Add a GPU's events from a GPU_OPERATIONAL_EVENT_LOG_LEVEL_* and an
    OPERATIONAL_EVENT_SEVERITY_* up (nvmlEventSetRegisterGpuOperationalEvents).
    """
    cdef nvmlGpuOperationalEventConfig_v1_t config
    zeroed(&config)
    copy_text(uuid, config.uuid, sizeof(config.uuid))
    config.minLogLevel, config.minSeverity = uint(minLogLevel), uint(minSeverity)
    call(api.EventSetRegisterGpuOperationalEvents_v1, live(eventSet), &config)


def eventSetWaitOperational(EventSet eventSet not None, timeoutms) -> OperationalEvent:
    """As eventSetWait, but also for operational events; the timeout is in milliseconds
    (nvmlEventSetWait_v3).
    """
    cdef nvmlEventSetWait_v3_t data
    checked(_wait(eventSet, _for_operational_event, zeroed(&data), timeoutms), "nvmlEventSetWait")
    event = result(OperationalEvent, data)
    del event.timeoutMs
    return event


def eventSetGetContextCount(EventSet eventSet not None) -> int:
    """How many records came with the last operational event (nvmlEventSetGetContextCount)."""
    cdef nvmlEventSetGetContextCount_v1_t records
    call(api.EventSetGetContextCount_v1, live(eventSet), zeroed(&records))
    return records.count


def eventSetGetContextInfo(EventSet eventSet not None, index) -> EventContextInfo:
    """The type of one record of the last operational event, and its size in bytes
    (nvmlEventSetGetContextInfo).
    """
    cdef nvmlEventSetGetContextInfo_v1_t info
    zeroed(&info)
    info.index = uint(index)
    call(api.EventSetGetContextInfo_v1, live(eventSet), &info)
    return result(EventContextInfo, info)


def eventSetGetContextData(EventSet eventSet not None, index) -> bytes:
    """The bytes of one record of the last operational event (nvmlEventSetGetContextData)."""
    cdef nvmlEventSetGetContextData_v1_t request
    cdef List[char] data
    zeroed(&request)
    request.index = uint(index)
    cdef void* handle = live(eventSet)
    data.fetch_through(
        &request.dataSize, &request.data, api.EventSetGetContextData_v1, handle, &request
    )
    return data.found.data()[:data.found.size()]


def eventSetGetGpuOperationalEventContextLegacyXid(EventSet eventSet not None, index) -> int:
    """The Xid in one record of the last operational event
    (nvmlEventSetGetGpuOperationalEventContextLegacyXid).
    """
    cdef nvmlEventSetGetGpuOperationalEventContextLegacyXid_v1_t record
    zeroed(&record)
    record.index = uint(index)
    call(api.EventSetGetGpuOperationalEventContextLegacyXid_v1, live(eventSet), &record)
    return record.xidCode


def systemEventSetCreate() -> SystemEventSet:
    """Create an empty event set. Free it with systemEventSetFree (nvmlSystemEventSetCreate)."""
    cdef nvmlSystemEventSetCreateRequest_t request
    call(api.SystemEventSetCreate, versioned(&request, nvmlSystemEventSetCreateRequest_v1))
    return wrap(SystemEventSet, request.set)


def systemEventSetFree(SystemEventSet eventSet not None) -> None:
    """Stop listening, and free the event set (nvmlSystemEventSetFree)."""
    cdef nvmlSystemEventSetFreeRequest_t request
    versioned(&request, nvmlSystemEventSetFreeRequest_v1)
    put(&request.set, eventSet.to_free())
    call(api.SystemEventSetFree, &request)
    eventSet.handle = NULL


def systemRegisterEvents(eventTypes, SystemEventSet eventSet not None) -> None:
    """Add a mask of SYSTEM_EVENT_TYPE_* to a set (nvmlSystemRegisterEvents)."""
    cdef nvmlSystemRegisterEventRequest_t request
    versioned(&request, nvmlSystemRegisterEventRequest_v1)
    request.eventTypes = uint64(eventTypes)
    put(&request.set, live(eventSet))
    call(api.SystemRegisterEvents, &request)


def systemEventSetWait(SystemEventSet eventSet not None, timeoutms) -> Table:
    """The next events, or ERROR_TIMEOUT after so many milliseconds (nvmlSystemEventSetWait).

    An array of eventType, and gpuId, which is the GPU's PCI address as one number.
    """
    cdef nvmlSystemEventSetWaitRequest_t request
    cdef vector[nvmlSystemEventData_v1_t] events
    events.resize(64)
    versioned(&request, nvmlSystemEventSetWaitRequest_v1)
    request.data, request.dataSize = events.data(), events.size()
    checked(_wait(eventSet, _for_system_events, &request, timeoutms), "nvmlSystemEventSetWait")
    return table(rows(events, request.numEvent), "u8:eventType u4:gpuId")
