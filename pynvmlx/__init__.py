"""See what an NVIDIA GPU is doing: fast samples and kernel traces as NumPy arrays."""

import importlib
import sys

from pynvmlx._base.errors import (
    CUPTIError,
    Error,
    FormatError,
    LibraryNotFoundError,
    LossWarning,
    NVMLError,
    ProfilerBusyError,
)
from pynvmlx._base.errors import NotCompiledError as _NotCompiledError
from pynvmlx._base.installed import hand_over_if_unbuilt

TYPE_CHECKING = False  # The typing module is slow to import.
if TYPE_CHECKING:
    from pynvmlx._analysis.findings import Finding, Findings
    from pynvmlx._api.loading import load
    from pynvmlx._api.trace import Trace
    from pynvmlx._collect.devices import Device, devices
    from pynvmlx._collect.measuring import Measurement, measure
    from pynvmlx._collect.metrics import Metric, metrics
    from pynvmlx._collect.processes import processes
    from pynvmlx._collect.ranges import annotate, enable_nvtx
    from pynvmlx._collect.sampler import Sampler, SamplerStats, sample
    from pynvmlx._collect.tracer import Tracer, trace
    from pynvmlx._report.plots import plot

__version__ = "0.1.0"

__all__ = [
    "CUPTIError",
    "Device",
    "Error",
    "Finding",
    "Findings",
    "FormatError",
    "LibraryNotFoundError",
    "LossWarning",
    "Measurement",
    "Metric",
    "NVMLError",
    "ProfilerBusyError",
    "Sampler",
    "SamplerStats",
    "Trace",
    "Tracer",
    "annotate",
    "devices",
    "enable_nvtx",
    "load",
    "measure",
    "metrics",
    "plot",
    "processes",
    "sample",
    "trace",
]

# Each name is imported at its first use, so that importing the package costs almost nothing.
_HOMES = {
    "Device": "_collect.devices",
    "devices": "_collect.devices",
    "Finding": "_analysis.findings",
    "Findings": "_analysis.findings",
    "plot": "_report.plots",
    "load": "_api.loading",
    "Measurement": "_collect.measuring",
    "measure": "_collect.measuring",
    "processes": "_collect.processes",
    "Metric": "_collect.metrics",
    "metrics": "_collect.metrics",
    "annotate": "_collect.ranges",
    "enable_nvtx": "_collect.ranges",
    "Sampler": "_collect.sampler",
    "SamplerStats": "_collect.sampler",
    "sample": "_collect.sampler",
    "Trace": "_api.trace",
    "Tracer": "_collect.tracer",
    "trace": "_collect.tracer",
}
_SUBMODULES = ("chainer", "cupti", "cupy", "nvml", "pynvml", "testing")


def load_ipython_extension(ipython: object) -> None:
    """`%load_ext pynvmlx` calls this, which adds the `%%pynvmlx` cell magic."""
    from pynvmlx._integrations import cell_magic

    cell_magic.register(ipython)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return importlib.import_module(f"{__name__}.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        try:
            value = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
        except _NotCompiledError:
            from pynvmlx._base.uncompiled import stand_in

            value = stand_in(name)
        globals()[name] = value
        return value

    def __dir__() -> list[str]:
        from pynvmlx._base.installed import is_built

        # help() and completion fetch whatever is listed, and the submodules all need the core.
        return sorted({*__all__, *(_SUBMODULES if is_built(__path__[0]) else ()), "__version__"})


hand_over_if_unbuilt(sys.modules[__name__])
