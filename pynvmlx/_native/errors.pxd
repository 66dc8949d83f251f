cdef extern from "pynvmlx/_native/errors.h" namespace "pynvmlx":
    void raise_python_error()
