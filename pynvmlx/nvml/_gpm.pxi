# GPM: hardware metrics over the time between two samples, from Hopper on.

cdef extern from "drivers/nvml_api.h":
    enum:
        NVML_GPM_METRIC_MAX
        NVML_GPM_METRICS_GET_VERSION
        NVML_GPM_SUPPORT_VERSION

    ctypedef struct nvmlGpmSupport_t:
        unsigned int isSupportedDevice

    ctypedef struct nvmlGpmMetric_t:
        unsigned int metricId, nvmlReturn
        double value
        char* shortName "metricInfo.shortName"
        char* longName "metricInfo.longName"
        char* unit "metricInfo.unit"

    ctypedef struct nvmlGpmMetricsGet_t:
        unsigned int numMetrics
        void* sample1
        void* sample2
        nvmlGpmMetric_t* metrics

cdef list COLUMNS = [
    ("metricId", "i8"), ("nvmlReturn", "i8"), ("value", "f8"),
    ("shortName", "O"), ("longName", "O"), ("unit", "O"),
]


cdef class GpmSample(Handle):
    """The handle of a reading of the counters (nvmlGpmSample_t)."""


def gpmQueryDeviceSupport(Device device not None) -> bool:
    """Whether the GPU has GPM (nvmlGpmQueryDeviceSupport)."""
    cdef nvmlGpmSupport_t info
    call(api.GpmQueryDeviceSupport, device.handle, versioned(&info, NVML_GPM_SUPPORT_VERSION))
    return info.isSupportedDevice != 0


def gpmSampleAlloc() -> GpmSample:
    """Allocate a GPM sample. Free it with gpmSampleFree (nvmlGpmSampleAlloc)."""
    cdef void* handle = NULL
    call(api.GpmSampleAlloc, &handle)
    return wrap(GpmSample, handle)


def gpmSampleFree(GpmSample gpmSample not None) -> None:
    """Free a GPM sample (nvmlGpmSampleFree)."""
    call(api.GpmSampleFree, live(gpmSample))
    gpmSample.handle = NULL


def gpmSampleGet(Device device not None, GpmSample gpmSample not None) -> GpmSample:
    """Read the counters into a sample, and return it (nvmlGpmSampleGet)."""
    call(api.GpmSampleGet, device.handle, live(gpmSample))
    return gpmSample


def gpmMigSampleGet(
    Device device not None, gpuInstanceId, GpmSample gpmSample not None
) -> GpmSample:
    """Read one GPU instance's counters into a sample, and return it (nvmlGpmMigSampleGet)."""
    call(api.GpmMigSampleGet, device.handle, uint(gpuInstanceId), live(gpmSample))
    return gpmSample


def gpmMetricsGet(
    GpmSample sample1 not None, GpmSample sample2 not None, metricIds: Iterable[int]
) -> Table:
    """GPM_METRIC_* values between two samples, at least 100 ms apart (nvmlGpmMetricsGet).

    An array of metricId, nvmlReturn, value, shortName, longName and the value's unit. A metric
    that fails has its status in nvmlReturn and the value NaN.
    """
    import numpy

    cdef nvmlGpmMetricsGet_t request
    cdef nvmlGpmMetric_t* one
    cdef size_t n
    wanted = [uint(metricId) for metricId in each(metricIds)]
    if len(wanted) > NVML_GPM_METRIC_MAX:
        raise ValueError(f"NVML takes up to {<int>NVML_GPM_METRIC_MAX} metrics at a time")
    versioned(&request, NVML_GPM_METRICS_GET_VERSION)
    put(&request.sample1, live(sample1))
    put(&request.sample2, live(sample2))
    request.numMetrics = len(wanted)
    for n in range(request.numMetrics):
        request.metrics[n].metricId = wanted[n]
    if wanted:
        call(api.GpmMetricsGet, &request)
    rows = []
    for n in range(<size_t>len(wanted)):
        one = &request.metrics[n]
        value = one.value if one.nvmlReturn == NVML_SUCCESS else NAN
        names = to_text(one.shortName), to_text(one.longName), to_text(one.unit)
        rows.append((one.metricId, one.nvmlReturn, value, *names))
    return numpy.array(rows, COLUMNS)


def gpmQueryIfStreamingEnabled(Device device not None) -> int:
    """The FEATURE_* of streaming the counters, on Windows (nvmlGpmQueryIfStreamingEnabled)."""
    return read(api.GpmQueryIfStreamingEnabled, device.handle)


def gpmSetStreamingEnabled(Device device not None, state) -> None:
    """Turn the streaming of counters on or off with a FEATURE_* (nvmlGpmSetStreamingEnabled)."""
    call(api.GpmSetStreamingEnabled, device.handle, uint(state))
