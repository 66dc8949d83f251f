"""NVML's functions. The topics share one extension module, which is much faster to build."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport NAN
from libc.string cimport memcpy
from libcpp.vector cimport vector

from pynvmlx.nvml cimport _api
from pynvmlx.nvml._api cimport (
    RetiredPage, api, get_clocks_event_reasons, get_memory, get_processes, get_retired_pages,
    get_temperature, nvmlDevice_t, nvmlMemory_v2_t, nvmlProcessInfo_v2_t, nvmlValue_t,
    value_as_double,
)
from pynvmlx.nvml._base cimport *
from pynvmlx.nvml._call cimport *


cdef extern from "drivers/nvml_api.h":
    enum:
        NVML_SUCCESS
        NVML_ERROR_ARGUMENT_VERSION_MISMATCH


# The PCI topic comes first, because others use its struct.
include "_pci.pxi"
include "_clocks.pxi"
include "_confidential.pxi"
include "_ecc.pxi"
include "_events.pxi"
include "_fabric.pxi"
include "_fields.pxi"
include "_gpm.pxi"
include "_identity.pxi"
include "_mig.pxi"
include "_modes.pxi"
include "_nvlink.pxi"
include "_power.pxi"
include "_power_profiles.pxi"
include "_processes.pxi"
include "_system.pxi"
include "_thermal.pxi"
include "_topology.pxi"
include "_usage.pxi"
include "_video.pxi"
