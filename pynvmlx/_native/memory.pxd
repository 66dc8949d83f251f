cdef extern from "storage/block.h" namespace "pynvmlx" nogil:
    cdef cppclass Block:
        char* data()
        size_t size()


cdef class Memory:
    cdef Block block


cdef Memory adopt(Block& block)
