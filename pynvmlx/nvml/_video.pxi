# The engines for video, JPEG and optical flow, and the capture of screens.

cdef extern from "drivers/nvml_api.h":
    ctypedef struct nvmlEncoderSessionInfo_t:
        pass

    ctypedef struct nvmlFBCSessionInfo_t:
        pass

    ctypedef struct nvmlFBCStats_t:
        unsigned int sessionsCount, averageFPS, averageLatency


class FBCStats(Result):
    """Frame buffer capture (FBC) statistics; their latency is in microseconds (nvmlFBCStats_t)."""


def deviceGetEncoderUtilization(Device device not None) -> tuple[int, int]:
    """The encoder's utilization in percent, and the sampling period in µs
    (nvmlDeviceGetEncoderUtilization).
    """
    return read(api.DeviceGetEncoderUtilization, device.handle)


def deviceGetDecoderUtilization(Device device not None) -> tuple[int, int]:
    """The decoder's utilization in percent, and the sampling period in µs
    (nvmlDeviceGetDecoderUtilization).
    """
    return read(api.DeviceGetDecoderUtilization, device.handle)


def deviceGetJpgUtilization(Device device not None) -> tuple[int, int]:
    """The JPEG engine's utilization in percent, and the sampling period in µs
    (nvmlDeviceGetJpgUtilization).
    """
    return read(api.DeviceGetJpgUtilization, device.handle)


def deviceGetOfaUtilization(Device device not None) -> tuple[int, int]:
    """The optical flow utilization in percent, and the sampling period in µs
    (nvmlDeviceGetOfaUtilization).
    """
    return read(api.DeviceGetOfaUtilization, device.handle)


def deviceGetEncoderCapacity(Device device not None, encoderQueryType) -> int:
    """The capacity left for an ENCODER_QUERY_* codec, in percent (nvmlDeviceGetEncoderCapacity)."""
    return read(api.DeviceGetEncoderCapacity, device.handle, uint(encoderQueryType))


def deviceGetEncoderStats(Device device not None) -> tuple[int, int, int]:
    """The encoder's sessions, frames a second and latency in µs (nvmlDeviceGetEncoderStats)."""
    return read(api.DeviceGetEncoderStats, device.handle)


def deviceGetEncoderSessions(Device device not None) -> Table:
    """What is being encoded (nvmlDeviceGetEncoderSessions).

    An array of sessionId, pid, vgpuInstance, codecType, hResolution and vResolution in pixels,
    averageFps, and averageLatency in microseconds.
    """
    cdef List[nvmlEncoderSessionInfo_t] sessions
    sessions.fetch(api.DeviceGetEncoderSessions, device.handle, sessions.count(), sessions.items())
    return table(
        rows(sessions.found),
        "u4:sessionId,pid,vgpuInstance,codecType,hResolution,vResolution,averageFps,averageLatency",
    )


def deviceGetFBCStats(Device device not None) -> FBCStats:
    """How many screens are being captured, and how fast (nvmlDeviceGetFBCStats)."""
    cdef nvmlFBCStats_t stats
    call(api.DeviceGetFBCStats, device.handle, zeroed(&stats))
    return result(FBCStats, stats)


def deviceGetFBCSessions(Device device not None) -> Table:
    """The screens that are being captured (nvmlDeviceGetFBCSessions).

    An array of sessionId, pid, vgpuInstance, displayOrdinal, sessionType, sessionFlags, four
    resolutions in pixels, averageFPS, and averageLatency in microseconds.
    """
    cdef List[nvmlFBCSessionInfo_t] sessions
    sessions.fetch(api.DeviceGetFBCSessions, device.handle, sessions.count(), sessions.items())
    return table(
        rows(sessions.found),
        "u4:sessionId,pid,vgpuInstance,displayOrdinal,sessionType,sessionFlags "
        "u4:hMaxResolution,vMaxResolution,hResolution,vResolution,averageFPS,averageLatency",
    )
