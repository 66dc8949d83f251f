"""The constants of nvml.h. The build lists their names, and the compiler gives their values."""


cdef extern from "pynvmlx/_native/constants.h" namespace "pynvmlx":
    cdef struct Constant:
        const char* name
        const char* short_name
        unsigned long long bits
        bint is_negative

    const Constant* kNvmlConstants
    size_t kNvmlConstantCount


def nvml_constants(*, bint short_names):
    """By their names in C, or with `short_names` by those in pynvmlx.nvml."""
    cdef size_t index
    cdef const Constant* one
    cdef const char* name
    values = {}
    for index in range(kNvmlConstantCount):
        one = &kNvmlConstants[index]
        name = one.short_name if short_names else one.name
        if name[0] and one.is_negative:
            values[name.decode("ascii")] = <long long>one.bits
        elif name[0]:
            values[name.decode("ascii")] = one.bits
    return values
