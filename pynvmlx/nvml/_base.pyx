"""The types that all topics share."""

from libc.stdint cimport uintptr_t

from types import GetSetDescriptorType

__all__ = ["Device"]


cdef class Device:
    """The handle of a GPU or a MIG instance (nvmlDevice_t). It is good until NVML is shut down."""

    def __init__(self, *args, **kwargs):
        raise TypeError("Get a Device from deviceGetHandleByIndex or one of its kin")

    @property
    def ptr(self):
        """The nvmlDevice_t as an integer, for other bindings."""
        return <uintptr_t>self.handle

    def __eq__(self, other):
        if not isinstance(other, Device):
            return NotImplemented
        return self.handle == (<Device>other).handle

    def __hash__(self):
        return hash(self.ptr)

    def __repr__(self):
        return f"<nvml.Device {self.ptr:#x}>"

    def __reduce__(self):
        raise TypeError("An NVML handle is good in one process only; pass the GPU's UUID instead")


cdef class Result:
    """The base of the structs that NVML fills. They compare, print and pickle by their fields."""

    def _asdict(self):
        members = vars(type(self)).items()
        return {
            name: getattr(self, name) for name, member in members
            if isinstance(member, GetSetDescriptorType)
        }

    def __eq__(self, other):
        if type(other) is not type(self):
            return NotImplemented
        return self._asdict() == other._asdict()

    def __repr__(self):
        fields = ", ".join([f"{name}={value!r}" for name, value in self._asdict().items()])
        return f"{type(self).__name__}({fields})"

    def __reduce__(self):
        return type(self), (), (None, self._asdict())
