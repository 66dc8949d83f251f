"""nvidia-ml-py's exceptions: NVMLError, and a subclass of it for each status."""

from __future__ import annotations

import sys

from pynvmlx._base.errors import Error
from pynvmlx.pynvml import _header as h

TYPE_CHECKING = False  # The typing module is slow to import.
if TYPE_CHECKING:
    from typing import ClassVar

_PACKAGE = "pynvmlx.pynvml"


class NVMLLibraryMismatchError(Error):
    """The driver lacks the version of a function that an unversioned name stands for."""

    __module__ = _PACKAGE


class NVMLError(Error):
    """A status other than NVML_SUCCESS, in `.value`. NVMLError(status) makes its subclass."""

    __module__ = _PACKAGE
    value: int

    # Clients read both tables, and compare these words.
    _valClassMapping: ClassVar[dict[int, type[NVMLError]]] = {}
    _errcode_to_string: ClassVar[dict[int, str]] = {
        h.NVML_ERROR_ALREADY_INITIALIZED: "Already Initialized",
        h.NVML_ERROR_CORRUPTED_INFOROM: "Corrupted infoROM",
        h.NVML_ERROR_DRIVER_NOT_LOADED: "Driver Not Loaded",
        h.NVML_ERROR_FUNCTION_NOT_FOUND: "Function Not Found",
        h.NVML_ERROR_GPU_IS_LOST: "GPU is lost",
        h.NVML_ERROR_INSUFFICIENT_POWER: "Insufficient External Power",
        h.NVML_ERROR_INSUFFICIENT_SIZE: "Insufficient Size",
        h.NVML_ERROR_INVALID_ARGUMENT: "Invalid Argument",
        h.NVML_ERROR_IRQ_ISSUE: "Interrupt Request Issue",
        h.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "RM has detected an NVML/RM version mismatch.",
        h.NVML_ERROR_LIBRARY_NOT_FOUND: "NVML Shared Library Not Found",
        h.NVML_ERROR_MEMORY: "Insufficient Memory",
        h.NVML_ERROR_NO_PERMISSION: "Insufficient Permissions",
        h.NVML_ERROR_NOT_FOUND: "Not Found",
        h.NVML_ERROR_NOT_SUPPORTED: "Not Supported",
        h.NVML_ERROR_OPERATING_SYSTEM: "Generic operating system error",
        h.NVML_ERROR_RESET_REQUIRED: "GPU requires restart",
        h.NVML_ERROR_TIMEOUT: "Timeout",
        h.NVML_ERROR_UNINITIALIZED: "Uninitialized",
        h.NVML_ERROR_UNKNOWN: "Unknown Error",
    }

    def __new__(cls, *args: int) -> NVMLError:
        if hasattr(cls, "value"):
            return super().__new__(cls)
        if not args:
            raise TypeError("NVMLError takes a status")
        error = super().__new__(cls._valClassMapping.get(args[0], cls) if cls is NVMLError else cls)
        error.value = args[0]
        return error

    def __str__(self) -> str:
        if self.value in self._errcode_to_string:
            return self._errcode_to_string[self.value]
        try:
            return str(sys.modules[_PACKAGE].nvmlErrorString(self.value))
        except NVMLError:
            return f"NVML Error with code {self.value}"

    def __eq__(self, other: object) -> bool:
        return self.value == other.value if isinstance(other, NVMLError) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.value)


def nvmlExceptionClass(nvmlErrorCode: int) -> type[NVMLError]:
    if nvmlErrorCode not in NVMLError._valClassMapping:
        raise ValueError(f"{nvmlErrorCode!r} is not one of the NVML_ERROR_* codes")
    return NVMLError._valClassMapping[nvmlErrorCode]


def _define_subclasses() -> None:
    for constant, status in vars(h).items():
        if constant.startswith("NVML_ERROR_"):
            name = "NVMLError_" + constant.removeprefix("NVML_ERROR_").title().replace("_", "")
            members = {"value": status, "__module__": _PACKAGE}
            globals()[name] = NVMLError._valClassMapping[status] = type(name, (NVMLError,), members)


_define_subclasses()
