"""The types that all topics share, and the conversions of arguments and results."""

from cpython.number cimport PyNumber_Index
from libc.stdint cimport uintptr_t
from libc.string cimport strcpy

from types import GetSetDescriptorType

__all__ = ["Device"]


cdef class Handle:
    """The base of NVML's opaque pointers. They compare and hash by address."""

    def __init__(self, *args, **kwargs):
        raise TypeError(f"A {type(self).__name__} cannot be created directly. Get it from NVML")

    @property
    def ptr(self):
        """The C handle as an integer, for other bindings."""
        return <uintptr_t>self.handle

    def __eq__(self, other):
        if type(other) is not type(self):
            return NotImplemented
        return self.handle == (<Handle>other).handle

    def __hash__(self):
        return hash(self.ptr)

    def __repr__(self):
        return f"<nvml.{type(self).__name__} {self.ptr:#x}>"

    def __reduce__(self):
        raise TypeError("An NVML handle is valid in one process only; pass the GPU's UUID instead")


cdef class Device(Handle):
    """The handle of a GPU or a MIG instance (nvmlDevice_t). It is valid until NVML shuts down."""


cdef class Result:
    """The base of the structs that NVML fills. They compare, print and pickle by their fields."""

    def _asdict(self):
        members = vars(type(self)).items()
        slots = [name for name, member in members if isinstance(member, GetSetDescriptorType)]
        fields = {name: getattr(self, name) for name in slots if not name.startswith("__")}
        return fields | getattr(self, "__dict__", {})

    def __eq__(self, other):
        if type(other) is not type(self):
            return NotImplemented
        return _comparable(self) == _comparable(other)

    def __repr__(self):
        fields = ", ".join([f"{name}={value!r}" for name, value in self._asdict().items()])
        return f"{type(self).__name__}({fields})"

    def __reduce__(self):
        return type(self), (), (None, self._asdict())


cdef dict _comparable(struct_):
    fields = struct_._asdict().items()
    return {name: value.tolist() if hasattr(value, "tolist") else value for name, value in fields}


cdef object wrap(type kind, void* handle):
    cdef Handle wrapped = kind.__new__(kind)
    wrapped.handle = handle
    return wrapped


cdef void* live(Handle owner) except NULL:
    """Return the C handle, or raise if it was freed, because the driver would crash on it."""
    if owner.handle == NULL:
        raise ValueError(f"This {type(owner).__name__} has been freed")
    return owner.handle


class _OutOfRange(ValueError, OverflowError):
    pass


cdef object _within(value, minimum, maximum):
    is_whole_float = isinstance(value, float) and value.is_integer()
    number = int(value) if is_whole_float else PyNumber_Index(value)
    if not minimum <= number <= maximum:
        raise _OutOfRange(f"NVML takes an integer from {minimum} to {maximum} here")
    return number


cdef int sint(value) except? -1:
    return _within(value, -0x80000000, 0x7FFFFFFF)


cdef unsigned char uint8(value) except? 255:
    return _within(value, 0, 0xFF)


cdef unsigned int uint(value) except? 0xFFFFFFFF:
    return _within(value, 0, 0xFFFFFFFF)


cdef unsigned long long uint64(value) except? 0xFFFFFFFFFFFFFFFF:
    return _within(value, 0, 0xFFFFFFFFFFFFFFFF)


cdef list each(values):
    """Make a list, but refuse a ctypes pointer, over which Python would iterate forever."""
    if not (hasattr(values, "__iter__") or hasattr(values, "__len__")):
        raise TypeError(f"NVML takes a list here, not {values!r}")
    return list(values)


cdef str to_text(const char* text):
    return text.decode("utf-8", "replace") if text else ""


cdef bytes from_text(str text):
    if "\0" in text:
        raise ValueError(f"{text!r} holds a null character")
    return text.encode()


cdef int copy_text(str text, char* buffer, size_t size) except -1:
    encoded = from_text(text)
    if <size_t>len(encoded) >= size:
        raise ValueError(f"{text!r} is longer than the {size - 1} bytes that NVML takes")
    strcpy(buffer, encoded)
    return 0


cdef object result(kind, dict fields):
    """A Result from a struct, which Cython has turned into a dict of its declared fields."""
    made = kind.__new__(kind)
    for name, value in fields.items():
        setattr(made, name, value.decode("utf-8", "replace") if type(value) is bytes else value)
    return made


cdef dict _dtypes = {}


cdef object table(Rows records, str layout):
    """An array of C structs. `layout` gives all their fields, as "u4:pid i4:low,high".

    Unsigned fields become int64, in which NVML's 64-bit mark for a missing value reads -1.
    """
    import numpy

    if layout not in _dtypes:
        groups = [group.split(":") for group in layout.split()]
        fields = [(name, kind) for kind, names in groups for name in names.split(",")]
        signed_fields = [(name, "i8" if kind[0] == "u" else kind) for name, kind in fields]
        _dtypes[layout] = numpy.dtype(fields, align=True), numpy.dtype(signed_fields)
    in_c, published = _dtypes[layout]
    assert in_c.itemsize == records.size, layout
    return numpy.frombuffer(records.data[:records.count * records.size], in_c).astype(published)
