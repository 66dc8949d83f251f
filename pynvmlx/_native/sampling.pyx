"""The core's sampler."""

from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t
from libcpp cimport bool
from libcpp.string cimport string
from libcpp.vector cimport vector

from pynvmlx._native.discovery cimport share_import_path
from pynvmlx._native.errors cimport raise_python_error
from pynvmlx._native.memory cimport Block, adopt

from pynvmlx._base.errors import Error


cdef extern from "sampling/metrics.h" namespace "pynvmlx::sampling" nogil:
    cdef cppclass Metric:
        const char* name
        const char* unit
        double refresh_s
        bool is_default
        const char* description

    vector[Metric] all_metrics() except +raise_python_error
    vector[bool] supported_metrics(string uuid) except +raise_python_error


cdef extern from "sampling/own_process.h" namespace "pynvmlx::sampling::own_process" nogil:
    const int64_t kUnknown
    const char* kWhyUnknown
    int64_t listed_pid() except +raise_python_error


cdef extern from "perfmon/counter_use.h" namespace "pynvmlx::perfmon" nogil:
    cdef cppclass Counter:
        const char* name
        const char* unit
        const char* description

    cdef cppclass Chip:
        pass

    vector[Counter] all_counters() except +raise_python_error
    vector[string] resolve_for(Chip chip, vector[string] names) except +raise_python_error
    Chip chip_of "pynvmlx::perfmon::chip_of"(int device) except +raise_python_error


cdef extern from "sampling/sampler.h" namespace "pynvmlx::sampling" nogil:
    cdef cppclass SamplerOptions:
        vector[int] indices
        vector[string] uuids
        vector[string] metrics
        double hz
        int64_t ticks
        int64_t keep_ns
        size_t max_bytes

    cdef struct SamplerStats:
        int64_t ticks
        int64_t missed
        int64_t expired
        int64_t overwritten
        int64_t errors

    cdef struct Statistics:
        double peak
        double mean

    cdef cppclass CoreSampler "pynvmlx::sampling::Sampler":
        CoreSampler(SamplerOptions options) except +raise_python_error
        bool wait_for_first_rows(int64_t timeout_ns) except +raise_python_error
        bool wait_for_end(int64_t timeout_ns)
        void request_stop()
        void stop()
        Block read() except +raise_python_error
        Block window(int64_t duration_ns) except +raise_python_error
        Block latest() except +raise_python_error
        SamplerStats stats()
        vector[vector[Statistics]] statistics() except +raise_python_error
        vector[string] notes() except +raise_python_error
        bool is_inherited()


# Waiting comes in slices, between which Ctrl-C is noticed.
cdef int64_t SLICE_NS = 20_000_000


def metric_table():
    """(name, unit, refresh_s, is_default, description) of every metric."""
    cdef vector[Metric] table = all_metrics()
    return [
        (m.name.decode(), m.unit.decode(), m.refresh_s, m.is_default, m.description.decode())
        for m in table
    ]


def metric_support(str uuid):
    cdef string wanted = uuid.encode()
    cdef vector[bool] supported
    with nogil:
        supported = supported_metrics(wanted)
    return supported


def own_pid():
    """The pid by which NVML lists this process, 0 if it cannot be listed, or why it is unknown."""
    cdef int64_t pid
    with nogil:
        pid = listed_pid()
    return kWhyUnknown.decode() if pid == kUnknown else pid


def counter_table():
    """(name, unit, description) of every counter that has a short name."""
    cdef vector[Counter] table = all_counters()
    return [(c.name.decode(), c.unit.decode(), c.description.decode()) for c in table]


def counter_support(int device):
    cdef vector[string] names = [name.encode() for name, _, _ in counter_table()]
    cdef Chip chip
    share_import_path()
    with nogil:
        chip = chip_of(device)
        names = resolve_for(chip, names)
    return [not name.empty() for name in names]


cdef class Sampler:
    cdef CoreSampler* core

    def __cinit__(self, *, indices, uuids, metrics, hz, ticks, keep_ns, max_bytes):
        cdef SamplerOptions options
        options.indices = indices
        options.uuids = [uuid.encode() for uuid in uuids]
        options.metrics = [name.encode() for name in metrics]
        options.hz = hz
        options.ticks = ticks
        options.keep_ns = keep_ns
        options.max_bytes = max_bytes
        share_import_path()
        with nogil:
            self.core = new CoreSampler(options)

    def __dealloc__(self):
        with nogil:
            del self.core

    cdef int check_owner(self) except -1:
        if self.core.is_inherited():
            raise Error(
                "This sampler belongs to the process that this one was forked from. "
                "Start a new Sampler here."
            )
        return 0

    @property
    def is_inherited(self):
        return self.core.is_inherited()

    def wait_for_first_rows(self, int64_t timeout_ns):
        cdef bool done = False
        while not done and timeout_ns > 0:
            with nogil:
                done = self.core.wait_for_first_rows(SLICE_NS)
            PyErr_CheckSignals()
            timeout_ns -= SLICE_NS
        return done

    def wait_for_end(self, int64_t timeout_ns):
        cdef bool done = False
        while not done and timeout_ns > 0:
            with nogil:
                done = self.core.wait_for_end(min(timeout_ns, SLICE_NS))
            PyErr_CheckSignals()
            timeout_ns -= SLICE_NS

    def request_stop(self):
        self.core.request_stop()

    def stop(self):
        with nogil:
            self.core.stop()

    def read(self):
        cdef Block rows
        self.check_owner()
        with nogil:
            rows = self.core.read()
        return adopt(rows)

    def window(self, int64_t duration_ns):
        cdef Block rows
        self.check_owner()
        with nogil:
            rows = self.core.window(duration_ns)
        return adopt(rows)

    # These two keep the GIL: they are quick, and getting it back from a busy thread is not.
    def latest(self):
        self.check_owner()
        cdef Block rows = self.core.latest()
        return adopt(rows)

    def stats(self):
        self.check_owner()
        return self.core.stats()

    def statistics(self):
        self.check_owner()
        return self.core.statistics()

    def notes(self):
        self.check_owner()
        return [note.decode("utf-8", "replace") for note in self.core.notes()]
