"""Load NVIDIA's libraries, and tell how they were found."""

import os
import sys

from libcpp.string cimport string
from libcpp.vector cimport vector

from pynvmlx._native.errors cimport raise_python_error


cdef extern from "discovery/search.h" namespace "pynvmlx::discovery" nogil:
    cdef cppclass Attempt:
        string path
        string source
        string reason

    cdef cppclass Report:
        string path
        vector[Attempt] attempts

    void set_package_folders(vector[string] folders) except +raise_python_error
    void c_set_system_root "pynvmlx::discovery::set_system_root"(string root)
    string core_library_path() except +raise_python_error


cdef extern from "drivers/nvml_api.h" nogil:
    void nvml_load "pynvmlx::nvml::ensure_ready"() except +raise_python_error
    Report nvml_report "pynvmlx::nvml::report"() except +raise_python_error


cdef extern from "drivers/cuda_api.h" nogil:
    cdef cppclass CudaDevice "pynvmlx::cuda::Device":
        string uuid
        string name
        string pci_bus_id
        int sm_count, compute_major, compute_minor

    int cuda_version "pynvmlx::cuda::driver_version"() except +raise_python_error
    bint c_cuda_is_initialised "pynvmlx::cuda::is_initialised"() except +raise_python_error
    vector[int] devices_in_use "pynvmlx::cuda::devices_in_use"() except +raise_python_error
    void synchronize "pynvmlx::cuda::synchronize"(int index) except +raise_python_error
    Report cuda_report "pynvmlx::cuda::report"() except +raise_python_error
    vector[CudaDevice] c_cuda_devices "pynvmlx::cuda::devices"() except +raise_python_error


cdef extern from "drivers/cupti_api.h" nogil:
    void cupti_load "pynvmlx::cupti::load"() except +raise_python_error
    unsigned int cupti_version "pynvmlx::cupti::version"()
    Report cupti_report "pynvmlx::cupti::report"() except +raise_python_error


cpdef share_import_path():
    """Tell the core where wheels may be. `python -m` puts the working directory there too."""
    try:
        here = os.getcwd()
    except OSError:
        here = None
    folders = [entry for entry in sys.path if isinstance(entry, str) and entry != here]
    set_package_folders([os.fsencode(folder) for folder in folders])


def set_system_root(root):
    c_set_system_root(os.fsencode(root))


def core_path():
    return os.fsdecode(core_library_path())


def load_nvml():
    """Find and initialise NVML, for the life of the process."""
    with nogil:
        nvml_load()


def load_cuda():
    """Find the CUDA driver, without initialising it, and return its version."""
    with nogil:
        version = cuda_version()
    return version


def load_cupti():
    """Find CUPTI and return its version."""
    share_import_path()
    with nogil:
        cupti_load()
    return cupti_version()


def report(str library):
    """The chosen file or None, and each attempt as (path, source, why it was turned down)."""
    cdef Report found
    if library == "nvml":
        found = nvml_report()
    elif library == "cuda":
        found = cuda_report()
    else:
        found = cupti_report()
    attempts = [
        (os.fsdecode(attempt.path), os.fsdecode(attempt.source), os.fsdecode(attempt.reason))
        for attempt in found.attempts
    ]
    return os.fsdecode(found.path) or None, attempts


def cuda_is_initialised():
    return c_cuda_is_initialised()


def cuda_devices_in_use():
    """CUDA's numbers of the GPUs on which this process has its primary context."""
    cdef vector[int] found
    with nogil:
        found = devices_in_use()
    return found


def cuda_synchronize(int index):
    """Wait for this process's work on that GPU. This does not initialise CUDA."""
    with nogil:
        synchronize(index)


def cuda_devices():
    """(UUID, name, bus id) in CUDA's order; empty unless this process has initialised CUDA."""
    cdef vector[CudaDevice] found
    with nogil:
        found = c_cuda_devices()
    return [
        (<bytes>gpu.uuid, gpu.name.decode("utf-8", "replace"), gpu.pci_bus_id.decode())
        for gpu in found
    ]


def cuda_device_sizes():
    """(SM count, major and minor compute capability) of the same GPUs."""
    cdef vector[CudaDevice] found
    with nogil:
        found = c_cuda_devices()
    return [(gpu.sm_count, gpu.compute_major, gpu.compute_minor) for gpu in found]
