"""Starting and stopping NVML, and the versions of the driver."""

from pynvmlx.nvml cimport _api
from pynvmlx.nvml._api cimport api, check
from pynvmlx.nvml._base cimport to_text


cdef extern from "drivers/nvml_api.h":
    enum:
        NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE
        NVML_SYSTEM_NVML_VERSION_BUFFER_SIZE

__all__ = [
    "errorString",
    "init",
    "initWithFlags",
    "shutdown",
    "systemGetCudaDriverVersion",
    "systemGetDriverVersion",
    "systemGetNVMLVersion",
]


def init() -> None:
    """Find the library and initialise it (nvmlInit). Calls are counted, as are shutdown()'s."""
    initWithFlags(0)


def initWithFlags(unsigned int flags) -> None:
    """As init(), with INIT_FLAG_* bits (nvmlInitWithFlags)."""
    with nogil:
        _api.init(flags)


def shutdown() -> None:
    """Undo one init() (nvmlShutdown)."""
    with nogil:
        status = api.Shutdown()
    check(status, "nvmlShutdown")


def errorString(int status) -> str:
    """NVML's words for a status (nvmlErrorString)."""
    return to_text(_api.status_text(status).c_str())


def systemGetDriverVersion() -> str:
    """The driver's version, such as "580.178.04" (nvmlSystemGetDriverVersion)."""
    cdef char[NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE] version
    with nogil:
        status = api.SystemGetDriverVersion(version, sizeof(version))
    check(status, "nvmlSystemGetDriverVersion")
    return to_text(version)


def systemGetNVMLVersion() -> str:
    """The library's version, such as "13.580.178.04" (nvmlSystemGetNVMLVersion)."""
    cdef char[NVML_SYSTEM_NVML_VERSION_BUFFER_SIZE] version
    with nogil:
        status = api.SystemGetNVMLVersion(version, sizeof(version))
    check(status, "nvmlSystemGetNVMLVersion")
    return to_text(version)


def systemGetCudaDriverVersion() -> int:
    """The newest CUDA that the driver runs, as 13000 for 13.0 (nvmlSystemGetCudaDriverVersion)."""
    cdef int version = 0
    with nogil:
        status = api.SystemGetCudaDriverVersion_v2(&version)
    check(status, "nvmlSystemGetCudaDriverVersion")
    return version
