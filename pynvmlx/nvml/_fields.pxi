# Several values in one call: fields, and the driver's own buffers of samples.

cdef extern from "drivers/nvml_api.h":
    enum:
        NVML_ERROR_INVALID_ARGUMENT

    ctypedef struct nvmlFieldValue_t:
        unsigned int fieldId, scopeId, valueType, nvmlReturn
        long long timestamp, latencyUsec
        nvmlValue_t value

    ctypedef struct nvmlSample_t:
        nvmlValue_t sampleValue


cdef struct Field:
    long long fieldId, scopeId, timestamp, latencyUsec, nvmlReturn
    double value


cdef object _exchange(Device device, fieldIds, bint clears):
    wanted = [field if isinstance(field, tuple) else (field, 0) for field in each(fieldIds)]
    cdef size_t n, count = len(wanted)
    cdef vector[nvmlFieldValue_t] fields
    # For NVLink's fields the driver may touch one entry more than it is given.
    fields.resize(count + 1)
    put(&fields[count].nvmlReturn, NVML_ERROR_INVALID_ARGUMENT)
    for n in range(count):
        field, scope = wanted[n]
        fields[n].fieldId, fields[n].scopeId = uint(field), uint(scope)
    if count and clears:
        call(api.DeviceClearFieldValues, device.handle, count, fields.data())
    elif count:
        call(api.DeviceGetFieldValues, device.handle, count, fields.data())
    cdef vector[Field] answers
    cdef nvmlFieldValue_t* one
    for n in range(count):
        one = &fields[n]
        value = value_as_double(one.valueType, one.value) if one.nvmlReturn == NVML_SUCCESS else NAN
        answers.push_back(
            Field(one.fieldId, one.scopeId, one.timestamp, one.latencyUsec, one.nvmlReturn, value)
        )
    layout = "i8:fieldId,scopeId,timestamp,latencyUsec,nvmlReturn f8:value"
    return table(rows(answers), layout)


def deviceGetFieldValues(
    Device device not None, fieldIds: Iterable[int | tuple[int, int]]
) -> Table:
    """Read FI_* fields, each given as an id or as (id, scope) (nvmlDeviceGetFieldValues).

    An array of fieldId, scopeId, timestamp in microseconds since the epoch, latencyUsec, nvmlReturn
    and value. A field that fails has its status in nvmlReturn and the value NaN.
    """
    return _exchange(device, fieldIds, clears=False)


def deviceClearFieldValues(
    Device device not None, fieldIds: Iterable[int | tuple[int, int]]
) -> Table:
    """Zero FI_* counters; the array has each one's nvmlReturn (nvmlDeviceClearFieldValues)."""
    return _exchange(device, fieldIds, clears=True)


def deviceGetSamples(Device device not None, type, lastSeenTimeStamp=0) -> Table:
    """The driver's *_SAMPLES since a time; ERROR_NOT_FOUND if there is none (nvmlDeviceGetSamples).

    An array of timeStamp in microseconds since the epoch, and value: milliwatts, percent or kHz.
    """
    cdef List[nvmlSample_t] samples
    cdef unsigned int kind = uint(type), value_type = 0
    cdef unsigned long long since = uint64(lastSeenTimeStamp)
    cdef nvmlValue_t* value
    cdef size_t n
    samples.fetch(
        api.DeviceGetSamples, device.handle, kind, since, &value_type,
        samples.count(), samples.items(),
    )
    for n in range(samples.found.size()):
        value = &samples.found[n].sampleValue
        value.dVal = value_as_double(value_type, value[0])
    return table(rows(samples.found), "u8:timeStamp f8:value")
