"""The interface of nvidia-ml-py: its names, arguments, results and exceptions.

`pynvmlx.nvml` documents what each function does. `install()` makes this the process's `pynvml`.
"""

# ruff: noqa: F403

import _thread
import ctypes as _ctypes
from ctypes import *  # Programs use these through `from pynvml import *`.

from pynvmlx._base.errors import NotCompiledError as _NotCompiledError

try:
    from pynvmlx import _native  # noqa: F401
except _NotCompiledError as error:
    import sys

    # `python -m pynvmlx.pynvml` imports this before it reaches __main__, and has no argv[0] yet.
    if sys.argv[:1] == ["-m"] and sys.orig_argv[-len(sys.argv)].endswith(__name__):
        sys.exit(f"pynvmlx: {error}")
    raise

from pynvmlx.pynvml import _calls, _constants, _errors, _header
from pynvmlx.pynvml._calls import nvmlDeviceGetPowerUsage as nvmlDeviceGetPowerUsage
from pynvmlx.pynvml._calls import nvmlDeviceGetUtilizationRates as nvmlDeviceGetUtilizationRates
from pynvmlx.pynvml._clocks import *
from pynvmlx.pynvml._constants import *
from pynvmlx.pynvml._errors import *
from pynvmlx.pynvml._header import *
from pynvmlx.pynvml._identity import *
from pynvmlx.pynvml._install import install as install
from pynvmlx.pynvml._modes import *
from pynvmlx.pynvml._pci import *
from pynvmlx.pynvml._power import *
from pynvmlx.pynvml._processes import *
from pynvmlx.pynvml._structure import *
from pynvmlx.pynvml._structure import _PrintableStructure as _PrintableStructure
from pynvmlx.pynvml._thermal import *
from pynvmlx.pynvml._usage import *

TYPE_CHECKING = False  # The typing module is slow to import.
if TYPE_CHECKING:
    from typing import Any

    from pynvmlx.pynvml._confidential import *
    from pynvmlx.pynvml._ecc import *
    from pynvmlx.pynvml._events import *
    from pynvmlx.pynvml._links import *
    from pynvmlx.pynvml._mig import *

    # The subclasses of NVMLError are made from the header's list.
    def __getattr__(name: str) -> Any: ...


# Clients read and patch these. A function that they put in the cache, or that their own look-up or
# library gives, is called in the driver's place.
nvmlLib: _ctypes.CDLL | None = None
libLoadLock = _thread.allocate_lock()
_nvmlLib_refcount = 0
_nvmlGetFunctionPointer_cache: "dict[str, Any]" = {}


def _nvmlGetFunctionPointer(name: str) -> "Any":
    """A function of the library, to call through ctypes."""
    if name not in _nvmlGetFunctionPointer_cache:
        if nvmlLib is None:
            raise _errors.NVMLError(_header.NVML_ERROR_UNINITIALIZED)
        function = getattr(nvmlLib, name, None)
        if function is None:
            raise _errors.NVMLError(_header.NVML_ERROR_FUNCTION_NOT_FOUND)
        _nvmlGetFunctionPointer_cache[name] = function
    return _nvmlGetFunctionPointer_cache[name]


def _nvmlCheckReturn(ret: int) -> int:
    if ret != _header.NVML_SUCCESS:
        raise _errors.NVMLError(ret)
    return ret


def nvmlInitWithFlags(flags: int) -> None:
    global _nvmlLib_refcount
    if nvmlLib is None:
        _calls.start(flags)
    else:
        _calls.call("nvmlInitWithFlags", flags)
    _nvmlLib_refcount += 1


def nvmlInit() -> None:
    nvmlInitWithFlags(0)


def nvmlShutdown() -> None:
    global _nvmlLib_refcount
    if nvmlLib is None or not _calls.is_held():
        _calls.call("nvmlShutdown")
    _nvmlLib_refcount = max(_nvmlLib_refcount - 1, 0)


def nvmlErrorString(result: int) -> str:
    describe = _nvmlGetFunctionPointer("nvmlErrorString")
    describe.restype = _ctypes.c_char_p
    return str(describe(_ctypes.c_uint(result)).decode("utf-8", "replace"))


globals().update(_constants.ENUM_TYPES)
_calls.attach(globals())

if not TYPE_CHECKING:
    # Most programs use none of these, and making their structs is a fifth of the import.
    _LATER = "_confidential", "_ecc", "_events", "_links", "_mig"

    def _is_public(name: str) -> bool:
        is_ours = name.startswith(("nvml", "NVML", "c_", "struct_")) or name.endswith(
            ("_v1", "_v2")
        )
        return name[0] != "_" and (is_ours or name in vars(_header) or name in vars(_ctypes))

    def _complete() -> "dict[str, Any]":
        package = globals()
        for topic in _LATER:
            for name, value in vars(__import__(f"{__name__}.{topic}", fromlist=["*"])).items():
                if _is_public(name):
                    package.setdefault(name, value)  # Keep what a client has patched.
        package["__all__"] = list(filter(_is_public, list(package)))
        # Python looks names up faster in a module that has no __getattr__.
        package.pop("__getattr__", None)
        package.pop("__dir__", None)
        return package

    def __getattr__(name: str) -> "Any":
        if (name == "__all__" or _is_public(name)) and name in _complete():
            return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted(_complete())
