from pynvmlx.nvml._api cimport nvmlDevice_t


cdef class Device:
    cdef nvmlDevice_t handle


cdef class Result:
    pass


cdef inline Device wrap_device(nvmlDevice_t handle):
    cdef Device device = Device.__new__(Device)
    device.handle = handle
    return device


cdef inline str to_text(const char* text):
    return text.decode("utf-8", "replace")


cdef inline bytes from_text(str text):
    if "\0" in text:
        raise ValueError(f"{text!r} holds a null character")
    return text.encode()
