"""The package's exceptions and its warning."""


class Error(Exception):
    """The base class of pynvmlx's errors. A wrong argument raises ValueError or TypeError."""


class LibraryNotFoundError(Error):
    """An NVIDIA library is missing. The message lists each path tried and why it failed."""


class NotCompiledError(LibraryNotFoundError, ImportError):
    """This install has no compiled code. Code that handles a missing driver handles this too."""


class ProfilerBusyError(Error):
    """CUPTI is in use in a way that cannot be shared."""


class FormatError(Error):
    """A file is not a recording that this release can read."""


class _StatusError(Error):
    def __init__(self, message: str, status: int, function: str) -> None:
        super().__init__(message, status, function)
        self.status = status
        self.function = function

    def __str__(self) -> str:
        return str(self.args[0])


class NVMLError(_StatusError):
    """The C function named by `.function` returned the nvmlReturn_t in `.status`."""


class CUPTIError(_StatusError):
    """The C function named by `.function` returned the CUptiResult in `.status`."""


class LossWarning(RuntimeWarning):
    """Something was missed, dropped or overwritten. `Sampler.stats` or `Trace.losses` counts it."""


# Tracebacks and pickles then use the public names.
_PUBLIC = Error, LibraryNotFoundError, ProfilerBusyError, FormatError, NVMLError, CUPTIError
for _class in *_PUBLIC, LossWarning:
    _class.__module__ = "pynvmlx"
