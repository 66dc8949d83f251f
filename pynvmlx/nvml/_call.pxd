# How a binding calls NVML; see _call.h. Arguments are left out here, because the C++ compiler
# checks every call against the real header.

from libcpp.vector cimport vector


cdef extern from "pynvmlx/nvml/_call.h" namespace "pynvmlx::nvml":
    int attempt(...)
    int attempt_quick(...)
    int call(...) except -1
    int call_quick(...) except -1
    int checked(int status, const char* function) except -1
    object read(...)
    object read_text(...)

    void put(...)
    T* zeroed[T](T* value)
    T* versioned[T](T* value, unsigned int version)

    cdef struct Rows:
        const char* data
        size_t count, size

    Rows rows(...)

    cdef cppclass List[T]:
        cppclass Items:
            pass

        vector[T] found
        unsigned int* count()
        Items items()
        int fetch(...) except -1
        int fetch_through(...) except -1
