from libc.stdint cimport int64_t
from libcpp.string cimport string
from libcpp.vector cimport vector

from pynvmlx._native.memory cimport Block


cdef extern from "tracing/trace_data.h" namespace "pynvmlx::tracing" nogil:
    cdef struct Losses:
        int64_t dropped
        int64_t no_timestamps
        int64_t unfinished
        int64_t over_max_bytes
        int64_t host_events

    cdef cppclass TraceData:
        int64_t start_ns, end_ns
        bint has_work_in_flight
        Block kernels, memcpys, memsets, api, ranges, allocations, unfinished, other_ranges
        vector[string] new_names
        Losses losses


cdef object unpack(TraceData& data)
