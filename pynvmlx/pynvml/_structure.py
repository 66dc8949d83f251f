"""Handles, and the base of the ctypes structs."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, Structure, c_uint

from pynvmlx.pynvml._errors import NVMLError
from pynvmlx.pynvml._header import NVML_ERROR_INVALID_ARGUMENT

TYPE_CHECKING = False  # The typing module is slow to import.
if TYPE_CHECKING:
    from typing import Any, ClassVar, TypeAlias


class struct_c_nvmlDevice_t(Structure): ...


class struct_c_nvmlGpuInstance_t(Structure): ...


class struct_c_nvmlComputeInstance_t(Structure): ...


class struct_c_nvmlEventSet_t(Structure): ...


class struct_c_nvmlGpmSample_t(Structure): ...


class struct_c_nvmlSystemEventSet_t(Structure): ...


c_nvmlDevice_t = POINTER(struct_c_nvmlDevice_t)
c_nvmlGpuInstance_t = POINTER(struct_c_nvmlGpuInstance_t)
c_nvmlComputeInstance_t = POINTER(struct_c_nvmlComputeInstance_t)
c_nvmlEventSet_t = POINTER(struct_c_nvmlEventSet_t)
c_nvmlGpmSample_t = POINTER(struct_c_nvmlGpmSample_t)
c_nvmlSystemEventSet_t = POINTER(struct_c_nvmlSystemEventSet_t)

# In the order of handle_number() in _signatures.h.
HANDLES = (
    c_nvmlDevice_t,
    c_nvmlGpuInstance_t,
    c_nvmlComputeInstance_t,
    c_nvmlEventSet_t,
    c_nvmlGpmSample_t,
)

Device: TypeAlias = "ctypes._Pointer[struct_c_nvmlDevice_t]"
GpuInstance: TypeAlias = "ctypes._Pointer[struct_c_nvmlGpuInstance_t]"
ComputeInstance: TypeAlias = "ctypes._Pointer[struct_c_nvmlComputeInstance_t]"
EventSet: TypeAlias = "ctypes._Pointer[struct_c_nvmlEventSet_t]"
GpmSample: TypeAlias = "ctypes._Pointer[struct_c_nvmlGpmSample_t]"
SystemEventSet: TypeAlias = "ctypes._Pointer[struct_c_nvmlSystemEventSet_t]"

_Reference: Any = type(ctypes.byref(c_uint()))
_MISSING = 2**64 - 1


def fields(*groups: tuple[Any, str]) -> list[tuple[str, Any]]:
    """`_fields_` from pairs of a type and the names that have it."""
    return [(name, kind) for kind, names in groups for name in names.split()]


def referent(argument: Any, kind: Any = object) -> Any:
    """Return the target of `byref()` or of a pointer, or else the argument, if it is a `kind`."""
    if argument is None or (isinstance(argument, ctypes._Pointer) and not argument):
        if type(argument) not in HANDLES:
            raise NVMLError(NVML_ERROR_INVALID_ARGUMENT)
    elif type(argument) is _Reference:
        target = argument._obj
        if ctypes.cast(argument, ctypes.c_void_p).value != ctypes.addressof(target):
            raise TypeError("byref() with an offset is not supported")
        argument = target
    elif isinstance(argument, ctypes._Pointer) and type(argument) not in HANDLES:
        argument = argument.contents
    if not isinstance(argument, kind):
        raise TypeError(f"Expected a {kind.__name__}, not {argument!r}")
    return argument


def forget(handle: Any) -> None:
    """Make a freed handle null, since the driver would crash on it."""
    if isinstance(handle, ctypes._Pointer):
        ctypes.memset(ctypes.addressof(handle), 0, ctypes.sizeof(handle))


def _decoded(value: Any) -> Any:
    return value.decode("utf-8", "replace") if isinstance(value, bytes) else value


class _PrintableStructure(Structure):
    """Its text fields take and give str, and it prints them all, in the formats of `_fmt_`."""

    _fmt_: ClassVar[dict[str, str]] = {}

    def __getattribute__(self, name: str) -> Any:
        return _decoded(Structure.__getattribute__(self, name))

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value.encode() if isinstance(value, str) else value)

    def __str__(self) -> str:
        usual = self._fmt_.get("<default>", "%s")
        parts = []
        for name, *_ in self._fields_:
            value = getattr(self, name)
            form = "%s" if value is None else self._fmt_.get(name, usual)
            parts.append(f"{name}: {form % (value,)}")
        return f"{type(self).__name__}({', '.join(parts)})"


class Versioned:
    """A struct that is made with its `version` set."""

    _version_: ClassVar[int]

    def __init__(self) -> None:
        self.version = self._version_


class Optional:
    """A struct in which the fields named by `_optional_` read None where NVML has no value."""

    _optional_: ClassVar[tuple[str, ...]]

    def __getattribute__(self, name: str) -> Any:
        value = super().__getattribute__(name)
        return None if name in type(self)._optional_ and value == _MISSING else value


class c_nvmlUtilization_t(_PrintableStructure):
    _fields_ = fields((c_uint, "gpu memory"))
    _fmt_ = {"<default>": "%d %%"}
    # Monitoring tools read it in loops, and it has nothing to decode.
    __getattribute__: Any = Structure.__getattribute__


class nvmlFriendlyObject:
    """A plain object with the given attributes."""

    def __init__(self, dictionary: dict[str, Any]) -> None:
        vars(self).update(dictionary)

    def __str__(self) -> str:
        return str(vars(self))

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


def nvmlStructToFriendlyObject(struct: Any) -> nvmlFriendlyObject:
    names = (field[0] for field in struct._fields_)
    return nvmlFriendlyObject({name: _decoded(getattr(struct, name)) for name in names})


def nvmlFriendlyObjectToStruct(obj: nvmlFriendlyObject, model: Any) -> Any:
    for name, *_ in model._fields_:
        value = vars(obj)[name]
        setattr(model, name, value.encode() if isinstance(value, str) else value)
    return model
