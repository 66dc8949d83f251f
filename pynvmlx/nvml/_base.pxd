from pynvmlx.nvml._call cimport Rows

ctypedef void* Pointer


cdef class Handle:
    cdef void* handle


cdef class Device(Handle):
    pass


cdef class Result:
    pass


cdef object wrap(type kind, void* handle)
cdef void* live(Handle owner) except NULL

cdef int sint(value) except? -1
cdef unsigned char uint8(value) except? 255
cdef unsigned int uint(value) except? 0xFFFFFFFF
cdef unsigned long long uint64(value) except? 0xFFFFFFFFFFFFFFFF

cdef list each(values)

cdef str to_text(const char* text)
cdef bytes from_text(str text)
cdef int copy_text(str text, char* buffer, size_t size) except -1

cdef object result(kind, dict fields)
cdef object table(Rows records, str layout)
