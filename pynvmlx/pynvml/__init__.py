"""The interface of nvidia-ml-py: its names, arguments, results and exceptions.

`pynvmlx.nvml` documents what each function does. `install()` makes this the process's `pynvml`.
"""

# ruff: noqa: F403

import _thread
import ctypes as _ctypes
from ctypes import *  # Programs use these through `from pynvml import *`.

from pynvmlx import _native  # noqa: F401  (It explains itself if the package is not compiled.)
from pynvmlx.pynvml import _calls, _constants, _errors, _header
from pynvmlx.pynvml._calls import nvmlDeviceGetPowerUsage as nvmlDeviceGetPowerUsage
from pynvmlx.pynvml._calls import nvmlDeviceGetUtilizationRates as nvmlDeviceGetUtilizationRates
from pynvmlx.pynvml._clocks import *
from pynvmlx.pynvml._confidential import *
from pynvmlx.pynvml._constants import *
from pynvmlx.pynvml._ecc import *
from pynvmlx.pynvml._errors import *
from pynvmlx.pynvml._events import *
from pynvmlx.pynvml._header import *
from pynvmlx.pynvml._identity import *
from pynvmlx.pynvml._install import install as install
from pynvmlx.pynvml._links import *
from pynvmlx.pynvml._mig import *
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
    _calls.call("nvmlShutdown")
    _nvmlLib_refcount = max(_nvmlLib_refcount - 1, 0)


def nvmlErrorString(result: int) -> str:
    describe = _nvmlGetFunctionPointer("nvmlErrorString")
    describe.restype = _ctypes.c_char_p
    return str(describe(_ctypes.c_uint(result)).decode("utf-8", "replace"))


globals().update(_constants.ENUM_TYPES)
_calls.attach(globals())

if not TYPE_CHECKING:
    __all__ = [*_header.__all__] + [
        name
        for name in sorted(globals().keys() - _header.__all__)
        if name.startswith(("nvml", "NVML", "c_", "struct_"))
        or (name[0] != "_" and (name in vars(_ctypes) or name.endswith(("_v1", "_v2"))))
    ]
