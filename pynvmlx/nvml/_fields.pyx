"""Several values in one call."""

from libc.math cimport NAN
from libcpp.vector cimport vector

from pynvmlx.nvml._api cimport NVML_SUCCESS, api, check, field_as_double, nvmlFieldValue_t
from pynvmlx.nvml._base cimport Device

__all__ = ["deviceGetFieldValues"]

cdef list COLUMNS = [
    ("fieldId", "i8"), ("scopeId", "i8"), ("timestamp", "i8"), ("latencyUsec", "i8"),
    ("nvmlReturn", "i8"), ("value", "f8"),
]


def deviceGetFieldValues(Device device not None, fieldIds):
    """Read FI_* fields, each given as an id or as (id, scope) (nvmlDeviceGetFieldValues).

    An array of fieldId, scopeId, timestamp in microseconds since the epoch, latencyUsec, nvmlReturn
    and value. A field that fails has its status in nvmlReturn and the value NaN.
    """
    import numpy

    wanted = [field if isinstance(field, tuple) else (field, 0) for field in fieldIds]
    cdef vector[nvmlFieldValue_t] fields
    fields.resize(len(wanted))
    cdef size_t index
    for index in range(fields.size()):
        fields[index].fieldId, fields[index].scopeId = wanted[index]
    if wanted:
        with nogil:
            status = api.DeviceGetFieldValues(device.handle, fields.size(), fields.data())
        check(status, "nvmlDeviceGetFieldValues")
    rows = [
        (
            f.fieldId, f.scopeId, f.timestamp, f.latencyUsec, <int>f.nvmlReturn,
            field_as_double(f) if f.nvmlReturn == NVML_SUCCESS else NAN,
        )
        for f in fields
    ]
    return numpy.array(rows, COLUMNS)
