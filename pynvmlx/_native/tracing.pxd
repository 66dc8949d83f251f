from libc.stdint cimport int32_t, int64_t
from libcpp.map cimport map
from libcpp.optional cimport optional
from libcpp.string cimport string
from libcpp.vector cimport vector

from pynvmlx._native.memory cimport Block


cdef extern from "stacks/stack_table.h" namespace "pynvmlx::stacks" nogil:
    cdef cppclass Frame:
        string function, file, module, build_id
        int32_t line, first_line
        bint is_user
        int64_t address
        const char* kind_name()


cdef extern from "tracing/session/trace_data.h" namespace "pynvmlx::tracing" nogil:
    cdef cppclass Losses:
        map[string, int64_t] by_name() except +

    cdef cppclass NamedTable:
        const char* name
        Block rows

    cdef cppclass StackRow:
        int32_t parent, frame

    cdef cppclass TraceData:
        int64_t start_ns, end_ns
        bint has_work_in_flight
        vector[NamedTable] release_tables() except +
        optional[int64_t] held_back
        vector[string] new_names, notes
        vector[Frame] new_frames
        vector[StackRow] new_stacks
        Losses losses


cdef object unpack(TraceData& data)
