from cpython.buffer cimport PyBuffer_FillInfo
from libcpp.utility cimport move


cdef class Memory:
    """Rows that the core has let go of. An array made from this keeps it alive."""

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.block.data(), self.block.size(), 0, flags)


cdef Memory adopt(Block& block):
    cdef Memory memory = Memory.__new__(Memory)
    memory.block = move(block)
    return memory
