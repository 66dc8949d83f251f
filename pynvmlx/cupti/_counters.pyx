"""Hardware counters, by PM sampling."""

import warnings

from libc.stdint cimport uint64_t
from libcpp cimport bool
from libcpp.string cimport string
from libcpp.vector cimport vector

from pynvmlx._native.discovery cimport share_import_path
from pynvmlx._native.errors cimport raise_python_error
from pynvmlx._native.memory cimport Block, adopt

import numpy as np

from pynvmlx._native import metric_names
from pynvmlx._model import tables
from pynvmlx._base.errors import Error, LossWarning


cdef extern from "sampling/low_level_counters.h" namespace "pynvmlx::sampling" nogil:
    cdef cppclass LowLevelCounters:
        LowLevelCounters(int, vector[string], uint64_t, bool) except +raise_python_error
        void start() except +raise_python_error
        void stop() except +raise_python_error
        Block decode(bool& has_overflowed) except +raise_python_error
        void disable() except +raise_python_error
        bool is_inherited()

    string chip_name_of(int device) except +raise_python_error
    vector[string] base_metrics_of(string chip) except +raise_python_error
    vector[string] resolve_on(string chip, vector[string] metrics) except +raise_python_error

__all__ = [
    "PmSampling",
    "deviceGetChipName",
    "pmSamplingDecodeData",
    "pmSamplingDisable",
    "pmSamplingEnable",
    "pmSamplingStart",
    "pmSamplingStop",
    "profilerHostConfigAddMetrics",
    "profilerHostGetBaseMetrics",
]


cdef class PmSampling:
    """One GPU's counters, from `pmSamplingEnable` (CUpti_PmSampling_Object)."""

    cdef LowLevelCounters* core
    cdef object dtype

    def __dealloc__(self):
        with nogil:
            if self.core and not self.core.is_inherited():
                del self.core

    cdef LowLevelCounters* own(self) except NULL:
        if not self.core or self.core.is_inherited():
            raise Error("This PmSampling was not enabled by this process.")
        return self.core


cdef list counters_in(metrics):
    names = metric_names.columns(metrics)
    for name in names:
        if not metric_names.is_counter(name):
            raise ValueError(f"{name!r} is NVML's, and no hardware counter")
    return names


def deviceGetChipName(int device=0) -> str:
    """Such as "GH100", for CUDA's number of a GPU. It initialises CUDA (cuptiDeviceGetChipName)."""
    cdef string name
    share_import_path()
    with nogil:
        name = chip_name_of(device)
    return name.decode()


def profilerHostGetBaseMetrics(str chip not None):
    """The names of the chip's metrics, without suffixes (cuptiProfilerHostGetBaseMetrics)."""
    cdef string wanted = chip.encode()
    cdef vector[string] names
    share_import_path()
    with nogil:
        names = base_metrics_of(wanted)
    return [name.decode() for name in names]


def profilerHostConfigAddMetrics(str chip not None, metrics not None):
    """Fit the metrics into one pass on a kind of chip (cuptiProfilerHostConfigAddMetrics).

    Returns a dict of each one's spelling in CUPTI, or None if that chip lacks it. A metric that is
    unknown, or a set that does not fit, is a ValueError.
    """
    names = counters_in(metrics)
    cdef string wanted = chip.encode()
    cdef vector[string] resolved = [name.encode() for name in names]
    share_import_path()
    with nogil:
        resolved = resolve_on(wanted, resolved)
    return dict(zip(names, [each.decode() or None for each in resolved]))


def pmSamplingEnable(int device, metrics not None, long long interval, *, bint cycles=False):
    """Take the counters of the GPU that CUDA numbers so (cuptiPmSamplingEnable, ...SetConfig).

    A sample lasts `interval` nanoseconds, or with `cycles` that many of the GPU's system clock,
    which is all that Turing and GA100 can do. The GPU's buffer holds 16,384 samples.
    """
    if not 1000 <= interval <= 10**9:
        raise ValueError(f"interval must be from 1,000 to 1,000,000,000, not {interval}")
    names = counters_in(metrics)
    cdef vector[string] wanted = [name.encode() for name in names]
    cdef PmSampling sampling = PmSampling.__new__(PmSampling)
    times = [("start_ns", "i8"), ("end_ns", "i8")]
    sampling.dtype = np.dtype(times + [(name, "f8") for name in names])
    share_import_path()
    with nogil:
        sampling.core = new LowLevelCounters(device, wanted, interval, cycles)
    return sampling


def pmSamplingStart(PmSampling sampling not None) -> None:
    """Begin, or go on. Decode first what an earlier start left (cuptiPmSamplingStart)."""
    cdef LowLevelCounters* core = sampling.own()
    with nogil:
        core.start()


def pmSamplingStop(PmSampling sampling not None) -> None:
    """Pause; the samples so far can still be decoded (cuptiPmSamplingStop)."""
    cdef LowLevelCounters* core = sampling.own()
    with nogil:
        core.stop()


def pmSamplingDecodeData(PmSampling sampling not None):
    """The samples since the last call (cuptiPmSamplingDecodeData).

    A table of `start_ns` and `end_ns` by CUPTI's clock, and a float64 for each metric.
    """
    cdef LowLevelCounters* core = sampling.own()
    cdef bool has_overflowed = False
    cdef Block rows
    with nogil:
        rows = core.decode(has_overflowed)
    if has_overflowed:
        warnings.warn(
            "pynvmlx: the GPU's buffer overflowed, so no more samples will come. Enable PM "
            "sampling anew, and decode more often",
            LossWarning,
        )
    return tables.from_memory(adopt(rows), sampling.dtype)


def pmSamplingDisable(PmSampling sampling not None) -> None:
    """Give the counters back (cuptiPmSamplingDisable)."""
    cdef LowLevelCounters* core = sampling.own()
    with nogil:
        core.disable()
